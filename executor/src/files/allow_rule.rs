//! Saves an approval to a settings file. This runs in the server, in a folder that commands can
//! write, so it follows no link.

use std::io::{self, Read};
use std::path::Path;

use super::atomic::{self, Original};
use super::swap::WriteError;
use super::{Fingerprint, MAX_EDIT_BYTES, open_regular};
use crate::leftovers::Staging;

/// An attempt is lost only to another writer who succeeds.
const MAX_ATTEMPTS: usize = 100;

/// Adds an allow rule to what the file holds at that moment. `user_dir` is for [`Staging::beside`].
/// This may wait for other writers, so call it where it may block.
pub(crate) fn save_allow_rule(path: &Path, rule: &str, user_dir: Option<&Path>) -> io::Result<()> {
    let staging = Staging::beside(path, user_dir);
    let mut attempts = (0..MAX_ATTEMPTS).map(|_| add_rule(path, rule, staging.name()));
    let outcome = attempts.find(|outcome| !matches!(outcome, Err(WriteError::Modified)));
    staging.finish();
    outcome.unwrap_or(Err(WriteError::Modified)).map_err(io::Error::other)
}

fn add_rule(path: &Path, rule: &str, temporary: &str) -> Result<(), WriteError> {
    let (original, text) = match open_regular(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => (None, "{\n}\n".into()),
        file => {
            let file = file?;
            let text = io::read_to_string((&file).take(MAX_EDIT_BYTES))?;
            (Some(Original { file, content: Fingerprint::of_bytes(text.as_bytes()) }), text)
        }
    };
    let updated = toolcell_policy::with_allow_rule(&path.display().to_string(), &text, rule)
        .map_err(|problem| io::Error::other(problem.message))?;
    atomic::write(path, temporary, updated.as_bytes(), original.as_ref())
}
