//! Has git pass over hidden files that it does not track, which it could not read.

use std::collections::BTreeMap;
use std::path::Path;

use crate::rule::exact_line;
use crate::walls::Walls;

/// git tries each path against each line. So that this is not quadratic, a rule with more matches than
/// this is written in place of them.
const MAX_LISTED_FOR_A_RULE: usize = 50;

impl Walls {
    /// The lines of a gitignore file for the work tree `root` that match the `hidden` paths inside it.
    pub fn git_excludes<'a>(&self, root: &Path, hidden: impl Iterator<Item = &'a Path>) -> Vec<u8> {
        let mut by_rule = BTreeMap::<Option<usize>, Vec<&Path>>::new();
        for path in hidden {
            let rules = self.deny.reads.positions_matching(path, true);
            by_rule.entry(rules.first().copied()).or_default().push(path);
        }
        let (mut patterns, mut exact) = (Vec::new(), Vec::new());
        for (rule, paths) in by_rule {
            match rule.map(|position| &self.deny.reads[position].pattern) {
                Some(pattern)
                    if paths.len() > MAX_LISTED_FOR_A_RULE && pattern.fits_gitignore() =>
                {
                    patterns.extend(pattern.in_gitignore(root));
                }
                _ => exact.extend(
                    paths.iter().flat_map(|path| path.strip_prefix(root)).flat_map(exact_line),
                ),
            }
        }
        // The last line that matches counts, and no rule's `!` may bring back another's file.
        [patterns, exact].concat()
    }
}
