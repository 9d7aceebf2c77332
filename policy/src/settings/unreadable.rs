//! The read denies that `allowRead` can reopen: `denyRead` and its kin, and the credential stores.

use std::path::Path;

use super::layer::{Layer, Scope};
use crate::locations::Locations;
use crate::problem::{Problem, ProblemKind};
use crate::rule::{PathPattern, PathRules, Rule};
use crate::stores;

/// The rules of all `layers`, which come highest first, with what has been reopened in them.
pub(super) fn rules(layers: &mut [Layer], locations: &Locations) -> Vec<Rule<PathPattern>> {
    let is_locked = layers.iter().any(|layer| {
        let restrictions = &layer.restrictions;
        let denies_reads =
            !restrictions.unreadable.is_empty() || !restrictions.deny.reads.is_empty();
        layer.locks_sandbox() || (layer.is_operators() && denies_reads)
    });
    let scopes: Vec<Scope> = layers.iter().map(|layer| layer.origin.scope).collect();
    // Both are positions in `layers`.
    let may_reopen = |opener: usize, closer: usize| match (scopes[opener], scopes[closer]) {
        (_, Scope::Given) => opener <= closer,
        (Scope::Project, Scope::Managed) => false,
        (Scope::Project, Scope::User) => !is_locked,
        _ => true,
    };

    let (mut rules, mut closers) = (Vec::new(), Vec::new());
    for (position, layer) in layers.iter_mut().enumerate() {
        rules.append(&mut layer.restrictions.unreadable);
        closers.resize(rules.len(), position);
    }
    let closed = PathRules::from(rules.clone());
    let hides_stores = layers.iter().find_map(|layer| layer.hides_credential_stores);
    let mut stores =
        if hides_stores == Some(false) { Vec::new() } else { stores::rules(locations) };

    for (opener, layer) in layers.iter_mut().enumerate() {
        let readable =
            layer.widenings.grants.iter().filter(|grant| grant.is_explicit && !grant.writable);
        for path in readable.map(|grant| grant.path.as_path()) {
            let mut holding = None;
            let around = path.parent().map(|parent| closed.positions_matching(parent, true));
            for position in around.into_iter().flatten() {
                if may_reopen(opener, closers[position]) {
                    rules[position].pattern.reopen(path);
                } else {
                    holding = Some(&closed[position].label);
                }
            }
            if layer.is_project() {
                let store = stores.iter().find(|store| path.starts_with(store.pattern.base()));
                holding = holding.or(store.map(|store| &store.label));
            }
            if let Some(label) = holding {
                let message = format!(
                    "ignored allowRead entry {}: these settings cannot reopen {:?} ({})",
                    path.display(),
                    label.text,
                    label.source
                );
                let file = &layer.origin.name;
                layer.problems.push(Problem::new(ProblemKind::Ignored, file, None, message));
            }
            if !layer.is_project() {
                reopen_stores(&mut stores, path);
            }
        }
    }
    rules.extend(stores);
    rules
}

/// A store opens to its own path or one inside it, and not to a grant of the folder above.
fn reopen_stores(stores: &mut Vec<Rule<PathPattern>>, path: &Path) {
    stores.retain(|store| store.pattern.base() != path);
    for store in stores.iter_mut().filter(|store| path.starts_with(store.pattern.base())) {
        store.pattern.reopen(path);
    }
}
