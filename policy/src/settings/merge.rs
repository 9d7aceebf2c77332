//! Combines settings files: restrictions add up, widenings need trust, and the highest scalar wins.

use std::path::PathBuf;

use super::layer::{Layer, Widenings};
use super::trust::{self, source_of};
use super::{call_only, masks, unreadable};
use crate::files::{RealPaths, real_path};
use crate::locations::Locations;
use crate::mode::Mode;
use crate::network::{NetworkRules, web_fetch_domains};
use crate::policy::{Openings, PathGrant, Policy, Switches};
use crate::problem::{Problem, ProblemKind};
use crate::rule::{PathPattern, PathRules, Rule, Rules};
use crate::walls::Walls;

/// `layers` come highest first. `settings_files` are all that were looked for.
pub(super) fn merge(
    mut layers: Vec<Layer>,
    locations: &Locations,
    trust_project: bool,
    mut settings_files: Vec<PathBuf>,
) -> Policy {
    let programs = layers.iter().flat_map(|layer| &layer.programs_of_host);
    settings_files.extend(programs.flat_map(|program| program.scripts(locations)));
    trust::apply(&mut layers, &locations.workdir, trust_project);
    call_only::apply(&mut layers, &locations.workdir);
    let unreadable = unreadable::rules(&mut layers, locations);
    let credentials = masks::merge(&mut layers);
    let mut policy = Policy {
        credentials,
        locations: locations.clone(),
        walls: Walls::default(),
        unseen_stores: PathRules::default(),
        allow: Rules::default(),
        switches: switches(&layers),
        network: network_rules(&layers),
        openings: Openings::default(),
        grants: Vec::new(),
        hooks: Vec::new(),
        env: Default::default(),
        withheld_env: Vec::new(),
        problems: Vec::from_iter(idle_exclusion(&layers)),
    };
    policy.walls.guard.roots.push(locations.workdir.clone());
    policy.problems.extend(policy.network.idle_parts());

    for Layer { restrictions, widenings, problems, hook_problems, origin, .. } in layers {
        policy.walls.deny.append(restrictions.deny);
        policy.walls.ask.append(restrictions.ask);
        policy.walls.is_strict |= restrictions.strict_rules;
        policy.withheld_env.extend(restrictions.withheld_env);
        policy.problems.extend(problems.into_iter().chain(hook_problems));
        widen(&mut policy, widenings, &origin.name);
    }
    policy.walls.deny.reads.list_mut().extend(unreadable);
    for rules in [&mut policy.walls.deny, &mut policy.walls.ask] {
        add_link_targets(rules.reads.list_mut());
        add_link_targets(rules.writes.list_mut());
    }
    block_grants_of_allow_rules(&mut policy);
    guard_what_is_in_use(&mut policy, settings_files);
    policy
}

fn network_rules(layers: &[Layer]) -> NetworkRules {
    let strict = source_of(layers, |layer| layer.managed_only.domains)
        .or_else(|| source_of(layers, |layer| layer.restrictions.only_listed_domains));
    let mut rules = NetworkRules { strict, ..Default::default() };
    for Layer { restrictions, widenings, .. } in layers {
        rules.allow.extend_from_slice(&widenings.domains);
        rules.ask.extend(web_fetch_domains(&restrictions.ask));
        rules.deny.extend(web_fetch_domains(&restrictions.deny));
        rules.deny.extend_from_slice(&restrictions.denied_domains);
        let asked = if rules.strict.is_some() { &mut rules.deny } else { &mut rules.ask };
        asked.extend_from_slice(&restrictions.asked_domains);
        rules.allow_requests.extend_from_slice(&widenings.requests);
        rules.deny_requests.extend_from_slice(&restrictions.denied_requests);
        let asked =
            if rules.strict.is_some() { &mut rules.deny_requests } else { &mut rules.ask_requests };
        asked.extend_from_slice(&restrictions.asked_requests);
    }
    rules
}

fn switches(layers: &[Layer]) -> Switches {
    // From the lowest up, so that an untrusted file can be kept from undoing a stricter mode below it.
    let default_mode = layers.iter().rev().fold(None, |below: Option<Mode>, layer| {
        let may_replace = |mode: &Mode| {
            !layer.only_tightens || mode.strictness() >= below.unwrap_or_default().strictness()
        };
        layer.default_mode.filter(may_replace).or(below)
    });
    let bash_setting = layers.iter().find(|layer| layer.auto_allows_bash.is_some());
    let excluded = layers.iter().flat_map(|layer| &layer.restrictions.excluded_paths);
    Switches {
        default_mode,
        bypass_disabled: source_of(layers, |layer| layer.restrictions.disables_bypass),
        auto_disabled: source_of(layers, |layer| layer.restrictions.disables_auto),
        prompts_disabled: source_of(layers, |layer| layer.restrictions.never_prompts),
        reads_outside_blocked: source_of(layers, |layer| layer.restrictions.blocks_reads_outside),
        tool_reads_outside_blocked: source_of(layers, |layer| {
            layer.restrictions.blocks_tool_reads_outside
        }),
        writes_outside_blocked: source_of(layers, |layer| layer.restrictions.blocks_writes_outside),
        only_managed_read_paths: source_of(layers, |layer| layer.managed_only.read_paths),
        excluded_paths: excluded.flat_map(|path| [path.clone(), real_path(path)]).collect(),
        bash_asks: bash_setting
            .filter(|layer| layer.auto_allows_bash == Some(false))
            .map(|layer| layer.origin.name.clone()),
    }
}

/// The warning about a `workingDirectoriesExclude` that no setting gives a meaning to.
fn idle_exclusion(layers: &[Layer]) -> Option<Problem> {
    let file = source_of(layers, |layer| !layer.restrictions.excluded_paths.is_empty())?;
    let is_used = layers.iter().map(|layer| &layer.restrictions).any(|it| {
        it.blocks_reads_outside || it.blocks_tool_reads_outside || it.blocks_writes_outside
    });
    let message = "workingDirectoriesExclude does nothing without blockReadsOutsideWorkingDirectories or blockWritesOutsideWorkingDirectories";
    (!is_used).then(|| Problem::new(ProblemKind::Misleading, &file, None, message))
}

/// No allow rule lifts `blockReadsOutsideWorkingDirectories`, and a cell can read all that it sees.
fn block_grants_of_allow_rules(policy: &mut Policy) {
    let Some(source) = &policy.switches.reads_outside_blocked else { return };
    let (kept, blocked): (Vec<_>, Vec<_>) = std::mem::take(&mut policy.grants)
        .into_iter()
        .partition(|grant| grant.is_explicit || policy.is_in_working_dirs(&grant.path));
    policy.grants = kept;
    if let Some(first) = blocked.first() {
        let message = format!(
            "under blockReadsOutsideWorkingDirectories no allow rule shows commands a path outside, such as {}; sandbox.filesystem.allowRead and allowWrite do",
            first.path.display()
        );
        policy.problems.push(Problem::new(ProblemKind::Ignored, source, None, message));
    }
}

fn widen(policy: &mut Policy, widenings: Widenings, source: &str) {
    for dir in widenings.additional_dirs {
        // A command could have made such a link, to have the next cell show where it leads.
        let is_inside = |path: &PathBuf| policy.is_in_working_dirs(path);
        if is_inside(&dir) && !is_inside(&real_path(&dir)) {
            let message = format!(
                "ignored additional directory {}: it is a link out of a working directory; name its target",
                dir.display()
            );
            policy.problems.push(Problem::new(ProblemKind::Ignored, source, None, message));
            continue;
        }
        policy.walls.guard.roots.push(real_path(&dir));
        policy.grants.push(PathGrant { path: dir, writable: true, is_explicit: true });
    }
    policy.grants.extend(widenings.grants);
    policy.allow.append(widenings.allow);
    policy.walls.guard.lifted.extend(widenings.unguard);
    policy.openings.append(widenings.openings);
    policy.hooks.extend(widenings.hooks);
    for (name, value) in widenings.env {
        policy.env.entry(name).or_insert(value);
    }
}

/// A restriction on a path that leads through a link also holds where the link leads.
fn add_link_targets(rules: &mut Vec<Rule<PathPattern>>) {
    let mut real_paths = RealPaths::default();
    let through_links = rules.iter().filter_map(|Rule { pattern, label }| {
        let real = Some(real_paths.of(pattern.base())).filter(|real| real != pattern.base())?;
        Some(Rule { pattern: pattern.with_base(real), label: label.clone() })
    });
    let through_links: Vec<_> = through_links.collect();
    rules.extend(through_links);
}

fn guard_what_is_in_use(policy: &mut Policy, settings_files: Vec<PathBuf>) {
    let scripts: Vec<PathBuf> =
        policy.hooks.iter().flat_map(|hook| hook.program.scripts(&policy.locations)).collect();
    let user_hooks = policy.locations.user_dir.join("hooks");
    for script in &scripts {
        // Hooks run in the cell, so it must see them, and the user's may import their neighbours.
        let path = if script.starts_with(&user_hooks) { &user_hooks } else { script };
        policy.grants.push(PathGrant { path: path.clone(), writable: false, is_explicit: false });
    }
    // What a guarded link leads to is guarded too.
    let links = policy.walls.guard.paths().into_iter().filter(|path| path.is_symlink());
    let in_use = &mut policy.walls.guard.in_use;
    let targets = links.map(|link| real_path(&link));
    in_use.extend(targets.filter(|target| !policy.locations.workdir.starts_with(target)));
    let files = settings_files.into_iter().chain(scripts);
    in_use.extend(files.flat_map(|path| [real_path(&path), path]));
    in_use.dedup();
}
