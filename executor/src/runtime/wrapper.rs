//! The line of bash around a call's script.
//!
//! The script arrives on a descriptor, so that it has no size limit and shows in no process's
//! arguments. The wrapper arrives in `_W`, so that `pkill -f` does not match its words either, and
//! is one line, so that the script's line numbers are its own.

use std::path::Path;

const RUN_SCRIPT: &str = "eval -- \"$__toolcell_script\"";
const WRITE_REPORT: &str =
    r#"{ builtin pwd; builtin printf "\0"; builtin export -p; builtin printf "\0"; }"#;

/// How a script is run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ShellMode {
    Plain,
    /// Bash leaves a report of its folder and variables, which takes a sixth of a short call's time.
    Reporting,
    /// Either of those, as [`input_ahead`] will say on standard input.
    Ahead,
    /// On a terminal of this many rows and columns.
    Terminal((u16, u16)),
}

/// `report` is the file for [`toolcell_sandbox::Command::report`].
pub(super) fn text(shell_mode: ShellMode, report: Option<&Path>) -> String {
    const READ: &str = "unset _W; IFS= read -r -d '' __toolcell_script <&3; exec 3<&-";
    match report {
        None => format!("{READ}; {RUN_SCRIPT}"),
        // With a count, bash reads more than a byte at a time.
        Some(file) if shell_mode == ShellMode::Ahead => format!(
            "read -r -N 1 _W; IFS= read -r -N 65536 __toolcell_script; SECONDS=0; \
             [[ $_W = R ]] || {{ unset _W; exec </dev/null 3>&-; {RUN_SCRIPT}; exit; }}; \
             unset _W; exec </dev/null {}",
            run_and_report(3, file)
        ),
        Some(file) => format!("{READ} {}", run_and_report(4, file)),
    }
}

/// What a bash that was started ahead waits for.
pub(super) fn input_ahead(script: &str, shell_mode: ShellMode) -> String {
    format!("{}{script}", if shell_mode == ShellMode::Reporting { 'R' } else { 'P' })
}

/// The rest of an `exec`, and all that follows it.
///
/// The report is written after the script, which may replace the trap, or else by the trap, since the
/// script may call `exit`. Tracing is turned off where nobody hears it.
///
/// The report's descriptor is moved up and closed around the script, which therefore never sees it.
/// The trap runs with it closed, and has to use the file. Bash keeps its copy just above the source of
/// a redirection; after a plain `53>&-` it would take 10, which scripts use.
fn run_and_report(descriptor: u8, file: &Path) -> String {
    let file = quote(&file.to_string_lossy());
    let trap = format!("{{ builtin set +xv; [[ -v _W ]] || {WRITE_REPORT} >|{file} || :; }} 2>&-");
    format!(
        "52>&{descriptor} 53>&{descriptor} {descriptor}>&-; trap {} EXIT; \
         {{ exec 52>&- 53>&-; {RUN_SCRIPT}; }} 53>&52; \
         {{ builtin set +axv -- $?; {WRITE_REPORT} >&53 && _W=; }} 2>&-; builtin exit \"$1\"",
        quote(&trap)
    )
}

/// `word`, as a shell must be given it.
pub fn quote(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./=:,+@%".contains(&byte));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', "'\\''")) }
}
