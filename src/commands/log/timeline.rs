//! A line for each call, and under it what else there is to say.

use std::collections::HashSet;
use std::time::Duration;

use toolcell_executor::{Action, AuditEntry, AuditStatus, Denial};

use super::entry::{
    CONNECT, Folded, PROGRESS, counted, cut, named_path, outcome, relative, subject, word,
};
use crate::output::{Colour, paint, printable, say};

/// What the time, the outcome and the blanks after them take.
const INDENT: usize = 19;
/// Where there is no terminal to ask.
const USUAL_WIDTH: usize = 160;
/// Of one call's files, refusals and programs.
const MOST_ITEMS: usize = 4;
/// Beyond this, a change or a refusal may be shown again.
const MAX_REMEMBERED: usize = 100_000;

pub(super) struct Timeline {
    is_full: bool,
    /// For the text after the indent.
    room: usize,
    /// The cell and the day of the last entry.
    heading: String,
    /// What lines of progress have shown of the programs that still run.
    shown: HashSet<String>,
    /// So that a file that passes in pieces gets one line.
    last_call: Option<(String, String, AuditStatus)>,
}

impl Timeline {
    pub fn new(is_full: bool) -> Self {
        let columns =
            rustix::termios::tcgetwinsize(std::io::stdout()).map(|size| size.ws_col.into());
        let width: usize = columns.ok().filter(|&width| width >= 60).unwrap_or(USUAL_WIDTH);
        let room = if is_full { usize::MAX } else { width - INDENT - 1 };
        Self { is_full, room, heading: String::new(), shown: HashSet::new(), last_call: None }
    }

    pub fn show(&mut self, mut entry: AuditEntry) {
        let date = entry.time.get(..10).unwrap_or_default();
        let heading = format!("cell {} in {}, {date} (UTC)", entry.session_id, entry.workdir);
        if self.heading != heading {
            say(paint(Colour::Bold, &printable(&heading)));
            self.heading = heading;
        }
        let is_later_piece =
            entry.input["append"] == true || entry.input["offset"].as_u64() > Some(0);
        let call = (entry.name.clone(), subject(&entry), entry.status);
        let is_same_file = self.last_call.replace(call.clone()) == Some(call);
        if is_same_file && is_later_piece && entry.name.starts_with("file/") && !self.is_full {
            return;
        }
        self.drop_what_was_shown(&mut entry);
        let mut details = self.details(&entry).into_iter();
        let text = if entry.name == PROGRESS && entry.input.is_null() {
            self.fit(&details.next().unwrap_or_default(), "")
        } else {
            let name = if entry.name == PROGRESS { "Bash" } else { &entry.name };
            self.fit(&format!("{name} {}", subject(&entry)), &self.cost(&entry))
        };
        let colour = match entry.status {
            AuditStatus::Ok => Colour::Green,
            AuditStatus::Refused => Colour::Red,
            _ => Colour::Yellow,
        };
        let time = printable(entry.time.get(11..19).unwrap_or_default());
        let outcome = paint(colour, &printable(&format!("{:<9}", outcome(&entry))));
        say(format_args!("{time} {outcome} {text}"));
        details.for_each(|line| say(format_args!("{:INDENT$}{}", "", self.fit(&line, ""))));
    }

    fn fit(&self, text: &str, end: &str) -> String {
        let room = self.room.saturating_sub(end.len());
        // Twice, since escapes make it longer.
        cut(&printable(&cut(text, room)), room) + end
    }

    fn drop_what_was_shown(&mut self, entry: &mut AuditEntry) {
        if self.shown.len() > MAX_REMEMBERED {
            self.shown.clear();
        }
        let (id, is_progress) = (entry.tool_use_id.clone(), entry.name == PROGRESS);
        let mut is_new = |item: String| {
            let item = format!("{id} {item}");
            if is_progress { self.shown.insert(item) } else { !self.shown.remove(&item) }
        };
        entry.changes.retain(|change| is_new(format!("{change:?}")));
        entry.denials.retain(|denial| is_new(denial.to_string()));
    }

    fn cost(&self, entry: &AuditEntry) -> String {
        let took = Duration::from_millis(entry.duration_ms as u64);
        let is_timed = ![CONNECT, PROGRESS].contains(&entry.name.as_str());
        let time =
            (is_timed && (self.is_full || took.as_secs() > 0)).then(|| format!("{took:.1?}"));
        let memory = entry.peak_memory_bytes.filter(|_| self.is_full);
        let memory = memory.map(|bytes| format!("{:.0} MB", bytes as f64 / 1e6));
        let step = entry.step.map(|step| format!("step {step}"));
        let parts = Vec::from_iter([time, memory, step].into_iter().flatten());
        if parts.is_empty() { String::new() } else { format!("  ({})", parts.join(", ")) }
    }

    fn details(&self, entry: &AuditEntry) -> Vec<String> {
        let most = if self.is_full { usize::MAX } else { MOST_ITEMS };
        let mut lines = self.programs(entry);
        for asked in entry.approvals.iter().filter(|asked| asked.allowed || self.is_full) {
            let answer = if asked.allowed { "approved" } else { "not approved" };
            let target = relative(&asked.target, &entry.workdir);
            lines.push(format!("{answer} {} {target} ({})", word(asked.action), asked.rule));
        }
        for Denial { action, target, rule, source, inferred, .. } in entry.denials.iter().take(most)
        {
            let verb = if *inferred { "probably refused" } else { "refused" };
            let target =
                if *action == Action::Call { target } else { relative(target, &entry.workdir) };
            let source = relative(source, &entry.workdir);
            lines.push(format!("{verb} {} {target} ({rule}, {source})", word(action)));
        }
        let more = entry.denials.len().saturating_sub(most);
        lines.extend((more > 0).then(|| counted(more, "more refusal")));
        if self.is_full {
            lines.extend(entry.changes.iter().map(|it| format!("{} {}", word(it.kind), it.path)));
            lines.extend(entry.changes_truncated.then(|| "and more changes".into()));
        } else if entry.changes.len() > usize::from(named_path(entry).is_some()) {
            let more = if entry.changes_truncated { ", and more" } else { "" };
            lines.push(Folded::of(&entry.changes, &entry.workdir).line(most) + more);
        }
        lines
    }

    fn programs(&self, entry: &AuditEntry) -> Vec<String> {
        let unlisted = entry.unlisted_programs as usize;
        let more = (unlisted > 0).then(|| counted(unlisted, "more program"));
        if self.is_full || entry.programs.len() <= 1 {
            return entry.programs.iter().chain(&more).map(|it| format!("started {it}")).collect();
        }
        let mut names: Vec<(&str, usize)> = Vec::new();
        for command in &entry.programs {
            let program = command.split(' ').next().unwrap_or_default();
            let name = program.rsplit('/').next().unwrap_or(program);
            match names.iter_mut().find(|(known, _)| *known == name) {
                Some((_, count)) => *count += 1,
                None => names.push((name, 1)),
            }
        }
        let names = names.iter().map(|&(name, count)| match count {
            1 => name.into(),
            _ => format!("{name} ({count} times)"),
        });
        vec![format!("started {}", Vec::from_iter(names.chain(more)).join(", "))]
    }
}
