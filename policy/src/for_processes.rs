//! Derives the rules for processes from those for calls, by applying `callOnly` and the exemptions.
//!
//! People wrote their rules for the text of a call. Held for every process to the letter, they would
//! also stop work that nobody meant to stop.

use std::path::Path;

use crate::obstacle::{BUILT_IN, Obstacle};
use crate::policy::Policy;
use crate::walls::Walls;

impl Policy {
    /// What holds for the processes of a cell. A call's own text and the file tools meet [`Policy::walls`].
    pub fn walls_for_processes(&self) -> Walls {
        let mut walls = self.walls.clone();
        walls.deny.keep_those_for_processes();
        walls.ask.keep_those_for_processes();
        if !walls.is_strict {
            let Walls { deny, guard, .. } = &mut walls;
            let from_settings = deny.reads.list_mut().iter_mut();
            for rule in from_settings.filter(|rule| rule.label.source != BUILT_IN) {
                rule.pattern.spare(&guard.roots);
            }
        }
        walls
    }
}

impl Walls {
    /// Whether the settings switch off every exemption for processes (`toolcell.strictRules`).
    pub fn is_strict(&self) -> bool {
        self.is_strict
    }

    /// What holds for the files that a cell makes in folders of its own: no Read deny of the settings.
    #[must_use]
    pub fn for_own_files(&self) -> Self {
        let mut walls = self.clone();
        walls.deny.reads.list_mut().retain(|rule| self.is_strict || rule.label.source == BUILT_IN);
        walls
    }

    /// The masked credential files, each with what a process reads in its place.
    pub fn masked_files(&self) -> impl Iterator<Item = (&Path, &str)> {
        self.masked.iter().map(|(path, text)| (path.as_path(), text.as_str()))
    }

    /// What a process reads in place of `path`, if that is one of them.
    pub fn masked_copy(&self, path: &Path) -> Option<&str> {
        self.masked_files().find(|(masked, _)| *masked == path).map(|(_, text)| text)
    }

    /// What a process reads in place of a hidden dotenv file, which programs load unasked and crash
    /// without. With it comes the remark for the call's result.
    pub fn blank_for(&self, path: &Path) -> Option<(String, Obstacle)> {
        if self.is_strict || !is_dotenv(path.file_name()?.as_encoded_bytes()) {
            return None;
        }
        let rules = self.deny.reads.positions_matching(path, false);
        let rules = || rules.iter().map(|&position| &self.deny.reads[position].label);
        let label = rules().next().filter(|_| rules().all(|label| label.source != BUILT_IN))?;
        // The rule is a stranger's text, and some programs run this file as a script.
        let rule: String = label.text.chars().filter(|letter| !letter.is_control()).collect();
        let comment = format!("# toolcell shows this file blank, because of the rule {rule}\n");
        Some((comment, Obstacle::blank(label, path)))
    }
}

/// Whether a file of this name holds lines of `NAME=value`, by common custom.
pub fn is_dotenv(name: &[u8]) -> bool {
    name.ends_with(b".env")
        || matches!(name.strip_prefix(b".env"), Some([b'.' | b'-' | b'_', ..]))
        || matches!(name, b".flaskenv" | b".dev.vars")
}
