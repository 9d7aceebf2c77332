//! `toolcell log`: an audit log for people.

mod markdown;

use std::fs::File;
use std::io::{self, BufRead, BufReader};

use serde_json::json;
use toolcell_executor::{AUDIT_VERSION, AuditEntry, AuditStatus, Denial};

use crate::cli::LogArguments;
use crate::output::{Colour, paint, printable, say, warn};

const MAX_SUBJECT_CHARS: usize = 2000;

pub fn run(arguments: LogArguments) -> io::Result<u8> {
    let name = arguments.file.display();
    let unreadable =
        |error: io::Error| io::Error::new(error.kind(), format!("cannot read {name}: {error}"));
    let mut summary = arguments.markdown.then(markdown::Summary::default);
    let (mut is_damaged, mut session) = (false, String::new());
    let file = File::open(&arguments.file).map_err(unreadable)?;
    let mut lines = BufReader::new(file).split(b'\n').zip(1..).peekable();
    while let Some((line, number)) = lines.next() {
        let why = match serde_json::from_slice::<AuditEntry>(&line.map_err(unreadable)?) {
            Ok(entry) if entry.version == AUDIT_VERSION => {
                match &mut summary {
                    Some(summary) => summary.add(&entry),
                    None => show(&entry, &mut session),
                }
                continue;
            }
            Ok(entry) => {
                format!("its version is {}, and this toolcell reads {AUDIT_VERSION}", entry.version)
            }
            Err(error) if error.is_eof() || (lines.peek().is_none() && number > 1) => {
                warn(&format!("{name}:{number}: skipped a line that was cut short"));
                continue;
            }
            Err(error) => error.to_string(),
        };
        warn(&format!("{name}:{number}: skipped: {why}"));
        is_damaged = true;
    }
    if let Some(summary) = summary {
        say(summary.render());
    }
    Ok(is_damaged.into())
}

/// The command, path or pattern that a call is about.
fn subject(entry: &AuditEntry) -> String {
    let input = entry.judged_input.as_ref().unwrap_or(&entry.input);
    let keys = ["file_path", "notebook_path", "command", "pattern", "task_id", "text"];
    let main_input = keys.iter().find_map(|key| input[key].as_str());
    let whole = match (entry.input["command"].as_str(), entry.input["path"].as_str()) {
        (Some(verb), Some(path)) if entry.name.starts_with("str_replace") => {
            format!("{verb} {path}")
        }
        _ => main_input.map_or_else(|| input.to_string(), String::from),
    };
    match whole.char_indices().nth(MAX_SUBJECT_CHARS) {
        Some((cut, _)) => format!("{} [... {} more bytes]", &whole[..cut], whole.len() - cut),
        None => whole,
    }
}

fn word(value: impl serde::Serialize) -> String {
    json!(value).as_str().unwrap_or_default().into()
}

fn outcome(entry: &AuditEntry) -> String {
    match (&entry.limit, entry.exit_code, entry.signal) {
        _ if entry.status != AuditStatus::Error => word(entry.status),
        (Some(limit), ..) => limit.clone(),
        (_, Some(code), _) => format!("exit {code}"),
        (_, _, Some(signal)) => format!("signal {signal}"),
        _ => word(entry.status),
    }
}

fn show(entry: &AuditEntry, session: &mut String) {
    if *session != entry.session_id {
        session.clone_from(&entry.session_id);
        let date = entry.time.get(..10).unwrap_or_default();
        say(printable(&format!("cell {} in {}, {date}", entry.session_id, entry.workdir)));
    }
    let colour = match entry.status {
        AuditStatus::Ok => Colour::Green,
        AuditStatus::Refused => Colour::Red,
        _ => Colour::Yellow,
    };
    let memory = entry.peak_memory_bytes.map(|bytes| format!(", {:.0} MB", bytes as f64 / 1e6));
    let cost = format!("{:.0} ms{}", entry.duration_ms, memory.unwrap_or_default());
    let call = printable(&format!("{} {}  ({cost})", entry.name, subject(entry)));
    let time = printable(entry.time.get(11..19).unwrap_or_default());
    let outcome = paint(colour, &printable(&format!("{:<9}", outcome(entry))));
    say(format_args!("{time} {outcome} {call}"));

    let detail = |line: &str| say(format_args!("{:19}{}", "", printable(line)));
    for asked in &entry.approvals {
        let answer = if asked.allowed { "approved" } else { "not approved" };
        detail(&format!("{answer} {} {} ({})", word(asked.action), asked.target, asked.rule));
    }
    for Denial { action, target, rule, source, .. } in &entry.denials {
        detail(&format!("refused {} {target} ({rule}, {source})", word(action)));
    }
    for change in &entry.changes {
        detail(&format!("{} {}", word(change.kind), change.path));
    }
    if entry.changes_truncated {
        detail("and more changes");
    }
    if let Some(step) = entry.step {
        detail(&format!("step {step}"));
    }
}
