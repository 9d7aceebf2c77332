//! The credential stores in the home folder, which `sandbox.credentials.preset` hides.

use std::path::Path;

use crate::files::Place;
use crate::locations::Locations;
use crate::obstacle::{BUILT_IN, STORES_SETTING, is_store};
use crate::policy::Policy;
use crate::rule::{Anchors, Label, PathPattern, Rule};
use crate::walls::Walls;

/// Each store, with what stays readable in it. `/` is the folder of the user's settings.
const STORES: [(&str, &[&str]); 11] = [
    ("~/.ssh/*", &["~/.ssh/known_hosts", "~/.ssh/allowed_signers", "~/.ssh/*.pub"]),
    ("~/.aws", &[]),
    ("~/.config/gcloud", &[]),
    ("~/.azure", &[]),
    ("~/.okta", &[]),
    ("~/.vault-token", &[]),
    ("~/.terraformrc", &[]),
    ("~/.terraform.d/credentials.tfrc.json", &[]),
    ("~/.gnupg", &[]),
    ("~/.claude/.credentials.json", &[]),
    ("/.credentials.json", &[]),
];

pub(crate) fn rules(
    Locations { workdir, home, user_dir, .. }: &Locations,
) -> Vec<Rule<PathPattern>> {
    let parse =
        |text| PathPattern::parse(text, &Anchors { workdir, slash: user_dir, home }, true).ok();
    let rule = |&(store, public): &(&'static str, &[&'static str])| {
        let mut pattern = parse(store)?;
        public.iter().filter_map(|text| parse(text)).for_each(|public| pattern.exempt(public));
        let text = format!("{STORES_SETTING}: {}", pattern.base().display());
        Some(Rule { pattern, label: Label::new(text, BUILT_IN, None) })
    };
    let mut rules: Vec<_> = STORES.iter().filter_map(rule).collect();
    rules.dedup_by(|one, other| one.pattern == other.pattern);
    rules
}

impl Policy {
    /// Takes the stores that a cell does not see out of its walls. They then cost it nothing, and do
    /// not bind its private home, which has the same paths. A file tool that leaves the cell still
    /// meets them. `is_seen` tells whether the cell sees any part of a path.
    pub fn set_aside_unseen_stores(&mut self, is_seen: impl Fn(&Path) -> bool) {
        let is_unseen =
            |rule: &mut Rule<PathPattern>| is_store(&rule.label) && !is_seen(rule.pattern.base());
        let unseen = self.walls.deny.reads.list_mut().extract_if(.., is_unseen);
        self.unseen_stores.list_mut().extend(unseen);
    }

    /// What [`Walls::hides_from_search`] needs, for a search that starts in `place`.
    pub fn walls_for_search(&self, place: Place) -> Walls {
        let mut walls = self.walls.for_search();
        if place == Place::Outside {
            walls.deny.reads.list_mut().extend_from_slice(&self.unseen_stores);
        }
        walls
    }
}
