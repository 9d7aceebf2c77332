//! `toolcell.callOnly`: which rules the settings may free processes from.

use std::collections::HashMap;
use std::path::Path;

use super::layer::{Layer, Scope};
use super::trust::source_of;
use crate::generated::names_only_generated;
use crate::problem::{Problem, ProblemKind};
use crate::rule::{Binds, Label, Rule};

/// The entry that stands for every rule on what tools generate.
pub(crate) const GENERATED: &str = "generated";

/// Whether the entries of one layer count for the rules of another. Each is a scope and a position.
fn may_loosen((opener, opener_at): (Scope, usize), (closer, closer_at): (Scope, usize)) -> bool {
    match closer {
        Scope::Managed => opener == Scope::Managed,
        Scope::Given => opener_at <= closer_at,
        Scope::User => opener != Scope::Project,
        Scope::Project => true,
    }
}

/// Marks the rules of `layers`, which come highest first, and notes each entry that does nothing.
pub(super) fn apply(layers: &mut [Layer], workdir: &Path) {
    let strict = source_of(layers, |layer| layer.restrictions.strict_rules);
    for at in 0..layers.len() {
        let entries = std::mem::take(&mut layers[at].widenings.call_only);
        let Some(first) = entries.first() else { continue };
        let problems = match &strict {
            Some(by) => vec![ignored(first, format!("toolcell.callOnly: {by} sets strictRules"))],
            None => loosen(layers, at, &entries, workdir),
        };
        layers[at].problems.extend(problems);
    }
}

fn ignored(entry: &Label, what: String) -> Problem {
    Problem::new(ProblemKind::Ignored, &entry.source, entry.line, format!("ignored {what}"))
}

fn loosen(layers: &mut [Layer], at: usize, entries: &[Label], workdir: &Path) -> Vec<Problem> {
    let opener = (layers[at].origin.scope, at);
    let no_match = "no deny or ask rule is written just so";
    // For each entry, why it has not done all that it says.
    let mut failures: HashMap<&str, Option<String>> =
        entries.iter().map(|entry| (entry.text.as_str(), Some(no_match.into()))).collect();
    let has_generated = failures.remove(GENERATED).is_some();
    for (closer_at, layer) in layers.iter_mut().enumerate() {
        let may_loosen = may_loosen(opener, (layer.origin.scope, closer_at));
        for rules in [&mut layer.restrictions.deny, &mut layer.restrictions.ask] {
            if has_generated && may_loosen {
                let paths = rules.reads.list_mut().iter_mut().chain(rules.writes.list_mut());
                for Rule { pattern, label } in paths {
                    if label.binds != Binds::Always && names_only_generated(pattern, workdir) {
                        label.binds = Binds::CallsOnly;
                    }
                }
            }
            for label in rules.labels_mut().filter(|label| label.binds != Binds::Always) {
                let Some(failure) = failures.get_mut(label.text.as_str()) else { continue };
                if may_loosen || label.binds == Binds::CallsOnly {
                    label.binds = Binds::CallsOnly;
                    failure.take_if(|why| why == no_match);
                } else {
                    *failure =
                        Some(format!("these settings cannot loosen a rule of {}", label.source));
                }
            }
        }
    }
    let failed = entries.iter().filter_map(|entry| {
        let why = failures.remove(entry.text.as_str())??;
        let text = &entry.text[..entry.text.floor_char_boundary(200)];
        Some(ignored(entry, format!("callOnly entry {text:?}: {why}")))
    });
    failed.collect()
}
