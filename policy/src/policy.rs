//! The merged settings of a cell.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::credentials::Credentials;
use crate::hook::Hook;
use crate::locations::Locations;
use crate::mode::Mode;
use crate::network::NetworkRules;
use crate::obstacle::{BUILT_IN, MASK_RULE, is_store};
use crate::problem::{Problem, ProblemKind};
use crate::rule::{Anchors, Label, PathPattern, PathRules, Rule, Rules, escape};
use crate::walls::Walls;

/// Everything that the settings say, read once. A command cannot loosen it by changing a file.
#[derive(Clone, Debug)]
pub struct Policy {
    pub(crate) locations: Locations,
    pub(crate) walls: Walls,
    /// The credential stores that the cell does not see, and so has no walls for.
    pub(crate) unseen_stores: PathRules,
    pub(crate) allow: Rules,
    pub(crate) switches: Switches,
    pub(crate) grants: Vec<PathGrant>,
    pub(crate) network: NetworkRules,
    pub(crate) credentials: Credentials,
    pub(crate) openings: Openings,
    pub(crate) hooks: Vec<Hook>,
    pub(crate) env: BTreeMap<String, String>,
    pub(crate) withheld_env: Vec<String>,
    pub(crate) problems: Vec<Problem>,
}

/// The settings that have one value. Each restriction holds the source that set it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Switches {
    pub default_mode: Option<Mode>,
    pub bypass_disabled: Option<String>,
    pub auto_disabled: Option<String>,
    pub prompts_disabled: Option<String>,
    pub reads_outside_blocked: Option<String>,
    pub tool_reads_outside_blocked: Option<String>,
    pub writes_outside_blocked: Option<String>,
    /// What the three above count as outside the working directories.
    pub excluded_paths: Vec<PathBuf>,
    pub bash_asks: Option<String>,
    pub only_managed_read_paths: Option<String>,
}

/// A part of the host that trusted settings add to the cell's view.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathGrant {
    /// As the settings name it; it may not exist, and may have links in it.
    pub path: PathBuf,
    /// Whether commands may change it.
    pub writable: bool,
    /// Whether it was asked for by name, so that its absence deserves a warning.
    pub is_explicit: bool,
}

impl Policy {
    /// What was skipped or looks wrong.
    pub fn warnings(&self) -> &[Problem] {
        &self.problems
    }

    /// The mode for a cell that names none.
    pub fn default_mode(&self) -> Mode {
        self.switches.default_mode.filter(|&mode| self.forbids(mode).is_none()).unwrap_or_default()
    }

    /// Whether the settings name a mode.
    pub fn has_default_mode(&self) -> bool {
        self.switches.default_mode.is_some()
    }

    /// The settings file that forbids `mode`, if one does.
    pub fn forbids(&self, mode: Mode) -> Option<&str> {
        self.switches.bypass_disabled.as_deref().filter(|_| mode == Mode::BypassPermissions)
    }

    /// The settings file that forbids asking for a mode by the name [`Mode::AUTO`], if one does.
    pub fn forbids_auto_mode(&self) -> Option<&str> {
        self.switches.auto_disabled.as_deref()
    }

    /// The managed settings file that lets nobody else show a path to a cell, if one does.
    pub fn forbids_read_paths(&self) -> Option<&str> {
        self.switches.only_managed_read_paths.as_deref()
    }

    /// Opens `root`, which holds the working directory, for reading. Each Read restriction that matches
    /// at any depth of that directory, such as `Read(.env)`, then matches at any depth of `root`.
    pub fn show_enclosing_folder(&mut self, root: &Path) {
        self.grants.push(PathGrant { path: root.into(), writable: false, is_explicit: true });
        for rules in [&mut self.walls.deny.reads, &mut self.walls.ask.reads] {
            let by_name = rules
                .iter()
                .filter(|rule| rule.pattern.is_at_any_depth_of(&self.locations.workdir));
            let extended = by_name.map(|Rule { pattern, label }| Rule {
                pattern: pattern.with_wider_base(root),
                label: label.clone(),
            });
            let extended: Vec<_> = extended.collect();
            rules.list_mut().extend(extended);
        }
    }

    /// Why the user must not be asked anything, as the end of a sentence, if the settings say so.
    pub fn forbids_questions(&self) -> Option<String> {
        let source = self.switches.prompts_disabled.as_ref()?;
        Some(format!(", and denyInsteadOfPrompting in {source} refuses instead of asking"))
    }

    /// Refuses the hosts that no rule allows, where the user would have been asked.
    pub fn allow_only_listed_hosts(&mut self, source: &str) {
        self.network.strict.get_or_insert_with(|| source.into());
    }

    /// Whether every call of a tool is denied, so that a model need not hear of it.
    pub fn denies_tool(&self, tool: &str) -> bool {
        self.walls.deny.for_call(tool, &serde_json::Value::Null).is_some()
    }

    /// Whether any rule or hook could look at more of a call than its tool and its path.
    pub fn looks_at_inputs(&self) -> bool {
        let all = [&self.allow, &self.walls.ask, &self.walls.deny];
        !self.hooks.is_empty() || all.iter().any(|rules| rules.has_parameter_rules())
    }

    /// The working directory, then the additional ones.
    pub fn working_dirs(&self) -> &[PathBuf] {
        &self.walls.guard.roots
    }

    /// What the cell should see besides the working directory.
    pub fn grants(&self) -> &[PathGrant] {
        &self.grants
    }

    /// The hosts that commands may connect to.
    pub fn network(&self) -> &NetworkRules {
        &self.network
    }

    /// The credentials to mask, and how TLS is ended.
    pub fn credentials(&self) -> &Credentials {
        &self.credentials
    }

    /// Lets processes read `text` in place of a masked file, whose real path is `real`. The error is
    /// another rule that denies the file.
    pub fn show_masked(&mut self, path: &Path, real: &Path, text: String) -> Result<(), String> {
        let denies = self.denies_besides_mask(path).chain(self.denies_besides_mask(real));
        if let Some(label) = denies.into_iter().find(|label| label.binds_processes()) {
            return Err(format!("{} ({})", label.text, label.source));
        }
        self.walls.masked.extend([path, real].map(|path| (path.into(), text.clone())));
        self.walls.masked.dedup();
        Ok(())
    }

    /// For a file that could not be masked: its rule becomes a plain deny.
    pub fn deny_unmasked(&mut self, path: &Path) {
        for position in self.walls.deny.reads.positions_matching(path, false) {
            let text = &mut self.walls.deny.reads.list_mut()[position].label.text;
            if let Some(rest) = text.strip_prefix(MASK_RULE) {
                *text = format!("credential that could not be masked{rest}");
            }
        }
    }

    pub(crate) fn denies_besides_mask(&self, path: &Path) -> impl Iterator<Item = &Label> {
        let reads = &self.walls.deny.reads;
        let labels = reads.positions_matching(path, false).into_iter().map(|at| &reads[at].label);
        labels.filter(|label| !label.text.starts_with(MASK_RULE) && !is_store(label))
    }

    /// The ports, sockets, devices and variables that the settings grant.
    pub fn openings(&self) -> &Openings {
        &self.openings
    }

    /// The deny and ask rules and the guards, as they bind a call.
    pub fn walls(&self) -> &Walls {
        &self.walls
    }

    /// Guards more paths, and all that is inside them.
    pub fn guard(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.walls.guard.in_use.extend(paths);
    }

    /// As [`Policy::guard`], for the folders in which git looks for hooks.
    pub fn guard_hook_dirs(&mut self, dirs: impl IntoIterator<Item = PathBuf> + Clone) {
        self.walls.guard.hook_dirs.extend(dirs.clone());
        self.guard(dirs);
    }

    /// Denies all access to a file of toolcell's own, whose path is free of links.
    pub fn hide(&mut self, path: &Path) -> Result<(), Problem> {
        let Locations { workdir, home, .. } = &self.locations;
        let anchors = Anchors { workdir, slash: workdir, home };
        let pattern = PathPattern::parse(&format!("/{}", escape(path)), &anchors, true).ok();
        let Some(pattern) = pattern.filter(|pattern| pattern.matches(path, false)) else {
            let name = path.display().to_string();
            let message = "no rule can name this path; choose another";
            return Err(Problem::new(ProblemKind::BrokenRestriction, &name, None, message));
        };
        let label = Label::new("toolcell's own file", BUILT_IN, None);
        self.walls.deny.reads.list_mut().push(Rule { pattern, label });
        Ok(())
    }

    /// The hooks of every settings source.
    pub fn hooks(&self) -> &[Hook] {
        &self.hooks
    }

    /// The variables that the settings set.
    pub fn env(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    /// The variables that must not reach the cell.
    pub fn withheld_env(&self) -> &[String] {
        &self.withheld_env
    }

    /// Where an approval that is to last is saved.
    pub fn local_settings_file(&self) -> PathBuf {
        self.locations.local_file()
    }

    pub(crate) fn is_in_working_dirs(&self, path: &Path) -> bool {
        self.working_dirs().iter().any(|dir| path.starts_with(dir))
    }
}

/// What trusted settings let through a cell's walls, besides files and hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Openings {
    /// Loopback ports of the host that the cell may reach.
    pub host_ports: Vec<u16>,
    /// Loopback ports of the cell that the host may reach.
    pub publish_ports: Vec<u16>,
    /// Unix sockets of the host.
    pub sockets: Vec<PathBuf>,
    /// Devices, or folders of them.
    pub devices: Vec<PathBuf>,
    /// The host's variables to pass through.
    pub passed_env: Vec<String>,
    /// The same, for variables whose values are redacted.
    pub secret_env: Vec<String>,
    /// Whether commands may use the user's ssh agent.
    pub ssh_agent: bool,
}
