//! What a command's text and output say about files that it could not open.

use std::path::{Path, PathBuf};

const FORBIDDEN: [&str; 2] = ["permission denied", "eacces"];
const MISSING: [&str; 2] = ["no such file", "enoent"];
const NOT_WRITTEN: [&str; 4] = ["read-only file system", "erofs", "not permitted", "cross-device"];
/// Programs' own words for either. These are common in other text too.
const VAGUE: [&str; 15] = [
    "not appear to be", "not found", "not exist", "not find", "n't find", "n't exist", "not open",
    "n't open", "to open", "not read", "n't read", "to read", "not load", "to load",
    "no rule to make",
];
/// From git, libgit2 and husky.
const NO_REPOSITORY: [&str; 4] = [
    "not a git repository", "not in a git directory", "could not find repository",
    ".git can't be found",
];
const NO_UDP: [&str; 3] = ["protocol not supported", "eprotonosupport", "no network interface"];
const QUOTES: [char; 5] = ['\'', '"', '‘', '’', '`'];

/// A command, and how it went.
pub(crate) struct Clues<'a> {
    pub command: &'a str,
    pub output: &'a str,
    /// Where its relative paths may start. It ended in the last.
    pub cwds: &'a [&'a Path],
    pub has_failed: bool,
}

/// An error of the system about a file, in a line of output.
pub(super) struct FileError {
    pub is_forbidden: bool,
    pub names_file: bool,
}

fn says(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn is_system_error(line: &str) -> bool {
    says(line, &FORBIDDEN) || says(line, &MISSING)
}

fn looks_like_path(word: &str) -> bool {
    word.contains('/') || word.trim_end_matches('.').contains('.')
}

fn words_like_paths(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| c.is_whitespace() || "():;,=<>[]|&".contains(c));
    let words = words.flat_map(|word| word.split(QUOTES));
    words.map(|word| word.trim_end_matches('.')).filter(|word| looks_like_path(word))
}

/// A name with spaces, or a bare one, can be told only by the colons or quotes around it.
fn names_in(line: &str) -> impl Iterator<Item = &str> {
    let parts = line.split(':').flat_map(|part| part.split(QUOTES)).map(str::trim);
    parts.chain(words_like_paths(line))
}

/// Each costs a look at the file system.
fn first_paths<'a>(names: impl Iterator<Item = &'a str>) -> Vec<PathBuf> {
    const MAX_PATHS: usize = 100;
    let mut seen = std::collections::HashSet::new();
    let names = names.filter(|name| (1..4096).contains(&name.len()) && !name.contains('\0'));
    names.filter(|name| seen.insert(*name)).take(MAX_PATHS).map(PathBuf::from).collect()
}

impl Clues<'_> {
    /// `test` gets each line in lower case.
    fn lines(&self, test: impl Fn(&str) -> bool) -> impl Iterator<Item = &str> {
        self.output.lines().filter(move |line| test(&line.to_ascii_lowercase()))
    }

    /// What could be a path, in the lines that have an error of the system.
    pub(super) fn named_in_errors(&self) -> Vec<PathBuf> {
        first_paths(self.lines(is_system_error).flat_map(names_in))
    }

    /// The same for complaints in a program's own words, and for the command itself.
    pub(super) fn named_in_passing(&self) -> Vec<PathBuf> {
        let complaints = self.lines(|line| says(line, &VAGUE) || says(line, &NO_REPOSITORY));
        let mut paths = first_paths(complaints.flat_map(names_in));
        paths.extend(first_paths(words_like_paths(self.command)));
        paths
    }

    pub(super) fn misses_repository(&self) -> bool {
        self.lines(|line| says(line, &NO_REPOSITORY)).next().is_some()
    }

    pub(super) fn complains_of_protocol(&self) -> bool {
        self.lines(|line| says(line, &NO_UDP)).next().is_some()
    }

    pub(super) fn complains_of_any_file(&self) -> bool {
        self.lines(|line| is_system_error(line) || says(line, &NOT_WRITTEN)).next().is_some()
    }

    /// Whether a failure leaves its reader with next to nothing to go by. A long complaint, as from a
    /// compiler or a test, speaks for itself, and a plain `false` or `test` opens no file.
    pub(super) fn is_unexplained(&self) -> bool {
        const MAX_LINES: usize = 3;
        if self.output.lines().nth(MAX_LINES).is_some() || self.output.contains("not found") {
            return false;
        }
        let program = toolcell_policy::last_command(self.command).unwrap_or_default();
        let program = program.first().map_or("", String::as_str);
        !["false", "exit", "test", "["].contains(&program)
    }

    /// The paths in the command that start above its folder.
    pub(super) fn paths_above(&self) -> Vec<PathBuf> {
        first_paths(words_like_paths(self.command).filter(|word| word.starts_with("../")))
    }

    pub(super) fn mentions(&self, path: &str) -> bool {
        let name = path.rsplit('/').next().unwrap_or(path);
        self.output.contains(name)
    }

    pub(super) fn last_file_error(&self) -> Option<FileError> {
        let line = self.lines(is_system_error).last()?;
        // As in `cat: name: No such file`. The other is how Rust prints an error that nobody handled.
        let has_subject = line.matches(':').count() > 1 && !line.contains("Os {");
        Some(FileError {
            is_forbidden: says(&line.to_ascii_lowercase(), &FORBIDDEN),
            names_file: has_subject || words_like_paths(line).next().is_some(),
        })
    }
}
