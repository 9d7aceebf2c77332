//! The pattern of a `Read(...)` or `Edit(...)` rule: gitignore syntax, below an anchor.

mod gitignore;
mod spared;

use std::borrow::Cow;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use serde::{Deserialize, Serialize};

pub(crate) use self::gitignore::exact_line;
use self::spared::Spared;
use super::{RuleError, Wildcard};

/// One bit for each segment, and one for the end, must fit in `States`.
const MAX_SEGMENTS: usize = 63;
/// The set of segments that could come next.
type States = u64;

/// The folders that patterns start from.
pub(crate) struct Anchors<'a> {
    /// For `p` and `./p`.
    pub workdir: &'a Path,
    /// For `/p`; it depends on the file that the rule is in.
    pub slash: &'a Path,
    /// For `~/p`.
    pub home: &'a Path,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Glob(glob::Pattern);

impl Glob {
    fn plain_parts(&self) -> Vec<&str> {
        let (mut parts, mut rest) = (Vec::new(), self.0.as_str());
        while let Some(at) = rest.find(['*', '?', '[']) {
            parts.push(&rest[..at]);
            rest = match rest[at..].strip_prefix('[') {
                // The first character of a class is a member, even if it is `]`.
                Some(class) => {
                    let mut members = class.strip_prefix('!').unwrap_or(class).chars();
                    members.next();
                    members.as_str().split_once(']').map_or("", |(_, after)| after)
                }
                None => &rest[at + 1..],
            };
        }
        parts.push(rest);
        parts
    }
}

impl TryFrom<String> for Glob {
    type Error = glob::PatternError;

    fn try_from(pattern: String) -> Result<Self, Self::Error> {
        glob::Pattern::new(&pattern).map(Self)
    }
}

impl From<Glob> for String {
    fn from(glob: Glob) -> Self {
        glob.0.as_str().into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Segment {
    AnyDepth,
    Name(String),
    /// A glob with only stars, as nearly all are.
    Stars(Wildcard),
    Glob(Glob),
}

impl Segment {
    fn matches(&self, name: &str) -> bool {
        match self {
            Self::AnyDepth => true,
            Self::Name(exact) => exact == name,
            Self::Stars(wildcard) => wildcard.matches(name),
            Self::Glob(glob) => glob.0.matches(name),
        }
    }

    /// The plain texts between its wildcards. A name that matches starts with the first.
    fn plain_parts(&self) -> Vec<&str> {
        match self {
            Self::AnyDepth => Vec::new(),
            Self::Name(name) => vec![name],
            Self::Stars(wildcard) => wildcard.parts().collect(),
            Self::Glob(glob) => glob.plain_parts(),
        }
    }
}

/// Matches a path, and with a folder all that is inside it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct PathPattern {
    /// The anchor, with the plain names that follow it.
    base: PathBuf,
    segments: Vec<Segment>,
    /// It ended in `/` or `/**`, so it names a folder.
    dir_only: bool,
    is_relative: bool,
    /// The `!` patterns that came after it.
    exemptions: Vec<PathPattern>,
    /// Narrower paths that are readable although they lie inside a match.
    reopened: Vec<PathBuf>,
    spared: Spared,
}

impl PathPattern {
    /// A restriction reaches further than an allow rule: `src/**` and `./name` match at any depth.
    pub fn parse(pattern: &str, anchors: &Anchors<'_>, restricts: bool) -> Result<Self, RuleError> {
        let (anchor, rest, is_relative) = match pattern.as_bytes() {
            [b'/', b'/', ..] => (Path::new("/"), &pattern[2..], false),
            [b'~'] | [b'~', b'/', ..] => (anchors.home, &pattern[1..], false),
            [b'/', ..] => (anchors.slash, pattern, false),
            _ => (anchors.workdir, pattern, true),
        };
        let mut names: Vec<&str> =
            rest.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        let mut dir_only = rest.ends_with('/');
        while names.pop_if(|name| *name == "**").is_some() {
            dir_only = true;
        }
        let is_bare_name = is_relative && names.len() == 1 && names[0] != "..";
        if is_bare_name && (restricts || !rest.contains('/')) {
            names.insert(0, "**");
        }
        let mut parsed = Self::from_names(anchor, &names)?;
        parsed.dir_only = dir_only && !names.is_empty();
        parsed.is_relative = is_relative;
        Ok(parsed)
    }

    /// A path of the `sandbox.filesystem` settings, in which `/p` is absolute and `p` is anchored.
    pub fn parse_sandbox_path(path: &str, anchors: &Anchors<'_>) -> Result<Self, RuleError> {
        let anchored = match path.as_bytes() {
            [] => return Err(RuleError::Empty),
            [b'~'] | [b'~', b'/', ..] => path.to_owned(),
            _ => format!("/{path}"),
        };
        Ok(Self { dir_only: false, ..Self::parse(&anchored, anchors, true)? })
    }

    fn from_names(anchor: &Path, names: &[&str]) -> Result<Self, RuleError> {
        let (mut base, mut segments) = (anchor.to_owned(), Vec::new());
        for &name in names {
            match parse_segment(name)? {
                _ if name == ".." && segments.is_empty() => drop(base.pop()),
                _ if name == ".." => return Err(RuleError::Path("`..` cannot follow a wildcard")),
                Segment::Name(name) if segments.is_empty() => base.push(name),
                Segment::AnyDepth if segments.last() == Some(&Segment::AnyDepth) => {}
                segment => segments.push(segment),
            }
        }
        if segments.len() > MAX_SEGMENTS {
            return Err(RuleError::Path("it has more than 63 parts after its first wildcard"));
        }
        Ok(Self {
            base,
            segments,
            dir_only: false,
            is_relative: false,
            exemptions: Vec::new(),
            reopened: Vec::new(),
            spared: Spared::default(),
        })
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    /// The one path that it names, if it has no wildcard.
    pub fn as_literal(&self) -> Option<&Path> {
        self.segments.is_empty().then_some(&self.base)
    }

    /// Its parts below `dir`, as a gitignore file spells them. `None` if it can match outside `dir`.
    pub fn parts_below(&self, dir: &Path) -> Option<Vec<String>> {
        let names = self.base.strip_prefix(dir).ok()?.iter().map(|name| name.as_bytes().to_vec());
        let parts = names.chain(self.segments.iter().map(Segment::in_gitignore));
        Some(parts.map(|part| String::from_utf8_lossy(&part).into()).collect())
    }

    pub fn is_relative(&self) -> bool {
        self.is_relative
    }

    pub fn is_at_any_depth_of(&self, dir: &Path) -> bool {
        self.base == dir && self.segments.first() == Some(&Segment::AnyDepth)
    }

    /// The same pattern from a folder above its own, whose exceptions stay where they are.
    pub fn with_wider_base(&self, base: &Path) -> Self {
        Self { base: base.into(), ..self.clone() }
    }

    /// Texts that every matching path holds, from its start to its end.
    pub fn needed_texts(&self) -> Vec<Vec<u8>> {
        let mut texts: Vec<Vec<u8>> =
            self.base.iter().skip(1).map(|name| [b"/", name.as_bytes()].concat()).collect();
        for segment in &self.segments {
            for (index, part) in segment.plain_parts().into_iter().enumerate() {
                // U+FFFD also matches the bytes of a name that is not UTF-8.
                let part = part.split(char::REPLACEMENT_CHARACTER).next().unwrap_or_default();
                let start = if index == 0 { "/" } else { "" };
                texts.extend((!part.is_empty()).then(|| [start, part].concat().into_bytes()));
            }
        }
        texts
    }

    /// The same pattern below another folder, with the exceptions that it has below its own.
    pub fn with_base(&self, base: PathBuf) -> Self {
        let moved = |path: &Path| {
            Some(base.join(path.strip_prefix(&self.base).ok()?).components().collect::<PathBuf>())
        };
        let exemptions = self.exemptions.iter().map(|exemption| Self {
            base: moved(&exemption.base).unwrap_or_else(|| exemption.base.clone()),
            ..exemption.clone()
        });
        Self {
            exemptions: exemptions.collect(),
            reopened: self.reopened.iter().filter_map(|path| moved(path)).collect(),
            segments: self.segments.clone(),
            base,
            ..*self
        }
    }

    /// Whether `exemption` could take anything from this. It does not if they end in different names.
    pub fn may_overlap(&self, exemption: &Self) -> bool {
        match (self.segments.last(), exemption.segments.last()) {
            _ if exemption.dir_only => true,
            (Some(Segment::Name(name)), _) => exemption.may_end_at(name),
            (_, Some(Segment::Name(name))) => self.may_end_at(name),
            _ => true,
        }
    }

    pub fn exempt(&mut self, exemption: Self) {
        self.exemptions.push(exemption);
    }

    /// Takes `path`, which lies below the base, and all that is inside it out of the match.
    pub fn reopen(&mut self, path: &Path) {
        self.reopened.push(path.into());
    }

    /// `path` must be absolute and normal.
    pub fn matches(&self, path: &Path, is_dir: bool) -> bool {
        // As in gitignore, an exemption cannot reach into a folder that is itself matched.
        let is_exempt = |end: usize| {
            self.exemptions.iter().any(|exemption| {
                exemption
                    .any_match(path, is_dir, |at| at == end || (exemption.dir_only && at < end))
            })
        };
        self.any_match(path, is_dir, |end| !is_exempt(end) && !self.spares(path, is_dir, end))
            && !self.reopened.iter().any(|open| path.starts_with(open))
    }

    /// Whether this matches `path`, and nothing inside it is reopened.
    pub fn matches_whole(&self, path: &Path, is_dir: bool) -> bool {
        self.matches(path, is_dir) && !self.reopens_inside(path)
    }

    /// Whether this matches all that `other` does. It may miss that it does, but never claims it wrongly.
    pub fn covers(&self, other: &Self) -> bool {
        self.exemptions.is_empty()
            && self.matches(&other.base, other.dir_only || !other.segments.is_empty())
    }

    /// Whether something inside `dir` that is not yet matched along with `dir` could match.
    pub fn may_match_inside(&self, dir: &Path) -> bool {
        (self.states_inside(dir).is_none_or(|states| states != 0) && !self.spares_all_inside(dir))
            || self.reopens_inside(dir)
    }

    /// Whether this matches the same names inside both folders.
    pub fn is_alike_inside(&self, one: &Path, other: &Path) -> bool {
        self.states_inside(one).is_some_and(|states| Some(states) == self.states_inside(other))
            && self.matches(one, true) == self.matches(other, true)
            && self.exemptions.iter().all(|exemption| exemption.is_alike_inside(one, other))
            && self.spares_all_inside(one) == self.spares_all_inside(other)
            && !self.reopens_inside(one)
            && !self.reopens_inside(other)
    }

    /// Whether what this matches inside `dir` depends on `dir` having just that name.
    pub fn leads_through(&self, dir: &Path) -> bool {
        let here = self.states_inside(dir);
        let beside = self.states_inside(&dir.with_file_name("\u{1}"));
        here.is_none_or(|here| here & !beside.unwrap_or(0) != 0)
    }

    /// A quick look at an entry's name, for a walk that has found no match in the folder above it.
    pub fn may_end_at(&self, name: &str) -> bool {
        let is_base = || self.base.file_name().is_none_or(|base| base.to_string_lossy() == name);
        self.segments.last().map_or_else(is_base, |last| last.matches(name))
            || !self.reopened.is_empty()
    }

    /// Whether something inside `dir` is readable although `dir` is matched.
    fn reopens_inside(&self, dir: &Path) -> bool {
        self.reopened.iter().any(|open| open.starts_with(dir))
    }

    /// The segments that could match a child of `dir`, or `None` if the base lies below `dir`.
    fn states_inside(&self, dir: &Path) -> Option<States> {
        match self.names_below_base(dir) {
            Some(names) => Some(
                names.fold(self.close(1), |states, (name, _)| self.step(states, &name))
                    & !self.end(),
            ),
            None if self.base.starts_with(dir) => None,
            None => Some(0),
        }
    }

    /// Whether `accept` takes the byte length of any ancestor of `path`, or `path`, that matches.
    fn any_match(&self, path: &Path, is_dir: bool, accept: impl Fn(usize) -> bool) -> bool {
        // Most paths have no name that the last segment could match, and that is quick to see.
        let may_end = |last: &Segment| {
            path.to_str().is_none_or(|path| path.rsplit('/').any(|name| last.matches(name)))
        };
        let Some(names) =
            self.names_below_base(path).filter(|_| self.segments.last().is_none_or(may_end))
        else {
            return false;
        };
        let length = path.as_os_str().len();
        let is_match = |states: States, end: usize| {
            states & self.end() != 0 && (!self.dir_only || is_dir || end < length) && accept(end)
        };
        let mut states = self.close(1);
        if is_match(states, self.base.as_os_str().len()) {
            return true;
        }
        for (name, end) in names {
            states = self.step(states, &name);
            if states == 0 || is_match(states, end) {
                return states != 0;
            }
        }
        false
    }

    /// Each name after the base, with the offset in `path` at which it ends.
    fn names_below_base<'a>(
        &self,
        path: &'a Path,
    ) -> Option<impl Iterator<Item = (Cow<'a, str>, usize)> + use<'a>> {
        let base = self.base.as_os_str().as_bytes();
        let base = base.strip_suffix(b"/").unwrap_or(base);
        let rest = path.as_os_str().as_bytes().strip_prefix(base);
        let rest = rest.filter(|rest| matches!(rest.first(), None | Some(b'/')))?;
        let mut end = base.len();
        Some(rest.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(move |name| {
            end += 1 + name.len();
            (String::from_utf8_lossy(name), end)
        }))
    }

    fn end(&self) -> States {
        1 << self.segments.len()
    }

    fn step(&self, states: States, name: &str) -> States {
        let mut next = 0;
        for (index, segment) in
            self.segments.iter().enumerate().filter(|(index, _)| states >> index & 1 == 1)
        {
            next |= States::from(segment.matches(name))
                << (index + usize::from(*segment != Segment::AnyDepth));
        }
        self.close(next)
    }

    /// `**` may stand for no folder at all.
    fn close(&self, states: States) -> States {
        let segments = self.segments.iter().enumerate();
        let skippable = segments.filter(|(_, segment)| matches!(segment, Segment::AnyDepth));
        skippable.fold(states, |states, (index, _)| states | (states >> index & 1) << (index + 1))
    }
}

/// Translates gitignore's spelling to the `glob` crate's.
fn parse_segment(name: &str) -> Result<Segment, RuleError> {
    if name == "**" {
        return Ok(Segment::AnyDepth);
    }
    let mut glob = String::new();
    let mut literal = String::new();
    let mut wildcards = 0;
    let mut characters = name.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '*' | '?' | '[' => {
                wildcards += 1;
                glob.push(character);
                while character == '*' && characters.next_if_eq(&'*').is_some() {}
                if character == '[' {
                    glob.extend(characters.next_if(|next| matches!(next, '^' | '!')).map(|_| '!'));
                    glob.extend(characters.next());
                    glob.extend(std::iter::from_fn(|| characters.next_if(|next| *next != ']')));
                    glob.push(characters.next().ok_or(RuleError::Path(
                        "a `[` is not closed; write a plain one as `\\[`",
                    ))?);
                }
            }
            _ => {
                let plain = if character == '\\' { characters.next() } else { Some(character) };
                let plain = plain.ok_or(RuleError::Path("it ends in a backslash"))?;
                literal.push(plain);
                glob.push_str(&glob::Pattern::escape(plain.encode_utf8(&mut [0; 4])));
            }
        }
    }
    match wildcards {
        0 if matches!(literal.as_str(), "." | "..") && literal != name => {
            Err(RuleError::Path("`.` and `..` cannot be escaped"))
        }
        0 => Ok(Segment::Name(literal)),
        _ if !name.contains(['?', '[', '\\']) => Ok(Segment::Stars(Wildcard::new(name))),
        _ => glob
            .try_into()
            .map(Segment::Glob)
            .map_err(|_| RuleError::Path("it has an invalid `[...]` range")),
    }
}

/// `pattern`, and the forms of it that look the same: `é` is one character or two, and a name that
/// was made on a Mac often has the second. A restriction holds for all of them.
pub(crate) fn unicode_forms(pattern: &str) -> Vec<Cow<'_, str>> {
    let mut forms = vec![Cow::Borrowed(pattern)];
    if !pattern.is_ascii() {
        let composed = ComposingNormalizerBorrowed::new_nfc().normalize(pattern);
        let decomposed = DecomposingNormalizerBorrowed::new_nfd().normalize(pattern);
        forms.extend([composed, decomposed].into_iter().filter(|form| form != pattern));
    }
    forms
}

/// `path` as a pattern that matches nothing else.
pub(crate) fn escape(path: &Path) -> String {
    let escaped =
        |character| "*?[]\\".contains(character).then_some('\\').into_iter().chain([character]);
    path.to_string_lossy().chars().flat_map(escaped).collect()
}
