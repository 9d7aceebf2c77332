//! Saves an approval to a settings file.

use std::io;
use std::path::Path;

use toolcell_guest::update_text_file;

use crate::leftovers::TempFiles;

/// Adds an allow rule to what the file holds at that moment. `user_dir` is for [`TempFiles::beside`].
/// This may wait for other writers, so call it where it may block.
pub(super) fn save_allow_rule(path: &Path, rule: &str, user_dir: Option<&Path>) -> io::Result<()> {
    let temp_files = TempFiles::beside(path, user_dir);
    let saved = update_text_file(path, temp_files.name(), |text| {
        toolcell_policy::with_allow_rule(
            &path.display().to_string(),
            text.unwrap_or("{\n}\n"),
            rule,
        )
        .map_err(|problem| io::Error::other(problem.message))
    });
    temp_files.finish();
    saved
}
