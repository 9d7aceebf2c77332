//! Combines settings files: restrictions add up, widenings need trust, and the highest scalar wins.

use std::path::PathBuf;

use super::Locations;
use super::layer::{Layer, Scope, Widenings};
use super::openings::Openings;
use crate::files::{Access, RealPaths, real_path};
use crate::mode::Mode;
use crate::network::{NetworkRules, web_fetch_domains};
use crate::policy::{PathGrant, Policy, Switches};
use crate::problem::{Problem, ProblemKind};
use crate::rule::{PathPattern, PathRules, Rule, Rules};
use crate::walls::Walls;

/// `layers` come highest first. `settings_files` are all that were looked for.
pub(super) fn merge(
    mut layers: Vec<Layer>,
    locations: &Locations,
    trust_project: bool,
    settings_files: Vec<PathBuf>,
) -> Policy {
    let is_trusted = |layer: &Layer| trust_project || layer.origin.scope != Scope::Project;
    layers.iter_mut().filter(|layer| !is_trusted(layer)).for_each(distrust);
    apply_managed_switches(&mut layers);
    let mut policy = Policy {
        locations: locations.clone(),
        walls: Walls::default(),
        allow: Rules::default(),
        switches: switches(&layers, is_trusted),
        network: network_rules(&layers),
        openings: Openings::default(),
        grants: Vec::new(),
        hooks: Vec::new(),
        env: Default::default(),
        withheld_env: Vec::new(),
        problems: Vec::new(),
    };
    policy.walls.guard.roots.push(locations.workdir.clone());

    let mut unreadable = Vec::new();
    let mut readable = Vec::new();
    for Layer { restrictions, widenings, problems, hook_problems, origin, .. } in layers {
        policy.walls.deny.append(restrictions.deny);
        policy.walls.ask.append(restrictions.ask);
        policy.withheld_env.extend(restrictions.withheld_env);
        policy.problems.extend(problems.into_iter().chain(hook_problems));
        readable.extend(
            widenings.grants.iter().filter(|grant| !grant.writable).map(|grant| grant.path.clone()),
        );
        // What an operator has denied, no settings of a lower rank reopen.
        let reopened_by = if origin.scope == Scope::Given { readable.len() } else { usize::MAX };
        unreadable.extend(restrictions.unreadable.into_iter().map(|rule| (rule, reopened_by)));
        widen(&mut policy, widenings, &origin.name);
    }
    let (rules, reopened_by): (Vec<_>, Vec<usize>) = unreadable.into_iter().unzip();
    let closed = PathRules::from(rules);
    let mut rules = closed.to_vec();
    for (rank, path) in readable.iter().enumerate() {
        let around = path.parent().map(|parent| closed.positions_matching(parent, true));
        for position in around.into_iter().flatten().filter(|&at| rank < reopened_by[at]) {
            rules[position].pattern.reopen(path);
        }
    }
    policy.walls.deny.reads.list_mut().extend(rules);
    for rules in [&mut policy.walls.deny, &mut policy.walls.ask] {
        add_link_targets(rules.reads.list_mut());
        add_link_targets(rules.writes.list_mut());
    }
    guard_what_is_in_use(&mut policy, settings_files);
    policy
}

fn ignore(layer: &mut Layer, what: &[(&str, bool)], why: &str) {
    let names: Vec<&str> =
        what.iter().filter(|(_, present)| *present).map(|(name, _)| *name).collect();
    if !names.is_empty() {
        let message = format!("ignored {}: {why}", names.join(", "));
        layer.problems.push(Problem::new(ProblemKind::Ignored, &layer.origin.name, None, message));
    }
}

/// Leaves a layer only what tightens.
fn distrust(layer: &mut Layer) {
    let Widenings {
        allow,
        additional_dirs,
        grants,
        unguard,
        domains,
        openings,
        hooks,
        disables_hooks,
        env,
    } = std::mem::take(&mut layer.widenings);
    let had_hooks = !hooks.is_empty() || !layer.hook_problems.is_empty();
    layer.hook_problems.clear();
    let ignored = [
        ("permissions.allow", !allow.is_empty()),
        ("additionalDirectories", !additional_dirs.is_empty()),
        ("defaultMode", layer.default_mode.take_if(|mode| *mode == Mode::AcceptEdits).is_some()),
        ("sandbox.filesystem.allowRead", grants.iter().any(|grant| !grant.writable)),
        ("sandbox.filesystem.allowWrite", grants.iter().any(|grant| grant.writable)),
        ("autoAllowBashIfSandboxed", layer.auto_allows_bash.take_if(|allows| *allows).is_some()),
        ("toolcell.unguard", !unguard.is_empty()),
        ("sandbox.network.allowedDomains", !domains.is_empty()),
        ("the grants of ports, sockets, devices and variables", openings != Openings::default()),
        ("hooks", had_hooks),
        ("disableAllHooks", disables_hooks),
        ("env", !env.is_empty()),
    ];
    ignore(
        layer,
        &ignored,
        "the project is not trusted, so its files can only tighten (see trust_project, --trust-project)",
    );
}

fn apply_managed_switches(layers: &mut [Layer]) {
    let managed = || layers.iter().filter(|layer| layer.origin.scope == Scope::Managed);
    let only_rules = managed().any(|layer| layer.managed_only.rules);
    let only_read_paths = managed().any(|layer| layer.managed_only.read_paths);
    let no_managed_hooks = managed().any(|layer| layer.widenings.disables_hooks);
    let only_hooks = managed().any(|layer| layer.managed_only.hooks);
    let no_other_hooks = layers.iter().any(|layer| layer.widenings.disables_hooks);

    for layer in layers {
        let is_managed = layer.origin.scope == Scope::Managed;
        let widenings = &mut layer.widenings;
        let drops_hooks = if is_managed { no_managed_hooks } else { only_hooks || no_other_hooks };
        let had_hooks = drops_hooks && !std::mem::take(&mut widenings.hooks).is_empty();
        if drops_hooks {
            layer.hook_problems.clear();
        }
        if !is_managed {
            let ignored = [
                (
                    "permissions.allow",
                    only_rules && !std::mem::take(&mut widenings.allow).is_empty(),
                ),
                ("hooks", only_hooks && had_hooks),
                (
                    "sandbox.filesystem.allowRead",
                    widenings
                        .grants
                        .extract_if(.., |grant| only_read_paths && !grant.writable)
                        .count()
                        > 0,
                ),
            ];
            ignore(layer, &ignored, "the managed settings admit only their own");
        }
    }
}

fn network_rules(layers: &[Layer]) -> NetworkRules {
    let is_managed = |layer: &Layer| layer.origin.scope == Scope::Managed;
    let managed_only = layers.iter().find(|layer| is_managed(layer) && layer.managed_only.domains);
    let strict =
        managed_only.or(layers.iter().find(|layer| layer.restrictions.only_listed_domains));
    let mut rules = NetworkRules {
        strict: strict.map(|layer| layer.origin.name.clone()),
        ..Default::default()
    };
    for layer @ Layer { restrictions, widenings, .. } in layers {
        rules
            .deny
            .extend(web_fetch_domains(&restrictions.deny).chain(restrictions.domains.clone()));
        rules.ask.extend(web_fetch_domains(&restrictions.ask));
        if managed_only.is_none() || is_managed(layer) {
            rules
                .allow
                .extend(web_fetch_domains(&widenings.allow).chain(widenings.domains.clone()));
        }
    }
    rules
}

fn switches(layers: &[Layer], is_trusted: impl Fn(&Layer) -> bool) -> Switches {
    let source_of = |is_set: &dyn Fn(&Layer) -> bool| {
        layers.iter().find(|layer| is_set(layer)).map(|layer| layer.origin.name.clone())
    };
    // From the lowest up, so that an untrusted file can be kept from undoing a stricter mode below it.
    let default_mode = layers.iter().rev().fold(None, |below: Option<Mode>, layer| {
        let may_replace = |mode: &Mode| {
            is_trusted(layer) || mode.strictness() >= below.unwrap_or_default().strictness()
        };
        layer.default_mode.filter(may_replace).or(below)
    });
    let bash_setting = layers.iter().find(|layer| layer.auto_allows_bash.is_some());
    Switches {
        default_mode,
        bypass_disabled: source_of(&|layer| layer.restrictions.disables_bypass),
        reads_outside_blocked: source_of(&|layer| layer.restrictions.blocks_reads_outside),
        writes_outside_blocked: source_of(&|layer| layer.restrictions.blocks_writes_outside),
        bash_asks: bash_setting
            .filter(|layer| layer.auto_allows_bash == Some(false))
            .map(|layer| layer.origin.name.clone()),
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
    for access in [Access::Read, Access::Write] {
        let paths =
            widenings.allow.paths(access).iter().filter_map(|rule| rule.pattern.as_literal());
        policy.grants.extend(paths.map(|path| PathGrant {
            path: path.into(),
            writable: access == Access::Write,
            is_explicit: false,
        }));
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
        policy.hooks.iter().flat_map(|hook| hook.scripts(&policy.locations)).collect();
    let user_hooks = policy.locations.user_dir.join("hooks");
    for script in &scripts {
        // Hooks run in the cell, so it must see them, and the user's may import their neighbours.
        let path = if script.starts_with(&user_hooks) { &user_hooks } else { script };
        policy.grants.push(PathGrant { path: path.clone(), writable: false, is_explicit: false });
    }
    // What a guarded link leads to is guarded too.
    let links = policy.walls.guard.paths().into_iter().filter(|path| path.is_symlink());
    let in_use = &mut policy.walls.guard.in_use;
    in_use.extend(
        links
            .map(|link| real_path(&link))
            .filter(|target| !policy.locations.workdir.starts_with(target)),
    );
    in_use.extend(
        settings_files.into_iter().chain(scripts).flat_map(|path| [real_path(&path), path]),
    );
    in_use.dedup();
}
