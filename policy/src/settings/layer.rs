//! What one settings file says, before trust and precedence are applied.

use std::path::{Path, PathBuf};

use super::Locations;
use super::hooks::{self, Hook};
use super::json::{Json, Node};
use super::openings::Openings;
use super::reader::Reader;
use crate::files::Access;
use crate::mode::Mode;
use crate::network::HostPattern;
use crate::policy::PathGrant;
use crate::problem::Problem;
use crate::problem::ProblemKind::{self, BrokenGrant, BrokenRestriction, Misleading, NotEnforced};
use crate::rule::{self, Anchors, Label, Matcher, PathPattern, Rule, Rules};

/// Top-level folders that nobody means to find inside a project.
const ROOT_DIRS: [&str; 12] =
    ["etc", "home", "Users", "root", "usr", "var", "tmp", "opt", "proc", "mnt", "srv", "dev"];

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

    fn read_permissions(
        &mut self,
        reader: &mut Reader<'_>,
        permissions: &Node,
        anchors: &Anchors<'_>,
    ) {
        const BLOCK_READS: &str = "blockReadsOutsideWorkingDirectories";
        const BLOCK_WRITES: &str = "blockWritesOutsideWorkingDirectories";
        const DISABLE_BYPASS: &str = "disableBypassPermissionsMode";
        let used = [
            "allow", "ask", "deny", "additionalDirectories", "defaultMode", "disableAutoMode",
            DISABLE_BYPASS, BLOCK_READS, BLOCK_WRITES,
        ];
        reader.check_keys(permissions, &used, &[]);
        self.restrictions.deny = read_rules(reader, permissions, "deny", anchors);
        self.restrictions.ask = read_rules(reader, permissions, "ask", anchors);
        self.widenings.allow = read_rules(reader, permissions, "allow", anchors);
        self.restrictions.blocks_reads_outside =
            reader.flag(permissions, BLOCK_READS) == Some(true);
        self.restrictions.blocks_writes_outside =
            reader.flag(permissions, BLOCK_WRITES) == Some(true);

        if let Some(node) = permissions.get(DISABLE_BYPASS) {
            match &node.value {
                Json::Text(text) if text == "disable" => self.restrictions.disables_bypass = true,
                Json::Bool(flag) => self.restrictions.disables_bypass = *flag,
                _ => reader.note(
                    BrokenRestriction,
                    node,
                    format!("{DISABLE_BYPASS} must be \"disable\""),
                ),
            }
        }
        if let Some(node) = permissions.get("defaultMode") {
            let name = node.text().unwrap_or_default();
            match name.parse() {
                Ok(_)
                    if self.origin.scope == Scope::Project
                        && matches!(name, "auto" | "bypassPermissions") =>
                {
                    reader.note(
                        ProblemKind::Ignored,
                        node,
                        format!("ignored defaultMode: a project's files cannot choose {name}"),
                    );
                }
                Ok(mode) => self.default_mode = Some(mode),
                Err(error) => reader.note(BrokenRestriction, node, format!("defaultMode: {error}")),
            }
        }
        for (text, _) in reader.texts(permissions, "additionalDirectories", BrokenGrant) {
            let in_home = Path::new(text).strip_prefix("~").map(|rest| anchors.home.join(rest));
            self.widenings.additional_dirs.push(crate::files::normalize(
                &in_home.unwrap_or_else(|_| anchors.workdir.join(text)),
            ));
        }
    }

    fn read_sandbox(&mut self, reader: &mut Reader<'_>, sandbox: &Node, anchors: &Anchors<'_>) {
        // `enabled` and its kin are met already: a cell is always on, and never lets a command out.
        let used = [
            "filesystem", "credentials", "network", "autoAllowBashIfSandboxed", "excludedCommands",
            "enabled", "failIfUnavailable", "allowUnsandboxedCommands",
        ];
        reader.check_keys(
            sandbox,
            &used,
            &[
                "limits", "enableWeakerNestedSandbox", "enableWeakerNetworkIsolation",
                "allowNestedUserNamespaces",
            ],
        );
        self.auto_allows_bash = reader.flag(sandbox, "autoAllowBashIfSandboxed");
        if let Some(first) = reader.list(sandbox, "excludedCommands", BrokenGrant).first() {
            reader.note(NotEnforced, first, "excludedCommands run inside the cell like any other");
        }
        if let Some(network) = reader.section(sandbox, "network") {
            self.read_network(reader, network, anchors);
        }
        if let Some(filesystem) = reader.section(sandbox, "filesystem") {
            self.read_filesystem(reader, filesystem, anchors);
        }
        let Some(credentials) = reader.section(sandbox, "credentials") else { return };
        reader.check_keys(
            credentials,
            &["files", "envVars"],
            &["preset", "allowPlaintextInject", "awsPairs", "sigv4"],
        );
        // Masking is not on offer, so the mode `mask` is taken as `deny`.
        for (key, field) in [("files", "path"), ("envVars", "name")] {
            for entry in reader.list(credentials, key, BrokenRestriction) {
                match entry.get(field).and_then(Node::text) {
                    Some(name) if key == "envVars" => {
                        self.restrictions.withheld_env.push(name.into())
                    }
                    Some(path) => self
                        .restrictions
                        .deny
                        .reads
                        .extend(sandbox_rule(reader, "credentials", path, entry, anchors)),
                    None => reader.note(
                        BrokenRestriction,
                        entry,
                        format!("each entry of credentials.{key} needs a {field}"),
                    ),
                }
            }
        }
    }

    fn read_filesystem(
        &mut self,
        reader: &mut Reader<'_>,
        filesystem: &Node,
        anchors: &Anchors<'_>,
    ) {
        let used =
            ["denyRead", "denyWrite", "allowRead", "allowWrite", "allowManagedReadPathsOnly"];
        reader.check_keys(filesystem, &used, &["disabled", "allow", "ask", "deny"]);
        self.managed_only.read_paths =
            reader.flag(filesystem, "allowManagedReadPathsOnly") == Some(true);
        for (key, rules) in [
            ("denyRead", &mut self.restrictions.unreadable),
            ("denyWrite", &mut self.restrictions.deny.writes),
        ] {
            for (path, node) in reader.texts(filesystem, key, BrokenRestriction) {
                rules.extend(sandbox_rule(reader, key, path, node, anchors));
            }
        }
        for (key, writable) in [("allowRead", false), ("allowWrite", true)] {
            for (text, node) in reader.texts(filesystem, key, BrokenGrant) {
                match PathPattern::parse_sandbox_path(text, anchors)
                    .as_ref()
                    .map(PathPattern::as_literal)
                {
                    Ok(Some(path)) => self.widenings.grants.push(PathGrant {
                        path: path.into(),
                        writable,
                        is_explicit: true,
                    }),
                    Ok(None) => reader.note(
                        NotEnforced,
                        node,
                        format!("skipped {key} entry {text:?}: only a plain path can be mounted"),
                    ),
                    Err(error) => reader.note(
                        BrokenGrant,
                        node,
                        format!("skipped {key} entry {text:?}: {error}"),
                    ),
                }
            }
        }
    }
}

fn sandbox_rule(
    reader: &mut Reader<'_>,
    key: &str,
    path: &str,
    node: &Node,
    anchors: &Anchors<'_>,
) -> Option<Rule<PathPattern>> {
    let label =
        Label { text: format!("{key}: {path}"), source: reader.file.into(), line: node.line };
    let parsed = PathPattern::parse_sandbox_path(path, anchors);
    parsed
        .map_err(|error| {
            reader.note(
                BrokenRestriction,
                node,
                format!("cannot parse {key} entry {path:?}: {error}"),
            )
        })
        .ok()
        .map(|pattern| Rule { pattern, label })
}

fn read_rules(
    reader: &mut Reader<'_>,
    permissions: &Node,
    list: &str,
    anchors: &Anchors<'_>,
) -> Rules {
    let restricts = list != "allow";
    let (if_broken, verb) =
        if restricts { (BrokenRestriction, "cannot parse") } else { (BrokenGrant, "skipped") };
    let mut rules = Rules::default();
    let mut exemptions = 0;
    for (text, node) in reader.texts(permissions, list, if_broken) {
        let shown = format!(
            "{list} rule {:?}",
            crate::secrets::redact(text).chars().take(200).collect::<String>()
        );
        let matchers = match rule::parse(text, restricts, anchors) {
            Ok(matchers) => matchers,
            Err(error) => {
                reader.note(if_broken, node, format!("{verb} {shown}: {error}"));
                continue;
            }
        };
        if let Some(advice) = advise(text, restricts, anchors) {
            reader.note(Misleading, node, format!("{shown}: {advice}"));
        }
        // Each one is copied to every rule before it.
        exemptions +=
            matchers.iter().filter(|matcher| matches!(matcher, Matcher::Exemption(..))).count();
        if exemptions > 64 {
            reader.note(
                BrokenRestriction,
                node,
                format!("{list} may hold at most 64 rules with `!`"),
            );
            break;
        }
        let label = Label { text: text.trim().into(), source: reader.file.into(), line: node.line };
        matchers.into_iter().for_each(|matcher| rules.add(matcher, &label));
    }
    rules
}

/// Points out a path rule that parses, but probably does not mean what it seems to.
fn advise(text: &str, restricts: bool, anchors: &Anchors<'_>) -> Option<String> {
    let (tool, Some(pattern)) = rule::split(text).ok()? else { return None };
    let usual_tool = if rule::access_of(tool)? == Access::Read { "Read" } else { "Edit" };
    let first_name = pattern.strip_prefix('/').and_then(|rest| rest.split('/').next());
    let looks_absolute = first_name
        .is_some_and(|name| ROOT_DIRS.contains(&name) && !anchors.slash.join(name).exists())
        || (first_name.is_some()
            && !pattern.starts_with("//")
            && Path::new(pattern).starts_with(anchors.workdir));
    if looks_absolute {
        Some(format!(
            "one slash is not absolute, it starts at {}; for the root write {tool}(/{pattern})",
            anchors.slash.display()
        ))
    } else if pattern.contains('{') && pattern.contains(',') {
        Some("braces are plain characters in a path rule; write one rule for each".into())
    } else if pattern.starts_with('$') {
        Some("variables are not expanded; write ~/ for the home folder".into())
    } else if tool != usual_tool && !pattern.contains(':') {
        let effect = if restricts {
            "toolcell honours it, but Claude Code does not"
        } else {
            "it allows nothing"
        };
        Some(format!("{effect}; write {usual_tool}({pattern})"))
    } else {
        None
    }
}
