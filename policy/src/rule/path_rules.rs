//! A list of path rules, indexed so that a question about one path tries only a few of them.

use std::collections::HashMap;
use std::ops::Deref;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

use aho_corasick::AhoCorasick;
use serde::{Deserialize, Serialize};

use super::{PathPattern, Rule};

type PathRule = Rule<PathPattern>;

/// Rules in the order of their files. The indexes only choose which ones to try, and each is built
/// when it is first needed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct PathRules {
    rules: Vec<PathRule>,
    #[serde(skip)]
    by_text: OnceLock<TextIndex>,
    /// Positions in `rules`, sorted by base.
    #[serde(skip)]
    by_base: OnceLock<Vec<usize>>,
}

/// Files each rule under one text that any path must hold to match it, such as `.pem` for `*.pem`.
#[derive(Clone, Debug)]
struct TextIndex {
    texts: Option<AhoCorasick>,
    /// For each of `texts`, the positions of its rules.
    filed: Vec<Vec<usize>>,
    /// The rules that need no text, such as `//**`.
    unfiled: Vec<usize>,
}

impl TextIndex {
    fn new(rules: &[PathRule]) -> Self {
        let needed: Vec<_> = rules.iter().map(|rule| rule.pattern.needed_texts()).collect();
        let mut uses: HashMap<&[u8], usize> = HashMap::new();
        for text in needed.iter().flatten() {
            *uses.entry(text).or_default() += 1;
        }
        let mut filed: HashMap<&[u8], Vec<usize>> = HashMap::new();
        let mut unfiled = Vec::new();
        for (position, texts) in needed.iter().enumerate() {
            // The text that fewest rules share; of those the last, since every path has the first.
            match texts.iter().rev().min_by_key(|text| uses[text.as_slice()]) {
                Some(text) => filed.entry(text).or_default().push(position),
                None => unfiled.push(position),
            }
        }
        let (texts, filed): (Vec<_>, Vec<_>) = filed.into_iter().unzip();
        match AhoCorasick::new(texts) {
            Ok(texts) => Self { texts: Some(texts), filed, unfiled },
            Err(_) => Self { texts: None, filed: Vec::new(), unfiled: (0..rules.len()).collect() },
        }
    }

    /// The position of every rule that matches `path`, among others, in any order and with repeats.
    fn candidates<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = usize> {
        let bytes = path.as_os_str().as_bytes();
        let found = self.texts.iter().flat_map(move |texts| texts.find_overlapping_iter(bytes));
        found.flat_map(|text| &self.filed[text.pattern().as_usize()]).chain(&self.unfiled).copied()
    }
}

impl PathRules {
    /// The list, to change it.
    pub fn list_mut(&mut self) -> &mut Vec<PathRule> {
        self.by_text.take();
        self.by_base.take();
        &mut self.rules
    }

    /// The first rule that matches `path`.
    pub fn first_match(&self, path: &Path, is_dir: bool) -> Option<&PathRule> {
        self.first_for(path, |pattern| pattern.matches(path, is_dir))
    }

    /// The first rule that passes `test`, which only a pattern that matches `path` may pass.
    pub fn first_for(&self, path: &Path, test: impl Fn(&PathPattern) -> bool) -> Option<&PathRule> {
        self.first_of(self.candidates(path), test)
    }

    /// The positions of the rules that match `path`, in order.
    pub fn positions_matching(&self, path: &Path, is_dir: bool) -> Vec<usize> {
        let mut positions: Vec<usize> = self.candidates(path).collect();
        positions.sort_unstable();
        positions.dedup();
        positions.retain(|&position| self.rules[position].pattern.matches(path, is_dir));
        positions
    }

    /// Whether a rule could match something inside `dir`.
    pub fn may_match_inside(&self, dir: &Path) -> bool {
        self.in_line_with(dir).any(|position| self.rules[position].pattern.may_match_inside(dir))
    }

    /// The first rule whose matches inside `dir` depend on `dir` having just that name.
    pub fn first_leading_through(&self, dir: &Path) -> Option<&PathRule> {
        self.first_of(self.in_line_with(dir), |pattern| pattern.leads_through(dir))
    }

    fn first_of(
        &self,
        positions: impl Iterator<Item = usize>,
        test: impl Fn(&PathPattern) -> bool,
    ) -> Option<&PathRule> {
        let first = positions.fold(self.rules.len(), |first, position| {
            if position < first && test(&self.rules[position].pattern) { position } else { first }
        });
        self.rules.get(first)
    }

    fn candidates<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = usize> {
        let index = (!self.rules.is_empty())
            .then(|| self.by_text.get_or_init(|| TextIndex::new(&self.rules)));
        index.into_iter().flat_map(|index| index.candidates(path))
    }

    /// The positions of the rules whose base is above `dir`, is `dir`, or is below it.
    fn in_line_with<'a>(&'a self, dir: &'a Path) -> impl Iterator<Item = usize> {
        let base = |position: &usize| self.rules[*position].pattern.base();
        let sorted = self.by_base.get_or_init(|| {
            let mut positions: Vec<usize> = (0..self.rules.len()).collect();
            positions.sort_by_key(base);
            positions
        });
        // Paths sort name by name, so all that is below a folder comes straight after it.
        let from =
            move |start: &Path| sorted[sorted.partition_point(|at| base(at) < start)..].iter();
        let above = dir
            .ancestors()
            .skip(1)
            .flat_map(move |folder| from(folder).take_while(move |at| base(at) == folder));
        let below = from(dir).take_while(move |at| base(at).starts_with(dir));
        below.chain(above).copied()
    }
}

impl Deref for PathRules {
    type Target = [PathRule];

    fn deref(&self) -> &[PathRule] {
        &self.rules
    }
}

impl From<Vec<PathRule>> for PathRules {
    fn from(rules: Vec<PathRule>) -> Self {
        Self { rules, ..Self::default() }
    }
}

impl From<PathRules> for Vec<PathRule> {
    fn from(rules: PathRules) -> Self {
        rules.rules
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::path::PathBuf;

    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::rule::{self, Anchors, Label, Matcher, Rules};

    fn anchors() -> Anchors<'static> {
        Anchors { workdir: Path::new("/a/w"), slash: Path::new("/a"), home: Path::new("/ab") }
    }

    fn matchers(patterns: &[String]) -> impl Iterator<Item = (Matcher, Label)> {
        patterns.iter().enumerate().flat_map(|(line, pattern)| {
            let text = format!("Read({pattern})");
            let matchers = rule::parse(&text, true, &anchors()).unwrap_or_default();
            let label = Label::new(text, "", Some(line));
            matchers.into_iter().map(move |matcher| (matcher, label.clone()))
        })
    }

    fn indexed(patterns: &[String]) -> PathRules {
        let mut rules = Rules::default();
        matchers(patterns).for_each(|(matcher, label)| rules.add(matcher, &label));
        rules.reads
    }

    /// With no index, and with every exemption given to every earlier relative rule.
    fn plain(patterns: &[String]) -> Vec<PathRule> {
        let mut rules: Vec<PathRule> = Vec::new();
        for (matcher, label) in matchers(patterns) {
            match matcher {
                Matcher::Path(_, pattern) => rules.push(Rule { pattern, label }),
                Matcher::Exemption(_, exemption) => rules
                    .iter_mut()
                    .filter(|rule| rule.pattern.is_relative())
                    .for_each(|rule| rule.pattern.exempt(exemption.clone())),
                _ => {}
            }
        }
        rules
    }

    fn patterns() -> impl Strategy<Value = String> {
        let segment = select(vec![
            "a", "ab", "w", "a.b", "b.key", "é", "**", "*", "*.key", "a*", "*b*", "a*b", "?",
            "a?b", "[ab]", "[!a]*", "[]a].b", "a[.]b", "\\*", "*\u{fffd}", "a\u{fffd}", "..",
        ]);
        let start = select(vec!["", "", "./", "/", "//", "~/", "!"]);
        (start, prop::collection::vec(segment, 1..4), select(vec!["", "", "/", "/**"]))
            .prop_map(|(start, segments, end)| format!("{start}{}{end}", segments.join("/")))
    }

    fn paths() -> impl Strategy<Value = PathBuf> {
        let names: Vec<&[u8]> = vec![
            b"a",
            b"ab",
            b"w",
            b"a.b",
            b"b.key",
            "é".as_bytes(),
            b"*",
            b"].b",
            b"a\xff",
            b"a-",
        ];
        let start = select(vec!["/", "/a", "/a/w", "/a/w", "/ab"]);
        (start, prop::collection::vec(select(names), 0..4)).prop_map(|(start, names)| {
            names
                .iter()
                .fold(start.into(), |path: PathBuf, name| path.join(OsStr::from_bytes(name)))
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn the_index_agrees_with_trying_every_rule(
            patterns in prop::collection::vec(patterns(), 0..10),
            paths in prop::collection::vec((paths(), any::<bool>()), 12),
        ) {
            let (indexed, plain) = (indexed(&patterns), plain(&patterns));
            let line = |rule: &PathRule| rule.label.line;
            for (path, is_dir) in &paths {
                let matching: Vec<usize> =
                    (0..plain.len()).filter(|&at| plain[at].pattern.matches(path, *is_dir)).collect();
                prop_assert_eq!(&indexed.positions_matching(path, *is_dir), &matching, "{:?}", path);
                prop_assert_eq!(
                    indexed.first_match(path, *is_dir).map(line),
                    matching.first().map(|&at| line(&plain[at]))
                );
                prop_assert_eq!(
                    indexed.may_match_inside(path),
                    plain.iter().any(|rule| rule.pattern.may_match_inside(path))
                );
                prop_assert_eq!(
                    indexed.first_leading_through(path).map(line),
                    plain.iter().find(|rule| rule.pattern.leads_through(path)).map(line)
                );
            }
        }
    }

    #[test]
    fn a_path_is_tried_against_few_of_many_rules() {
        let shapes = ["*.x#y", "name#y", "dir#y/**", "src/**/*#y*.rs", "/w/src/#y/*", "[a-z]#y?"];
        let patterns: Vec<String> =
            (0..6000).map(|n| shapes[n % shapes.len()].replace('#', &n.to_string())).collect();
        let rules = indexed(&patterns);
        assert_eq!(rules.candidates(Path::new("/a/w/src/12/345.rs")).count(), 0);
        assert_eq!(rules.candidates(Path::new("/a/w/src/a.x6y")).collect::<Vec<_>>(), [6]);
    }

    #[test]
    fn a_rule_that_is_added_later_counts() {
        let (mut rules, path) = (indexed(&["a.b".into()]), Path::new("/ab/key"));
        assert!(
            rules.first_match(path, false).is_none() && !rules.may_match_inside("/ab".as_ref())
        );
        rules.list_mut().extend(plain(&["~/key".into()]));
        assert!(rules.first_match(path, false).is_some() && rules.may_match_inside("/ab".as_ref()));
    }
}
