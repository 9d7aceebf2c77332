//! The steps as a table.

use std::time::Duration;

use serde_json::json;
use toolcell_executor::{Error, History, Step};

use super::{counted, extent, gaps, title};
use crate::output::{Colour, complain, paint, printable, printable_json, say};

pub fn show(history: &History, as_json: bool) -> Result<u8, Error> {
    let steps = history.steps()?;
    if as_json {
        say(printable_json(&json!({ "workdir": history.workdir(), "steps": steps })));
    } else if steps.is_empty() {
        say(printable(&format!("No steps are recorded for {}", history.workdir().display())));
    } else {
        show_table(history, &steps);
    }
    let is_damaged = steps.iter().any(|step| step.damaged);
    if is_damaged {
        complain(
            "the history is damaged; later steps can still be undone, and `toolcell history clear` drops it all",
        );
    }
    Ok(is_damaged.into())
}

fn show_table(history: &History, steps: &[Step]) {
    let files_of = |step: &Step| if step.running { "running".into() } else { extent(step.counts) };
    let width = steps.iter().map(|step| files_of(step).len()).fold("FILES".len(), usize::max);
    say(format_args!("STEP  {:<14}  {:<width$}  WHAT RAN", "WHEN", "FILES"));
    for step in steps {
        let when = humantime::parse_rfc3339(&step.time)
            .map_or("-".into(), |time| ago(time.elapsed().unwrap_or_default()));
        let mark = if step.undone { paint(Colour::Cyan, "(undone) ") } else { String::new() };
        say(format_args!(
            "{:>4}  {when:<14}  {:<width$}  {mark}{}",
            step.step,
            files_of(step),
            title(step)
        ));
        for gap in gaps(history, step) {
            say(format_args!("{:22}{}", "", paint(Colour::Yellow, &gap)));
        }
    }
}

fn ago(time: Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second")];
    let fitting = units.into_iter().find(|(seconds, _)| time.as_secs() >= *seconds);
    fitting.map_or("just now".into(), |(seconds, unit)| {
        format!("{} ago", counted(time.as_secs() / seconds, unit))
    })
}
