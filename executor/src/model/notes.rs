//! Messages for the model that arise between calls. The next result carries them.

use std::sync::{Arc, Mutex};

use toolcell_guest::lock;

/// What the next result must tell the model.
#[derive(Clone, Default)]
pub(crate) struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    /// Bounded, since a process in the background can cause any number.
    pub fn add(&self, note: String) {
        let mut notes = lock(&self.0);
        let note = if notes.len() < 20 { note } else { "There was more to say than this.".into() };
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0))
    }
}
