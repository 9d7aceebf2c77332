//! A cell's policy together with its file view: all that a decision needs, with nothing running.

use std::borrow::Cow;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolcell_policy::{
    Access, Binding, Decision, Exemption, Given, Locations, Mode, PathGrant, Policy, Question,
    Sources, Verdict, Walls,
};

use crate::audit::AuditLog;
use crate::cell::ceiling::Bounds;
use crate::cell::environment::Environment;
use crate::cell::options::{ALL_SOURCES, Caches, CellOptions, NEED_NAMESPACES, Writes};
use crate::error::Error;
use crate::git::repository::Repository;
use crate::judge::{CoverRules, USER_EXCLUDES};
use crate::leftovers::{user_dir_beyond, user_dirs};
use crate::project_tools::steps_of_tools_in;
use crate::tools;
use crate::tools::dialects;
use crate::view::isolation::link_home;
use crate::view::layout::{Layout, host_home, is_system, real_workdir};
use crate::view::locate::Locator;
use crate::view::repository;
use crate::view::toolchains::Finder;

/// The rules that a cell with the same options would have.
pub struct Rulebook {
    pub(crate) policy: Policy,
    /// What binds the cell's processes.
    pub(crate) walls: Walls,
    pub(crate) layout: Layout,
    pub(crate) first_mode: Mode,
    /// The variables that the toolchains need.
    pub(crate) toolchain_env: Environment,
    /// For [`crate::leftovers::Staging::beside`].
    pub(crate) user_dir: Option<PathBuf>,
}

/// Where settings are looked for, for a working directory that is free of links.
pub fn locations(workdir: &Path) -> Locations {
    let mut locations =
        Locations::new(workdir.into(), host_home().unwrap_or_else(|| "/nonexistent".into()));
    if let Some(dir) =
        std::env::var_os("CLAUDE_CONFIG_DIR").and_then(|dir| std::fs::canonicalize(dir).ok())
    {
        locations.user_dir = dir;
    }
    locations
}

/// The settings, with toolcell's own files hidden.
fn load_policy(options: &CellOptions, workdir: &Path) -> Result<Policy, Error> {
    let CellOptions { strict_rules, call_only, .. } = options;
    let own = (*strict_rules || !call_only.is_empty())
        .then(|| json!({"toolcell": {"strictRules": strict_rules, "callOnly": call_only}}));
    let inline = own.into_iter().chain(options.settings.clone());
    let inline = inline.map(|settings| Given::Inline("cell/open".into(), settings));
    let sources = Sources {
        given: options.more_settings.iter().cloned().chain(inline).collect(),
        files: options.setting_sources.clone().unwrap_or_else(|| ALL_SOURCES.into()),
        trust_project: options.trust_project,
    };
    let mut policy = Policy::load(&locations(workdir), &sources)?;
    let audit_log = options.audit_log.as_deref().map(AuditLog::path);
    for path in options.hidden_paths.iter().map(AsRef::as_ref).chain(audit_log) {
        policy.hide(path)?;
    }
    Ok(policy)
}

/// Adds the toolchains and caches that are wanted and allowed. Returns the variables that they need.
fn add_toolchains(
    options: &CellOptions,
    layout: &mut Layout,
    walls: &Walls,
    bounds: Option<&Bounds<'_>>,
) -> Result<Environment, Error> {
    const WITHHELD: &str =
        "the toolchains and package caches outside its roots (see --share-toolchains)";
    let has_withheld = std::cell::Cell::new(false);
    let may_show = |path: &Path| {
        let is_shared = bounds.is_none_or(|bounds| bounds.shares(path));
        has_withheld.update(|earlier| earlier || !is_shared);
        is_shared
    };
    let mut finder = Finder::new(layout, walls, &may_show);
    let env = if options.toolchains == Some(false) {
        Environment::new()
    } else {
        finder.add_toolchains()
    };
    finder.blank_private_files();
    if has_withheld.get() && options.toolchains == Some(true) {
        return Err(Error::AboveCeiling(WITHHELD.into()));
    }
    if options.caches != Caches::None {
        finder.add_caches();
    }
    if has_withheld.get() {
        layout.warnings.push(format!("the server's operator withholds {WITHHELD}"));
    }
    Ok(env)
}

impl Rulebook {
    /// Reads the settings.
    pub fn load(options: &CellOptions) -> Result<Self, Error> {
        Self::load_with(options, |_| Ok(()))
    }

    /// Fails on settings that no cell could be opened with, wherever it is.
    pub fn check_settings(given: &[Given]) -> Result<(), Error> {
        let sources = Sources { given: given.to_vec(), files: Vec::new(), trust_project: false };
        Policy::load(&locations(Path::new("/")), &sources)?;
        Ok(())
    }

    /// `settle` says where the cell's own folders are, once its grants are known.
    pub(crate) fn load_with(
        options: &CellOptions,
        settle: impl FnOnce(&mut Layout) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let workdir = real_workdir(&options.workdir)?;
        let ceiling = options.ceiling.as_ref();
        let bounds = ceiling.map(|ceiling| ceiling.bounds_for(options, &workdir)).transpose()?;
        let limits = ceiling.map_or(Ok(options.limits), |ceiling| ceiling.limit(options.limits))?;
        let limits = limits.resolve()?;
        let mut policy = load_policy(options, &workdir)?;
        if let Some(bounds) = &bounds {
            bounds.check_policy(&mut policy)?;
        }
        let first_mode = options.mode.unwrap_or(policy.default_mode());

        let repositories: Vec<Repository> =
            policy.working_dirs().iter().map(|dir| Repository::at(dir)).collect();
        policy.guard(repositories.iter().flat_map(|repository| repository.guarded.iter().cloned()));
        policy.guard_hook_dirs(
            repositories.iter().flat_map(|repository| repository.hook_dirs.iter().cloned()),
        );
        let mut histories: Vec<PathGrant> =
            repositories.iter().filter_map(Repository::history_grant).collect();
        let enclosing = repositories[0].above.as_deref();
        if let Some(root) = enclosing.filter(|_| options.with_repository) {
            histories.push(repository::show(root, options, &mut policy)?);
        }
        let grants = [policy.grants(), &histories].concat();
        let mut layout = Layout::new(&options.workdir, workdir, &grants, limits, first_mode);
        match enclosing {
            Some(root) if options.with_repository => layout.insist_on_repository(root),
            Some(root) => layout.note_if_cut_off(root),
            None => {}
        }
        layout.warnings.extend(repositories.iter().filter_map(Repository::warning_about_config));
        if policy.restricts_processes() {
            let broken = policy.rules_that_break(&steps_of_tools_in(&layout.workdir));
            layout.warnings.extend(broken.iter().map(ToString::to_string));
        }
        policy.set_aside_unseen_stores(|store| {
            let overlaps = |seen: &Path| store.starts_with(seen) || seen.starts_with(store);
            is_system(store) || layout.spec.grants.iter().any(|grant| overlaps(&grant.path))
        });

        // A grant of /tmp must not open other cells' private folders.
        for dir in user_dirs().filter(|dir| layout.spec.grant_of(dir).is_some()) {
            policy.hide(&dir)?;
        }
        layout.open_up(policy.openings());
        layout.spec.brokers_writes = options.writes != Some(Writes::Direct);
        settle(&mut layout)?;

        let walls = policy.walls_for_processes();
        let first_toolchain = layout.spec.grants.len();
        let toolchain_env = add_toolchains(options, &mut layout, &walls, bounds.as_ref())?;
        link_home(&mut layout.spec);

        layout.spec.gates_exec = walls.first_command_rule().is_some();
        layout.spec.rules = serde_json::to_vec(&walls).map_err(std::io::Error::from)?;
        layout.spec.covers = CoverRules::encode(&walls, &layout.spec);
        if layout.spec.covers.is_some() {
            // Unless there is one already. git must open it, to be told of hidden files there.
            layout.spec.files.push((layout.spec.home.join(USER_EXCLUDES), Vec::new()));
        }
        if let Some(bounds) = &bounds {
            bounds.check_plan(&layout.spec, first_toolchain)?;
        }
        let user_dir = user_dir_beyond(&layout.spec);
        let rulebook = Self { policy, walls, layout, first_mode, toolchain_env, user_dir };
        rulebook.check_mode(first_mode)?;
        if options.mode_is_auto {
            rulebook.check_auto_mode()?;
        }
        Ok(rulebook)
    }

    /// What was skipped or looks wrong.
    pub fn warnings(&self) -> Vec<String> {
        self.policy
            .warnings()
            .iter()
            .map(ToString::to_string)
            .chain(self.layout.warnings.iter().cloned())
            .collect()
    }

    /// Whether the settings name a mode.
    pub fn has_default_mode(&self) -> bool {
        self.policy.has_default_mode()
    }

    /// Decides a call as a newly opened cell would, hooks apart.
    pub fn explain(&self, tool: &str, input: &Value) -> Decision {
        let translated =
            dialects::translate(tool, input, |path| self.layout.workdir.join(path).is_dir());
        let (tool, input) = dialects::translated_or(&translated, tool, input);
        self.ask(None, self.first_mode, &self.layout.workdir, (tool, input), Policy::decide)
    }

    /// What the rule behind a decision means for processes. `None` if no deny rule, ask rule or guard made it.
    pub fn binding_of(&self, decision: &Decision) -> Option<Binding> {
        let mut binding = self.policy.binding_of(decision)?;
        if let Binding::Processes(exemptions) = &mut binding
            && !self.layout.spec.brokers_writes
        {
            exemptions.retain(|it| {
                matches!(
                    it,
                    Exemption::Templates
                        | Exemption::Packages
                        | Exemption::GitSteps
                        | Exemption::Tidying
                )
            });
        }
        Some(binding)
    }

    /// The names of what the kernel does not hold for commands, although the settings ask for it.
    pub(crate) fn unenforced(&self) -> Vec<&'static str> {
        let (walls, spec) = (&self.walls, &self.layout.spec);
        let has = |verdict, access| walls.first_path_rule(verdict, access).is_some();
        let has_edit_rules = has(Verdict::Deny, Access::Write)
            || has(Verdict::Ask, Access::Write)
            || has(Verdict::Deny, Access::Read);
        let gaps = [
            ("edit_rules", !spec.brokers_writes && has_edit_rules),
            ("guarded_paths", !spec.brokers_writes),
            ("write_reports", !spec.brokers_writes),
            ("command_rules", !spec.gates_exec && walls.first_command_rule().is_some()),
            ("read_ask_rules", has(Verdict::Ask, Access::Read)),
        ];
        let shared = NEED_NAMESPACES.map(|name| (name, spec.shared.is_some()));
        shared
            .into_iter()
            .chain(gaps)
            .filter(|(_, is_open)| *is_open)
            .map(|(name, _)| name)
            .collect()
    }

    /// Says which rule needs the seccomp listener that the host does not offer, and the way out.
    pub(crate) fn without_listener(&self, cause: toolcell_sandbox::SetupError) -> Error {
        let walls = &self.walls;
        let (rule, way_out) = if self.layout.spec.brokers_writes {
            (
                walls.first_path_rule(Verdict::Deny, Access::Write).unwrap_or("guarded paths"),
                "writes \"direct\" (--writes direct)",
            )
        } else {
            (
                walls.first_command_rule().unwrap_or_default(),
                "accept_unenforced [\"command_rules\"] (--accept-unenforced command_rules)",
            )
        };
        Error::NoListener { rule: rule.into(), way_out, cause }
    }

    pub(crate) fn check_mode(&self, mode: Mode) -> Result<(), Error> {
        self.policy
            .forbids(mode)
            .map_or(Ok(()), |source| Err(Error::ModeForbidden { mode, by: source.into() }))
    }

    pub(crate) fn check_auto_mode(&self) -> Result<(), Error> {
        let source = self.policy.forbids_auto_mode();
        source.map_or(Ok(()), |source| Err(Error::AutoModeForbidden { by: source.into() }))
    }

    /// Puts a call to the policy, with links resolved as the cell at `cell_root` sees them.
    pub(crate) fn ask<'a, T>(
        &'a self,
        cell_root: Option<BorrowedFd<'_>>,
        mode: Mode,
        cwd: &Path,
        (tool, input): (&str, &Value),
        question: impl FnOnce(&'a Policy, &Question<'_>) -> T,
    ) -> T {
        let input =
            tools::with_real_search_path(tool, input).map_or(Cow::Borrowed(input), Cow::Owned);
        let files = &Locator { layout: &self.layout, cell_root };
        question(&self.policy, &Question { tool, input: &input, mode, cwd, files })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_credential_stores_need_covers_only_in_a_cell_that_sees_them() {
        let workdir = tempfile::tempdir().unwrap();
        let has_covers = |settings: Value| {
            let options = CellOptions {
                settings: Some(settings),
                setting_sources: Some(Vec::new()),
                ..CellOptions::new(workdir.path())
            };
            Rulebook::load(&options).unwrap().layout.spec.covers.is_some()
        };
        // A home in a system folder is seen by every cell, and one that is missing by none.
        let Some(home) = host_home().filter(|home| home.is_dir() && home.parent().is_some()) else {
            return assert!(!has_covers(json!({})));
        };
        assert_eq!(has_covers(json!({})), is_system(&home));
        assert!(has_covers(json!({"permissions": {"allow": ["Read(~/**)"]}})));
    }
}
