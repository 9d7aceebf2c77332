//! What one settings file says, before trust and precedence are applied.

use std::path::{Path, PathBuf};

use super::hooks;
use super::json::{Json, Node};
use super::keys;
use super::reader::Reader;
use crate::credentials::{Mask, TlsSettings};
use crate::hook::{Hook, HookProgram};
use crate::locations::Locations;
use crate::mode::Mode;
use crate::network::{HostPattern, RequestPattern};
use crate::policy::{Openings, PathGrant};
use crate::problem::Problem;
use crate::problem::ProblemKind::{self, BrokenGrant, BrokenRestriction, NotEnforced};
use crate::rule::{Anchors, Label, PathPattern, Rule, Rules};

/// Each takes a layer, which is far larger than the key.
const MAX_DOTTED_KEYS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Managed,
    Given,
    /// The project's shared file and its local one. A checkout can bring either.
    Project,
    User,
}

#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub scope: Scope,
    pub name: String,
    /// What `/p` in a rule, and `p` in a sandbox path, start from.
    pub anchor: PathBuf,
}

impl Origin {
    pub fn of_file(scope: Scope, path: &Path, locations: &Locations) -> Self {
        let anchor = match scope {
            Scope::Managed | Scope::Project => locations.workdir.clone(),
            Scope::Given | Scope::User => crate::files::real_path(path.parent().unwrap_or(path)),
        };
        Self { scope, name: path.display().to_string(), anchor }
    }
}

/// The settings that can only tighten, which count from any file.
#[derive(Default)]
pub(crate) struct Restrictions {
    pub deny: Rules,
    pub ask: Rules,
    /// Kept apart from `deny`, since a narrower `allowRead` wins over them.
    pub unreadable: Vec<Rule<PathPattern>>,
    pub withheld_env: Vec<String>,
    /// These are withheld too, unless trusted settings mask them.
    pub masked_env: Vec<String>,
    pub denied_requests: Vec<Rule<RequestPattern>>,
    pub asked_requests: Vec<Rule<RequestPattern>>,
    pub denied_domains: Vec<Rule<HostPattern>>,
    pub asked_domains: Vec<Rule<HostPattern>>,
    pub only_listed_domains: bool,
    pub requires_sandbox: bool,
    pub strict_rules: bool,
    pub disables_bypass: bool,
    pub disables_auto: bool,
    pub never_prompts: bool,
    pub blocks_reads_outside: bool,
    pub blocks_tool_reads_outside: bool,
    pub blocks_writes_outside: bool,
    /// What the three above count as outside the working directories.
    pub excluded_paths: Vec<PathBuf>,
}

/// The settings that widen a cell or run code, which count only from a trusted file.
#[derive(Default)]
pub(crate) struct Widenings {
    pub allow: Rules,
    pub additional_dirs: Vec<PathBuf>,
    pub grants: Vec<PathGrant>,
    pub unguard: Vec<PathPattern>,
    pub call_only: Vec<Label>,
    pub domains: Vec<Rule<HostPattern>>,
    pub requests: Vec<Rule<RequestPattern>>,
    /// The hosts of both that `sandbox.network` names, each with its text.
    pub listed_hosts: Vec<(String, HostPattern)>,
    pub masks: Vec<Mask>,
    pub allows_plaintext: Option<bool>,
    pub tls: Option<TlsSettings>,
    pub openings: Openings,
    pub hooks: Vec<Hook>,
    pub disables_hooks: Option<bool>,
    pub env: Vec<(String, String)>,
}

/// The switches that count only in managed settings, and are off in any other.
#[derive(Default)]
pub(crate) struct ManagedOnly {
    pub rules: bool,
    pub hooks: bool,
    pub read_paths: bool,
    pub domains: bool,
}

pub(crate) struct Layer {
    pub origin: Origin,
    pub restrictions: Restrictions,
    pub widenings: Widenings,
    pub default_mode: Option<Mode>,
    pub default_mode_is_auto: bool,
    pub auto_allows_bash: Option<bool>,
    pub hides_credential_stores: Option<bool>,
    /// Whether it has lost its widenings, and so cannot choose a laxer mode either.
    pub only_tightens: bool,
    pub managed_only: ManagedOnly,
    pub problems: Vec<Problem>,
    pub hook_problems: Vec<Problem>,
    /// Claude Code runs these whether or not toolcell trusts the file.
    pub programs_of_host: Vec<HookProgram>,
}

impl Layer {
    /// The file's own layer, and then one for each key such as `"permissions.deny"`.
    pub fn read(origin: &Origin, root: &Node, locations: &Locations) -> Vec<Self> {
        let anchors =
            Anchors { workdir: &locations.workdir, slash: &origin.anchor, home: &locations.home };
        let mut reader = Reader::new(&origin.name, &anchors);
        let mut hook_reader = Reader::new(&origin.name, &anchors);
        let hooks = hooks::read(&mut hook_reader, root);
        let mut layer = Self {
            origin: origin.clone(),
            restrictions: Restrictions::default(),
            widenings: Widenings { hooks, ..Widenings::default() },
            default_mode: None,
            default_mode_is_auto: false,
            auto_allows_bash: None,
            hides_credential_stores: None,
            only_tightens: false,
            managed_only: ManagedOnly::default(),
            problems: Vec::new(),
            hook_problems: hook_reader.problems,
            programs_of_host: hooks::programs_of_host(root),
        };
        layer.read_root(&mut reader, root);
        layer.problems = reader.problems;

        let mut layers = vec![layer];
        for root in &reader.dotted {
            if layers.len() > MAX_DOTTED_KEYS {
                let message = format!("more than {MAX_DOTTED_KEYS} keys have dots in their names");
                let problem = Problem::new(BrokenRestriction, &origin.name, root.line, message);
                layers[0].problems.push(problem);
                break;
            }
            layers.extend(Self::read(origin, root, locations));
        }
        for dotted in &mut layers[1..] {
            dotted.keep_only_restrictions("a key with dots in its name can only tighten");
        }
        layers
    }

    pub(super) fn is_managed(&self) -> bool {
        self.origin.scope == Scope::Managed
    }

    /// Whether it is from whoever runs the machine or started toolcell.
    pub(super) fn is_operators(&self) -> bool {
        matches!(self.origin.scope, Scope::Managed | Scope::Given)
    }

    pub(super) fn is_project(&self) -> bool {
        self.origin.scope == Scope::Project
    }

    /// The value of a key that counts in no project's file, not even a trusted one.
    pub(super) fn unless_from_project<'n>(
        &self,
        reader: &mut Reader<'_>,
        parent: &'n Node,
        key: &str,
    ) -> Option<&'n Node> {
        let node = parent.get(key)?;
        if self.is_project() && node.is_set() {
            let message = format!("ignored {key}: it does not count in a project's files");
            reader.note(ProblemKind::Ignored, node, message);
        }
        (!self.is_project()).then_some(node)
    }

    /// Whether a switch that counts only in managed settings is on, and counts.
    pub(super) fn managed_flag(&self, reader: &mut Reader<'_>, parent: &Node, key: &str) -> bool {
        reader.flag(parent, key) == Some(true) && self.counts_as_managed(reader, parent, key)
    }

    fn counts_as_managed(&self, reader: &mut Reader<'_>, parent: &Node, key: &str) -> bool {
        if let Some(node) = parent.get(key).filter(|_| !self.is_managed()) {
            let message = format!("ignored {key}: it counts only in managed settings");
            reader.note(ProblemKind::Ignored, node, message);
        }
        self.is_managed()
    }

    /// Whether `strictPluginOnlyCustomization` shuts out the hooks of other settings.
    fn admits_only_plugin_hooks(&self, reader: &mut Reader<'_>, root: &Node) -> bool {
        const KEY: &str = "strictPluginOnlyCustomization";
        let is_on = match root.get(KEY) {
            Some(list @ Node { value: Json::List(_), .. }) => list.all_texts().contains(&"hooks"),
            _ => reader.flag(root, KEY) == Some(true),
        };
        is_on && self.counts_as_managed(reader, root, KEY)
    }

    /// Names the restrictions that need a program or a model which toolcell does not run.
    fn note_what_is_not_run(&self, reader: &mut Reader<'_>, root: &Node) {
        if let Some(node) = root.get("policyHelper") {
            let message = "toolcell does not run policyHelper, so what it prints does not hold; save that in managed-settings.d";
            reader.note(NotEnforced, node, message);
        }
        for key in ["hard_deny", "soft_deny", "classifyAllShell"] {
            let node = root.get("autoMode").and_then(|auto| auto.get(key));
            if let Some(node) = node.filter(|node| node.is_set()) {
                let message = format!(
                    "autoMode.{key} does not hold, since toolcell has no classifier; write deny rules"
                );
                reader.note(NotEnforced, node, message);
            }
        }
        // Only an administrator's plugins are likely to be guards.
        if let Some(node) = root.get("enabledPlugins").filter(|_| self.is_managed()) {
            reader.note(NotEnforced, node, "toolcell does not run the hooks of enabledPlugins");
        }
    }

    fn read_root(&mut self, reader: &mut Reader<'_>, root: &Node) {
        if !matches!(root.value, Json::Object(_)) {
            return reader.note(ProblemKind::BrokenFile, root, "settings must be a JSON object");
        }
        for (key, node) in root.fields().iter().filter(|(key, _)| key == "deny" || key == "ask") {
            let message = format!("{key} does nothing here; move it inside \"permissions\"");
            reader.note(BrokenRestriction, node, message);
        }
        reader.check_keys(root, &keys::ROOT);
        self.note_what_is_not_run(reader, root);
        for key in ["env", "autoMode"] {
            if let Some(node) = root.get(key).filter(|it| !matches!(it.value, Json::Object(_))) {
                let message = format!("ignored {key}: it must be an object");
                reader.note(ProblemKind::Ignored, node, message);
            }
        }
        self.managed_only.rules =
            self.managed_flag(reader, root, "allowManagedPermissionRulesOnly");
        self.managed_only.hooks = self.managed_flag(reader, root, "allowManagedHooksOnly");
        self.managed_only.hooks |= self.admits_only_plugin_hooks(reader, root);
        self.restrictions.disables_auto = reader.disables(root, "disableAutoMode");
        self.widenings.disables_hooks = reader.flag(root, "disableAllHooks");
        for (name, node) in root.get("env").map_or(&[][..], Node::fields) {
            let value = match &node.value {
                Json::Text(text) => text.clone(),
                Json::Number(number) => number.to_string(),
                Json::Bool(flag) => flag.to_string(),
                _ => continue,
            };
            self.widenings.env.push((name.clone(), value));
        }
        if let Some(permissions) = reader.section(root, "permissions") {
            self.read_permissions(reader, permissions);
        }
        if let Some(sandbox) = reader.section(root, "sandbox") {
            self.read_sandbox(reader, sandbox);
        }
        if let Some(own) = reader.section(root, "toolcell") {
            self.read_own(reader, own);
        }
    }

    fn read_sandbox(&mut self, reader: &mut Reader<'_>, sandbox: &Node) {
        reader.check_keys(sandbox, &keys::SANDBOX);
        self.auto_allows_bash = reader.flag(sandbox, "autoAllowBashIfSandboxed");
        self.restrictions.requires_sandbox =
            reader.flag(sandbox, "allowUnsandboxedCommands") == Some(false);
        reader.expect_only(sandbox, "limits", "all");
        if let Some(first) = reader.list(sandbox, "excludedCommands", BrokenGrant).first() {
            reader.note(NotEnforced, first, "excludedCommands run inside the cell like any other");
        }
        if let Some(network) = reader.section(sandbox, "network") {
            self.read_network(reader, network);
        }
        if let Some(filesystem) = reader.section(sandbox, "filesystem") {
            self.read_filesystem(reader, filesystem);
        }
        if let Some(credentials) = reader.section(sandbox, "credentials") {
            self.read_credentials(reader, credentials);
        }
    }
}
