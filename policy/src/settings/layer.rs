//! What one settings file says, before trust and precedence are applied.

use std::path::{Path, PathBuf};

use super::Locations;
use super::hooks::{self, Hook};
use super::json::{Json, Node};
use super::openings::Openings;
use super::reader::Reader;
use crate::mode::Mode;
use crate::network::HostPattern;
use crate::policy::PathGrant;
use crate::problem::Problem;
use crate::problem::ProblemKind::{self, BrokenRestriction};
use crate::rule::{Anchors, PathPattern, Rule, Rules};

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
    pub domains: Vec<Rule<HostPattern>>,
    pub only_listed_domains: bool,
    pub disables_bypass: bool,
    pub blocks_reads_outside: bool,
    pub blocks_writes_outside: bool,
}

/// The settings that widen a cell or run code, which count only from a trusted file.
#[derive(Default)]
pub(crate) struct Widenings {
    pub allow: Rules,
    pub additional_dirs: Vec<PathBuf>,
    pub grants: Vec<PathGrant>,
    pub unguard: Vec<PathPattern>,
    pub domains: Vec<Rule<HostPattern>>,
    pub openings: Openings,
    pub hooks: Vec<Hook>,
    pub disables_hooks: bool,
    pub env: Vec<(String, String)>,
}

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
    pub auto_allows_bash: Option<bool>,
    pub managed_only: ManagedOnly,
    pub problems: Vec<Problem>,
    pub hook_problems: Vec<Problem>,
}

impl Layer {
    pub fn read(origin: Origin, root: &Node, locations: &Locations) -> Self {
        let mut hook_reader = Reader { file: &origin.name, problems: Vec::new() };
        let anchors =
            Anchors { workdir: &locations.workdir, slash: &origin.anchor, home: &locations.home };
        let mut layer = Self {
            origin: origin.clone(),
            restrictions: Restrictions::default(),
            widenings: Widenings {
                hooks: hooks::read(&mut hook_reader, root, &anchors),
                ..Widenings::default()
            },
            default_mode: None,
            auto_allows_bash: None,
            managed_only: ManagedOnly::default(),
            problems: Vec::new(),
            hook_problems: hook_reader.problems,
        };
        let mut reader = Reader { file: &origin.name, problems: Vec::new() };
        layer.read_root(&mut reader, root, &anchors);
        layer.problems = reader.problems;
        layer
    }

    fn read_root(&mut self, reader: &mut Reader<'_>, root: &Node, anchors: &Anchors<'_>) {
        if !matches!(root.value, Json::Object(_)) {
            return reader.note(ProblemKind::BrokenFile, root, "settings must be a JSON object");
        }
        let used = [
            "permissions", "sandbox", "hooks", "env", "toolcell", "disableAllHooks",
            "allowManagedPermissionRulesOnly", "allowManagedHooksOnly",
        ];
        reader.check_keys(root, &used, &[]);
        for (key, node) in root.fields().iter().filter(|(key, _)| key == "deny" || key == "ask") {
            reader.note(
                BrokenRestriction,
                node,
                format!("{key} does nothing here; move it inside \"permissions\""),
            );
        }
        self.managed_only.rules =
            reader.flag(root, "allowManagedPermissionRulesOnly") == Some(true);
        self.managed_only.hooks = reader.flag(root, "allowManagedHooksOnly") == Some(true);
        self.widenings.disables_hooks = reader.flag(root, "disableAllHooks") == Some(true);
        self.widenings.env.extend(root.get("env").map_or(&[][..], Node::fields).iter().filter_map(
            |(name, node)| match &node.value {
                Json::Text(text) => Some((name.clone(), text.clone())),
                Json::Number(number) => Some((name.clone(), number.to_string())),
                Json::Bool(flag) => Some((name.clone(), flag.to_string())),
                _ => None,
            },
        ));
        if let Some(permissions) = reader.section(root, "permissions") {
            self.read_permissions(reader, permissions, anchors);
        }
        if let Some(sandbox) = reader.section(root, "sandbox") {
            self.read_sandbox(reader, sandbox, anchors);
        }
        if let Some(own) = reader.section(root, "toolcell") {
            self.read_own(reader, own, anchors);
        }
    }
}
