//! Commands that only look, and commands that no wildcard may approve.

use super::Word;

/// No argument makes one of these write a file or run a program.
const ALWAYS: [&str; 27] = [
    "ls", "cat", "echo", "pwd", "head", "tail", "grep", "egrep", "fgrep", "wc", "which", "diff",
    "cmp", "stat", "du", "df", "true", "false", "basename", "dirname", "realpath", "readlink",
    "whoami", "id", "uname", "cut", "tr",
];
const FIND_ACTIONS: [&str; 10] = [
    "-exec", "-execdir", "-ok", "-okdir", "-delete", "-fprint", "-fprint0", "-fprintf", "-fls",
    "-files0-from",
];
const GIT_READERS: [&str; 13] = [
    "status", "log", "diff", "show", "blame", "grep", "shortlog", "describe", "rev-parse",
    "rev-list", "ls-files", "ls-tree", "merge-base",
];
const GIT_LISTING_OPTIONS: [&str; 10] =
    ["-a", "-r", "-v", "-vv", "-l", "--list", "--all", "--remotes", "--verbose", "--show-current"];

/// With `open_ended`, more arguments will be added that we cannot see, as by `xargs`.
pub(crate) fn is_read_only(words: &[Word], open_ended: bool) -> bool {
    let Some((name, arguments)) = words.split_first() else { return false };
    if ALWAYS.contains(&name.text.as_str()) {
        return true;
    }
    // For the rest an option decides, and a glob or a variable could become one.
    if open_ended || !arguments.iter().all(Word::is_fixed) {
        return false;
    }
    let arguments: Vec<&str> = arguments.iter().map(|word| word.text.as_str()).collect();
    match name.text.as_str() {
        "sleep" | "seq" | "nproc" => true,
        "find" => !needs_exact_rule(words),
        "git" => git_only_reads(arguments.strip_prefix(&["--no-pager"]).unwrap_or(&arguments)),
        "sort" => {
            let names = ["--output", "--compress-program", "--temporary-directory"];
            !has_option(&arguments, "oT", &names)
        }
        "rg" => !has_option(&arguments, "z", &["--pre", "--hostname-bin", "--search-zip"]),
        "file" => !has_option(&arguments, "fCm", &["--files-from", "--compile", "--magic-file"]),
        "uniq" => arguments
            .iter()
            .all(|argument| argument.starts_with('-') && argument.len() > 1 && *argument != "--"),
        // Without a dash, `e` shows every process's environment.
        "ps" => {
            arguments.iter().all(|argument| argument.starts_with('-') || !argument.contains('e'))
        }
        "sed" => {
            matches!(arguments[..], ["-n", script, ref files @ ..] if prints_lines(script) && !files.iter().any(|file| file.starts_with('-')))
        }
        _ => false,
    }
}

/// A long option may be shortened to any start of its name.
fn has_option(arguments: &[&str], letters: &str, names: &[&str]) -> bool {
    arguments.iter().any(|argument| match argument.split('=').next().unwrap_or_default() {
        "--" => false,
        long if long.starts_with("--") => names.iter().any(|name| name.starts_with(long)),
        short => short.starts_with('-') && short.contains(|letter| letters.contains(letter)),
    })
}

fn prints_lines(script: &str) -> bool {
    script.strip_suffix('p').is_some_and(|range| {
        range.bytes().all(|byte| byte.is_ascii_digit() || b",$".contains(&byte))
    })
}

fn git_only_reads(arguments: &[&str]) -> bool {
    match arguments {
        [reader, rest @ ..] if GIT_READERS.contains(reader) => {
            !has_option(rest, "O", &["--output", "--open-files-in-pager", "--ext-diff"])
        }
        ["branch" | "tag" | "remote", rest @ ..] => {
            rest.iter().all(|option| GIT_LISTING_OPTIONS.contains(option))
        }
        ["stash" | "worktree", "list"]
        | ["reflog"]
        | ["--version"]
        | ["config", "--list" | "-l"]
        | ["config", "--get", _] => true,
        _ => false,
    }
}

/// Whether the command can run or remove anything, whatever a rule's prefix seems to promise.
pub(crate) fn needs_exact_rule(words: &[Word]) -> bool {
    match words.first().map(Word::program) {
        Some("watch" | "setsid" | "ionice" | "flock" | "eval") => true,
        Some("find") => {
            words.iter().any(|word| word.expands || FIND_ACTIONS.contains(&word.text.as_str()))
        }
        _ => false,
    }
}
