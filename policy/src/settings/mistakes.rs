//! Points out rules and paths that parse, but probably do not mean what their author thinks.

use std::path::Path;

use crate::files::Access;
use crate::rule::{self, Anchors};

/// Top-level folders that nobody means to find inside a project.
const ROOT_DIRS: [&str; 12] =
    ["etc", "home", "Users", "root", "usr", "var", "tmp", "opt", "proc", "mnt", "srv", "dev"];
/// Tools, each with names that people guess for it or know from elsewhere.
const GUESSED_NAMES: [(&str, &[&str]); 4] = [
    ("Bash", &["Shell", "Run", "Exec", "Execute", "Command", "Terminal"]),
    ("Read", &["ReadFile", "FileRead", "View", "Cat", "Open", "NotebookRead"]),
    ("Edit", &["WriteFile", "FileWrite", "EditFile", "FileEdit", "Create", "Update", "Delete"]),
    ("WebFetch", &["Fetch"]),
];
const QUOTES: [(char, char); 5] = [('"', '"'), ('\'', '\''), ('`', '`'), ('“', '”'), ('‘', '’')];
const YES_OR_NO_INPUTS: [&str; 5] =
    ["run_in_background", "dangerouslyDisableSandbox", "pty", "replace_all", "multiline"];

/// Why a pattern misses, and the patterns that were probably meant.
struct Mistake {
    why: &'static str,
    meant: Vec<String>,
}

impl Mistake {
    fn new(why: &'static str, meant: impl Into<String>) -> Option<Self> {
        Some(Self { why, meant: vec![meant.into()] })
    }

    fn without_remedy(why: &'static str) -> Option<Self> {
        Some(Self { why, meant: Vec::new() })
    }

    fn of_a_list<'a>(items: impl Iterator<Item = &'a str>) -> Option<Self> {
        let meant =
            items.map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect();
        Some(Self { why: "an entry holds one pattern, not a list", meant })
    }

    fn advice(self, spell: impl Fn(&str) -> String) -> String {
        let meant: Vec<String> = self.meant.iter().take(8).map(|text| spell(text)).collect();
        if meant.is_empty() {
            self.why.into()
        } else {
            format!("{}; write {}", self.why, meant.join(" and "))
        }
    }
}

/// Advice on a permission rule. `restricts` is set for deny and ask rules, whose slips cost more.
pub(super) fn in_rule(text: &str, restricts: bool, anchors: &Anchors<'_>) -> Option<String> {
    let (tool, pattern) = rule::split(text).ok()?;
    if let Some(advice) = in_name(tool, pattern).filter(|_| restricts) {
        return Some(advice);
    }
    let (pattern, access) = (pattern?, crate::file_tools::access_of(tool));
    let parameter = pattern.split_once(':').filter(|_| restricts);
    let mistake = match parameter {
        _ if tool != "Bash" && access.is_none() => None,
        Some((name, value)) if rule::inputs_of(tool).contains(&name) => in_value(name, value),
        _ if !restricts => in_any_path(pattern).filter(|_| access.is_some()),
        _ => parameter
            .and_then(|(name, value)| in_input_name(tool, name, value))
            .or_else(|| in_any_pattern(pattern))
            .or_else(|| if access.is_some() { in_path(pattern) } else { in_command(pattern) }),
    };
    let advice = mistake.map(|mistake| mistake.advice(|meant| format!("{tool}({meant})")));
    advice.or_else(|| in_path_rule(tool, access?, pattern, restricts, anchors))
}

/// Advice on a path in a restriction under `sandbox`.
pub(super) fn in_sandbox_path(path: &str) -> Option<String> {
    let mistake = match rule::split(path) {
        Ok((tool, Some(inner))) if crate::file_tools::access_of(tool).is_some() => {
            Mistake::new("this list holds paths, not rules", inner)
        }
        _ if path.trim() != path => Mistake::new("the spaces are part of the name", path.trim()),
        _ if path.starts_with('!') => {
            Mistake::without_remedy("`!` is a plain character here; list the path under allowRead")
        }
        _ => in_any_pattern(path).or_else(|| in_path(path)),
    };
    Some(mistake?.advice(|meant| format!("{meant:?}")))
}

fn in_name(tool: &str, pattern: Option<&str>) -> Option<String> {
    if let Some((meant, _)) = GUESSED_NAMES.iter().find(|(_, names)| names.contains(&tool)) {
        return Some(format!("no tool has that name; did you mean {meant}?"));
    }
    let is_odd = tool.starts_with(char::is_lowercase) || tool.contains('.');
    let meant = match pattern {
        _ if !is_odd || tool.starts_with("mcp__") || tool == "mcp*" => return None,
        _ if tool.starts_with("mcp") => "mcp__server__tool, with two underscores".into(),
        _ if tool.starts_with("str_replace") => "Edit and Read".into(),
        None if tool.contains('.') => format!("Read({tool})"),
        None => format!("Bash({tool} *) for a command, or Read({tool}) for a file"),
        Some(_) => "Bash(...), Read(...) or Edit(...)".into(),
    };
    Some(format!("none of Claude Code's tools has that name; write {meant}"))
}

fn in_input_name(tool: &str, name: &str, value: &str) -> Option<Mistake> {
    let plain = |name: &str| name.replace(['_', '-', ' '], "").to_lowercase();
    let is_meant = |input: &&&str| {
        // `Bash(time:*)` is about a program, however close its name is to an input's.
        (value != "*" || input.contains('_'))
            && (4..40).contains(&name.len())
            && strsim::damerau_levenshtein(&plain(name), &plain(input)) <= 1
    };
    let input = rule::inputs_of(tool).iter().find(is_meant)?;
    Mistake::new("the tool has no input of that name", format!("{input}:{value}"))
}

fn in_value(name: &str, value: &str) -> Option<Mistake> {
    let can_match = matches!(value.trim(), "true" | "false") || value.contains('*');
    Mistake::new("that input is true or false", format!("{name}:true"))
        .filter(|_| YES_OR_NO_INPUTS.contains(&name) && !can_match)
}

fn in_any_pattern(pattern: &str) -> Option<Mistake> {
    let unquoted = QUOTES.iter().find_map(|&(open, close)| {
        pattern.strip_prefix(open)?.strip_suffix(close).filter(|inner| !inner.contains(close))
    });
    let is_invisible = |character| {
        matches!(character, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}')
    };
    if let Some(inner) = unquoted {
        Mistake::new("the quotes are part of the pattern", inner)
    } else if let Some(end) = early_end(pattern) {
        Mistake::new("what follows the first `)` is part of the pattern", &pattern[..end])
    } else if let Some((before, _)) = pattern.split_once(" # ") {
        Mistake::new("`#` starts no comment", before.trim_end())
    } else if pattern.contains(is_invisible) || pattern.contains('\u{a0}') {
        let plain = pattern.replace(is_invisible, "").replace('\u{a0}', " ");
        Mistake::new("it holds an invisible character", plain)
    } else if pattern.starts_with('^') || pattern.contains(".*\\.") || pattern.contains("\\s+") {
        Mistake::without_remedy("it is not read as a regular expression; `*` alone is any text")
    } else {
        None
    }
}

/// Where a `)` closes the rule, with more words after it.
fn early_end(pattern: &str) -> Option<usize> {
    let (before, after) = pattern.split_once(')')?;
    (!before.contains('(') && !before.ends_with('\\') && (after.is_empty() || after.contains('(')))
        .then_some(before.len())
}

fn in_command(pattern: &str) -> Option<Mistake> {
    if pattern.contains("*, ") {
        Mistake::of_a_list(pattern.split(", "))
    } else if pattern.contains("  ") && !pattern.contains(['"', '\'']) {
        let words: Vec<&str> = pattern.split_whitespace().collect();
        Mistake::new("commands are matched with one space between words", words.join(" "))
    } else {
        // In `npm run test:* --watch` the colon is meant.
        let (start, rest) = pattern.split_once(":* ")?;
        Mistake::new("`:*` stands for arguments only at the end", format!("{start} *{rest}"))
            .filter(|_| !start.contains(" run "))
    }
}

fn in_path(pattern: &str) -> Option<Mistake> {
    let second_pattern = [" .", " *.", " ~/"].iter().any(|start| pattern.contains(start));
    if let Some(mistake) = in_any_path(pattern) {
        Some(mistake)
    } else if matches!(pattern.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'\\' | b'/', ..]) {
        Mistake::without_remedy("a Windows path matches nothing here")
    } else if pattern.ends_with('$') && pattern.contains("\\.") {
        Mistake::without_remedy("it is not read as a regular expression; `*` alone is any text")
    } else if has_backslash_between_names(pattern) {
        let meant = pattern.replace("\\\\", "/").replace('\\', "/");
        Mistake::new("a backslash escapes, and does not separate folders", meant)
    } else if let Some(start) = pattern.strip_suffix(":*") {
        Mistake::new("`:*` is for commands", start)
    } else if let Some(rest) =
        ["file://", "file:"].iter().find_map(|start| pattern.strip_prefix(start))
    {
        let root = if rest.starts_with('/') { "/" } else { "" };
        Mistake::new("`file:` is part of the name", format!("{root}{rest}"))
    } else if pattern.contains([',', '|', ';']) && !pattern.contains('[') {
        Mistake::of_a_list(pattern.split([',', '|', ';']))
    } else if second_pattern {
        Mistake::of_a_list(pattern.split(' '))
    } else {
        None
    }
}

/// The mistakes that are worth a word in an allow rule too.
fn in_any_path(pattern: &str) -> Option<Mistake> {
    if pattern.contains('{') && pattern.contains(',') {
        Mistake::without_remedy("braces are plain characters in a path; write one entry for each")
    } else if pattern.starts_with(['$', '%'])
        || pattern.contains("${")
        || pattern.contains("/$HOME")
    {
        Mistake::without_remedy("variables are not expanded; write ~/ for the home folder")
    } else {
        let (user, _) = pattern.strip_prefix('~')?.split_once('/')?;
        Mistake::without_remedy("only ~/ stands for a home folder").filter(|_| !user.is_empty())
    }
}

/// `*\.pem` and `a\[1\]` work as they were meant to.
fn has_backslash_between_names(pattern: &str) -> bool {
    pattern.match_indices('\\').any(|(at, _)| {
        let (name, after) =
            (pattern[..at].rsplit('/').next().unwrap_or_default(), &pattern[at + 1..]);
        let escapes_a_dot = after.starts_with('.') && (name.is_empty() || name == "*");
        !escapes_a_dot && !after.starts_with(['[', ']', '?', '(', ')', ' ', '#', '!'])
    })
}

/// What is wrong with a sound pattern's anchor, or with the tool that it is given to.
fn in_path_rule(
    tool: &str,
    access: Access,
    pattern: &str,
    restricts: bool,
    anchors: &Anchors<'_>,
) -> Option<String> {
    let usual_tool = if access == Access::Read { "Read" } else { "Edit" };
    let first_name = pattern.strip_prefix('/').and_then(|rest| rest.split('/').next());
    let looks_absolute = first_name
        .is_some_and(|name| ROOT_DIRS.contains(&name) && !anchors.slash.join(name).exists())
        || (first_name.is_some()
            && !pattern.starts_with("//")
            && Path::new(pattern).starts_with(anchors.workdir));
    if looks_absolute {
        Some(format!(
            "one slash is not absolute, it starts at {}; for the root write {tool}(/{pattern})",
            anchors.slash.display()
        ))
    } else if tool != usual_tool && !pattern.contains(':') {
        let effect = if restricts {
            "toolcell honours it, but Claude Code does not"
        } else {
            "it allows nothing"
        };
        Some(format!("{effect}; write {usual_tool}({pattern})"))
    } else {
        None
    }
}
