//! The Grep tool, on ripgrep's own libraries.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use ignore::WalkBuilder;
use ignore::overrides::OverrideBuilder;
use ignore::types::TypesBuilder;
use rustix::fs::OFlags;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolcell_policy::{Walls, path_to_text};

use super::FileTool;
use super::read::push_cut;
use crate::fs::open_exactly;
use crate::result::ToolResult;
use crate::tool::{Tool, ToolEffect};
use crate::worker::encoding::{
    Codec, SAMPLE_BYTES, SNIFFED_BYTES, WithoutCrlf, looks_binary, read_start,
};
use crate::worker::walk::{FirstLines, for_each_file, newest_first, walker};
use crate::worker::{Failure, Outcome, Reply, Request, patterns};

/// The most text that a result shows: about 25,000 tokens.
const MAX_SHOWN_BYTES: usize = 100_000;
const DEFAULT_LIMIT: usize = 250;
/// More lines than this cannot fit in a result.
const MAX_LIMIT: usize = 20_000;
const MAX_OFFSET: usize = 100_000;
const MAX_LINE_CHARS: usize = 500;
/// The longest line, or with `multiline` the largest file, that is searched.
const MAX_BUFFER_BYTES: usize = 64 << 20;
const VERSION_CONTROL_DIRS: [&str; 5] = [".git", ".hg", ".svn", ".jj", ".bzr"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum GrepMode {
    #[default]
    FilesWithMatches,
    Content,
    Count,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub(super) struct GrepInput {
    /// A regular expression, in ripgrep's syntax.
    pattern: String,
    /// The file or folder to search. Default: the current folder.
    path: Option<String>,
    /// Search only files that match, such as `*.{ts,tsx}`.
    glob: Option<String>,
    /// Search only files of this ripgrep type, such as `rust` or `py`.
    #[serde(rename = "type")]
    file_type: Option<String>,
    /// What to show. Default: files_with_matches.
    output_mode: Option<GrepMode>,
    /// Lines to show after each match, in content mode.
    #[serde(rename = "-A")]
    after: Option<usize>,
    /// Lines to show before each match, in content mode.
    #[serde(rename = "-B")]
    before: Option<usize>,
    /// Lines to show around each match, in content mode.
    #[serde(rename = "-C")]
    around: Option<usize>,
    /// The same as -C.
    context: Option<usize>,
    /// Show line numbers, in content mode. Default true.
    #[serde(rename = "-n")]
    line_numbers: Option<bool>,
    /// Ignore case.
    #[serde(rename = "-i")]
    ignore_case: Option<bool>,
    /// Show only the part of a line that matches, in content mode.
    #[serde(rename = "-o")]
    only_matching: Option<bool>,
    /// The most lines or files to show. Default 250; 0 for as many as fit.
    head_limit: Option<usize>,
    /// Lines or files to skip first.
    offset: Option<usize>,
    /// Let a match span lines, and `.` match a newline.
    multiline: Option<bool>,
}

impl Tool for GrepInput {
    const NAME: &str = "Grep";
    const DESCRIPTION: &str = "Searches the content of files with a regular expression, as ripgrep does. Obeys .gitignore.";
    const EFFECT: ToolEffect = ToolEffect::READS;
}

impl FileTool for GrepInput {
    fn path(&self) -> &str {
        self.path.as_deref().filter(|path| !path.is_empty()).unwrap_or(".")
    }

    fn run(self, path: &Path, request: Request) -> Reply {
        Ok(Outcome::new(grep(path, &self, request.walls.unwrap_or_default())?, None))
    }
}

fn grep(root: &Path, input: &GrepInput, walls: Walls) -> Result<ToolResult, Failure> {
    let mode = input.output_mode.unwrap_or_default();
    let offset = input.offset.unwrap_or(0);
    if offset > MAX_OFFSET {
        return Err(invalid("offset", format_args!("it may be at most {MAX_OFFSET}")));
    }
    let limit = match input.head_limit.unwrap_or(DEFAULT_LIMIT) {
        0 => MAX_LIMIT,
        limit => limit.min(MAX_LIMIT),
    };
    // One more than is shown, to know whether there is more.
    let wanted = offset + limit + 1;
    let matcher = matcher(input)?;
    let searcher = searcher(input, mode);
    let found = FirstLines::new(wanted);
    let (unsearched, guessed) = (AtomicUsize::new(0), AtomicUsize::new(0));

    for_each_file(&filtered_walker(root, input, walls)?, || {
        let matcher = matcher.clone();
        let mut searcher = searcher.build();
        let found = &found;
        let (unsearched, guessed) = (&unsearched, &guessed);
        let mut buffer = Vec::with_capacity(64 << 10);
        move |entry: &ignore::DirEntry| {
            if !entry.file_type().is_some_and(|kind| kind.is_file()) {
                return;
            }
            let path = entry.path();
            let mut hits =
                Hits { input, mode, matcher: &matcher, path, wanted, count: 0, lines: Vec::new() };
            let searched = open_exactly(path, OFlags::RDONLY | OFlags::NONBLOCK)
                .and_then(|file| search(&file, &mut buffer, &mut searcher, &mut hits));
            unsearched.fetch_add(usize::from(searched.is_err()), Ordering::Relaxed);
            if hits.count > 0 {
                guessed.fetch_add(usize::from(searched.unwrap_or(false)), Ordering::Relaxed);
                let age = (mode == GrepMode::FilesWithMatches).then(|| newest_first(entry));
                found.add((age, path.to_owned()), hits.into_lines());
            }
        }
    });

    let (lines, total_files) = found.finish();
    let mut result = render(lines, offset, limit, total_files, mode);
    match unsearched.into_inner() {
        0 => {}
        count => result.add_note(&format!(
            "{count} files were not searched: they cannot be read, or have a line over 64 MiB."
        )),
    }
    match guessed.into_inner() {
        count @ 1.. if mode == GrepMode::Content => result.add_note(&format!(
            "Of the files that match, {count} are not UTF-8. Their encoding is a guess, as in Read."
        )),
        _ => {}
    }
    Ok(result)
}

/// Searches a file's text as Read shows it, and returns whether its encoding is a guess.
fn search(
    file: &File,
    start: &mut Vec<u8>,
    searcher: &mut Searcher,
    hits: &mut Hits<'_>,
) -> io::Result<bool> {
    start.clear();
    read_start(file, start, SNIFFED_BYTES)?;
    if looks_binary(start) {
        return Ok(false);
    }
    if start.len() > SNIFFED_BYTES {
        read_start(file, start, SAMPLE_BYTES)?;
    }
    let (codec, matcher) = (Codec::detect(start), hits.matcher);
    let stream = || codec.decode_stream(start.as_slice().chain(file));
    match (start.len() <= SAMPLE_BYTES, looks_for_returns(&hits.input.pattern)) {
        (true, false) => searcher.search_slice(matcher, codec.text(start).as_bytes(), hits),
        (true, true) => searcher.search_slice(matcher, codec.decode(start).as_bytes(), hits),
        (false, false) => searcher.search_reader(matcher, WithoutCrlf::new(stream()), hits),
        (false, true) => searcher.search_reader(matcher, stream(), hits),
    }?;
    Ok(codec.is_guess())
}

/// Such a pattern is about line endings, and must see them.
fn looks_for_returns(pattern: &str) -> bool {
    let mut escapes = pattern.split(r"\\").flat_map(|part| part.split('\\').skip(1));
    pattern.contains('\r')
        || escapes.any(|escape| ["r", "x0d", "x0D"].iter().any(|name| escape.starts_with(name)))
}

pub(super) fn invalid(what: &str, cause: impl Display) -> Failure {
    Failure::Other(format!("Invalid {what}: {cause}. Correct it and call again."))
}

fn matcher(input: &GrepInput) -> Result<RegexMatcher, Failure> {
    let multiline = input.multiline == Some(true);
    let mut builder = RegexMatcherBuilder::new();
    builder
        .case_insensitive(input.ignore_case == Some(true))
        .multi_line(true)
        .dot_matches_new_line(multiline);
    if !multiline {
        builder.line_terminator(Some(b'\n'));
    }
    builder.build(&input.pattern).map_err(|error| match error.kind() {
        grep_regex::ErrorKind::NotAllowed(_) => {
            invalid("pattern", "to match a newline, set multiline")
        }
        _ => invalid("pattern", error),
    })
}

fn searcher(input: &GrepInput, mode: GrepMode) -> SearcherBuilder {
    let mut builder = SearcherBuilder::new();
    builder.binary_detection(BinaryDetection::quit(0)).multi_line(input.multiline == Some(true));
    builder
        .bom_sniffing(false)
        .heap_limit(Some(MAX_BUFFER_BYTES))
        .line_number(mode == GrepMode::Content && input.line_numbers != Some(false));
    if mode == GrepMode::Content {
        let context =
            |own: Option<usize>| own.or(input.context).or(input.around).unwrap_or(0).min(MAX_LIMIT);
        builder.before_context(context(input.before)).after_context(context(input.after));
    }
    builder
}

fn filtered_walker(root: &Path, input: &GrepInput, walls: Walls) -> Result<WalkBuilder, Failure> {
    let mut globs = OverrideBuilder::new(root);
    let root_text = path_to_text(root);
    for glob in &patterns::split(input.glob.as_deref().unwrap_or_default()) {
        let in_root = [".", &root_text]
            .iter()
            .find_map(|start| glob.strip_prefix(start).filter(|rest| rest.starts_with('/')));
        let glob = patterns::with_wildcards_for_bytes(in_root.unwrap_or(glob));
        globs.add(&glob).map_err(|error| invalid("glob", error))?;
    }
    // As a filter, since as ripgrep's overrides they would bring ignored files back.
    let globs = globs.build().map_err(|error| invalid("glob", error))?;
    let mut walker = walker(root, walls, move |entry, is_dir| {
        VERSION_CONTROL_DIRS.iter().any(|name| entry.file_name() == *name)
            || globs.matched(entry.path(), is_dir).is_ignore()
    })?;
    walker.add_custom_ignore_filename(".rgignore");
    if let Some(name) = &input.file_type {
        let types = TypesBuilder::new().add_defaults().select(name).build();
        walker.types(types.map_err(|error| invalid("type", error))?);
    }
    Ok(walker)
}

fn render(
    mut lines: Vec<String>,
    offset: usize,
    limit: usize,
    total_files: usize,
    mode: GrepMode,
) -> ToolResult {
    // Each group of context starts with a separator, which the first does not need.
    let skipped = offset + usize::from(lines.get(offset).is_some_and(|line| line == "--"));
    lines.drain(..skipped.min(lines.len()));
    let mut bytes = 0;
    let fits = |line: &&String| {
        bytes += line.len() + 1;
        bytes <= MAX_SHOWN_BYTES
    };
    let shown =
        lines.iter().take(limit - (skipped - offset).min(limit - 1)).take_while(fits).count();
    let truncated = shown < lines.len();
    lines.truncate(shown);

    let text = match (shown, total_files) {
        (0, 0) => "No matches found.".into(),
        (0, _) => {
            format!("There are matches in {total_files} files, but none after offset {offset}.")
        }
        _ => lines.join("\n"),
    };
    let key = if mode == GrepMode::FilesWithMatches { "files" } else { "lines" };
    let data = json!({ key: lines, "total_files": total_files, "truncated": truncated });
    let mut result = ToolResult::success(text, data);
    if truncated {
        let next = skipped + shown;
        result.add_note(&format!("There is more, in {total_files} files in all. Narrow the search, or go on with offset {next}."));
    }
    result
}

/// The matches of one file.
struct Hits<'a> {
    input: &'a GrepInput,
    mode: GrepMode,
    matcher: &'a RegexMatcher,
    path: &'a Path,
    wanted: usize,
    count: usize,
    lines: Vec<String>,
}

impl Hits<'_> {
    fn into_lines(self) -> Vec<String> {
        match self.mode {
            GrepMode::FilesWithMatches => vec![path_to_text(self.path)],
            GrepMode::Count => vec![format!("{}:{}", path_to_text(self.path), self.count)],
            GrepMode::Content => self.lines,
        }
    }

    /// Adds lines in ripgrep's format, and returns whether more are wanted.
    fn push(&mut self, separator: char, first_number: Option<u64>, bytes: &[u8]) -> bool {
        let room = self.wanted.saturating_sub(self.lines.len());
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').take(room).enumerate() {
            let mut text = format!("{}{separator}", path_to_text(self.path));
            if let Some(first) = first_number {
                text.push_str(&format!("{}{separator}", first + index as u64));
            }
            let start = String::from_utf8_lossy(&line[..line.len().min(4 * MAX_LINE_CHARS + 4)]);
            push_cut(&mut text, start.trim_end_matches(['\r', '\n']), MAX_LINE_CHARS);
            self.lines.push(text);
        }
        self.lines.len() < self.wanted
    }
}

impl Sink for Hits<'_> {
    type Error = io::Error;

    fn begin(&mut self, searcher: &Searcher) -> io::Result<bool> {
        if searcher.before_context() + searcher.after_context() > 0 {
            self.context_break(searcher)?;
        }
        Ok(true)
    }

    fn matched(&mut self, _: &Searcher, hit: &SinkMatch<'_>) -> io::Result<bool> {
        self.count += 1;
        let (bytes, number) = (hit.bytes(), hit.line_number());
        match self.mode {
            GrepMode::FilesWithMatches => Ok(false),
            GrepMode::Count => Ok(true),
            GrepMode::Content if self.input.only_matching == Some(true) => {
                let matcher = self.matcher;
                let (mut number, mut counted) = (number, 0);
                matcher.find_iter(bytes, |part| {
                    let newlines =
                        bytes[counted..part.start()].iter().filter(|&&byte| byte == b'\n').count();
                    number = number.map(|number| number + newlines as u64);
                    counted = part.start();
                    self.push(':', number, &bytes[part])
                })?;
                Ok(self.lines.len() < self.wanted)
            }
            GrepMode::Content => Ok(self.push(':', number, bytes)),
        }
    }

    fn context(&mut self, _: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        // A file must get as far as its first match to count as one.
        Ok(self.push('-', context.line_number(), context.bytes()) || self.count == 0)
    }

    fn context_break(&mut self, _: &Searcher) -> io::Result<bool> {
        self.lines.push("--".into());
        Ok(true)
    }
}
