//! The spellings of one command that rules are matched against.
//!
//! A deny or ask rule sees through all that we know of. An allow rule sees only through wrappers
//! that change nothing about what runs.

use super::word::join;
use super::{Simple, Word};

/// More wrappers than this are skipped without matching each stage, which keeps the cost linear.
const MAX_STAGES: usize = 8;

/// A program that runs its arguments as a command.
struct Wrapper {
    name: &'static str,
    /// Options whose value is the next word.
    valued: &'static [&'static str],
    /// Words between the options and the command, such as `timeout`'s duration.
    operands: usize,
    /// Whether allow rules see through it.
    is_harmless: bool,
}

const fn wrapper(
    name: &'static str,
    valued: &'static [&'static str],
    operands: usize,
    is_harmless: bool,
) -> Wrapper {
    Wrapper { name, valued, operands, is_harmless }
}

const WRAPPERS: [Wrapper; 20] = [
    wrapper("timeout", &["-s", "-k", "--signal", "--kill-after"], 1, true),
    wrapper("time", &["-o", "-f", "--output", "--format"], 0, true),
    wrapper("nice", &["-n", "--adjustment"], 0, true),
    wrapper("nohup", &[], 0, true),
    wrapper("stdbuf", &["-i", "-o", "-e"], 0, true),
    wrapper("command", &[], 0, true),
    wrapper("builtin", &[], 0, true),
    wrapper("noglob", &[], 0, true),
    wrapper("xargs", &["-I", "-n", "-P", "-L", "-d", "-s", "-a", "-E"], 0, true),
    wrapper("env", &["-u", "-C", "--unset", "--chdir"], 0, false),
    wrapper("exec", &["-a"], 0, false),
    wrapper("sudo", &["-u", "-g", "-C", "-D", "-h", "-p"], 0, false),
    wrapper("doas", &["-u"], 0, false),
    wrapper("setsid", &[], 0, false),
    wrapper("watch", &["-n", "--interval"], 0, false),
    wrapper("ionice", &["-c", "-n"], 0, false),
    wrapper("flock", &["-w", "-E", "--timeout"], 1, false),
    wrapper("taskset", &[], 1, false),
    wrapper("busybox", &[], 0, false),
    wrapper("coproc", &[], 0, false),
];

pub(crate) const GIT_VALUED_OPTIONS: [&str; 7] =
    ["-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env", "--attr-source"];
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "ash"];
const HARMLESS_VARIABLES: [&str; 13] = [
    "NODE_ENV", "LANG", "LC_ALL", "TZ", "TERM", "NO_COLOR", "FORCE_COLOR", "CI", "RUST_BACKTRACE",
    "RUST_LOG", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "CGO_ENABLED",
];

/// Whether setting this cannot change which code a program runs.
pub(crate) fn is_harmless_variable(assignment: &Word) -> bool {
    assignment.text.split_once('=').is_some_and(|(name, _)| HARMLESS_VARIABLES.contains(&name))
}

fn skip_options<'a>(mut words: &'a [Word], valued: &[&str]) -> &'a [Word] {
    while let [option, rest @ ..] = words
        && option.text.starts_with('-')
    {
        words = rest.get(usize::from(valued.contains(&option.text.as_str()))..).unwrap_or_default();
        if option.text == "--" {
            break;
        }
    }
    words
}

/// The command that the first word runs, and whether allow rules may see it.
fn unwrap(words: &[Word]) -> Option<(&[Word], bool)> {
    let (name, arguments) = words.split_first()?;
    if name.program() == "find" {
        let action = arguments.iter().position(|word| {
            matches!(word.text.as_str(), "-exec" | "-execdir" | "-ok" | "-okdir")
        })?;
        return Some((&arguments[action + 1..], false));
    }
    let wrapper = WRAPPERS.iter().find(|wrapper| wrapper.name == name.program())?;
    let mut inner = skip_options(arguments, wrapper.valued).get(wrapper.operands..)?;
    while !wrapper.is_harmless && inner.first().is_some_and(|word| word.text.contains('=')) {
        inner = &inner[1..];
    }
    let own = &arguments[..arguments.len() - inner.len()];
    let has_options = own.iter().any(|word| word.text != "--" && word.text != "-p");
    let only_looks_up =
        wrapper.name == "command" && own.iter().any(|word| word.text.contains(['v', 'V']));
    // With options, `time` writes files and `xargs` rearranges the command.
    let is_harmless = wrapper.is_harmless
        && name.raw == wrapper.name
        && own
            .iter()
            .all(|word| word.is_fixed() && (word.text.starts_with('-') || is_quantity(&word.text)))
        && !(matches!(wrapper.name, "time" | "command") && has_options)
        && (wrapper.name != "xargs" || own.is_empty());
    (!inner.is_empty() && !only_looks_up).then_some((inner, is_harmless))
}

/// Whether words further on may name the program that runs in the end.
pub(super) fn may_wrap(name: &Word) -> bool {
    name.program() == "find" || WRAPPERS.iter().any(|wrapper| wrapper.name == name.program())
}

/// A duration, size or signal: what a harmless wrapper takes, and no program's name.
fn is_quantity(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_digit())
        || text.bytes().all(|byte| byte.is_ascii_uppercase())
}

fn stages(words: &[Word]) -> impl Iterator<Item = &[Word]> {
    std::iter::successors(Some(words), |words| Some(unwrap(words)?.0))
}

/// The command that runs in the end.
pub(crate) fn unwrap_all(words: &[Word]) -> &[Word] {
    stages(words).last().unwrap_or(words)
}

/// As [`unwrap_all`], but `find` itself if nothing follows its `-exec` yet.
pub(super) fn last_begun(words: &[Word]) -> &[Word] {
    stages(words).filter(|stage| !stage.is_empty()).last().unwrap_or(words)
}

/// The text that `sh -c` or `eval` would run.
pub(super) fn inner_script(words: &[Word]) -> Option<String> {
    let (name, arguments) = words.split_first()?;
    if name.text == "eval" {
        return Some(join(arguments.iter().map(|word| word.text.as_str())));
    }
    if !SHELLS.contains(&name.program()) {
        return None;
    }
    let has_c = |word: &Word| {
        word.text.starts_with('-') && !word.text.starts_with("--") && word.text.contains('c')
    };
    let from_c = &arguments[arguments.iter().position(has_c)?..];
    Some(skip_options(from_c, &["-o", "-O"]).first()?.text.clone())
}

/// One program with its arguments: as given, without its folder, and without git's global options.
fn program_forms(words: &[Word]) -> impl Iterator<Item = String> {
    let variants = words.split_first().into_iter().flat_map(|(name, arguments)| {
        let program = name.program();
        let after_options = skip_options(arguments, &GIT_VALUED_OPTIONS);
        [
            Some(("", name.text.as_str(), arguments)),
            (program != name.text).then_some(("", program, arguments)),
            (program == "git" && after_options.len() < arguments.len())
                .then_some(("", program, after_options)),
            // Each subcommand is also a program of its own, such as `git-push`.
            program.strip_prefix("git-").map(|subcommand| ("git", subcommand, arguments)),
        ]
    });
    variants.flatten().map(|(parent, name, arguments)| {
        let start = [parent].into_iter().filter(|parent| !parent.is_empty()).chain([name]);
        join(start.chain(arguments.iter().map(|word| word.text.as_str())))
    })
}

/// The forms of a program that is being started. A wrapper starts its command in turn, so only those
/// that run it within their own process are looked through.
pub(crate) fn exec_forms(words: &[Word]) -> Vec<String> {
    let mut forms: Vec<String> = program_forms(words).collect();
    if let [name, arguments @ ..] = words
        && (name.program().starts_with("ld-") || name.program() == "busybox")
    {
        let valued = ["--library-path", "--preload", "--argv0", "--audit"];
        forms.extend(program_forms(skip_options(arguments, &valued)));
    }
    forms
}

/// One at a time, since each is as long as the command.
pub(crate) fn restriction_forms(command: &Simple) -> impl Iterator<Item = String> {
    let Simple { assignments, words, .. } = command;
    let whole = (!assignments.is_empty()).then(|| as_written(assignments, words));
    let stages = stages(words).take(MAX_STAGES).chain(stages(words).skip(MAX_STAGES).last());
    whole.into_iter().chain(stages.flat_map(|stage| {
        let has_quotes = stage.iter().any(|word| word.raw != word.text);
        has_quotes.then(|| as_written(&[], stage)).into_iter().chain(program_forms(stage))
    }))
}

/// The command as it was written, and then with each harmless wrapper taken off.
pub(crate) fn allow_forms(command: &Simple) -> Vec<(String, &[Word])> {
    let mut forms = vec![(as_written(&command.assignments, &command.words), &command.words[..])];
    if command.assignments.iter().all(is_harmless_variable) && !command.words.is_empty() {
        let harmless = std::iter::successors(Some(&command.words[..]), |words| {
            unwrap(words).filter(|inner| inner.1).map(|inner| inner.0)
        });
        forms.extend(harmless.take(MAX_STAGES).map(|words| (as_written(&[], words), words)));
    }
    forms.dedup();
    forms
}

fn as_written(assignments: &[Word], words: &[Word]) -> String {
    join(assignments.iter().chain(words).map(|word| word.raw.as_str()))
}
