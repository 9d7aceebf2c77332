//! The keys of each part of a settings file, and what is said about any other.
//!
//! `ci/settings-keys` holds these lists against Claude Code's published types.

use super::json::{Json, Node};
use super::reader::Reader;
use crate::problem::ProblemKind;

/// An object in a settings file.
pub(super) struct Section {
    /// Its place, as in `sandbox.network`.
    name: &'static str,
    /// The keys that toolcell reads.
    used: &'static [&'static str],
    /// Claude Code's keys that do nothing here, which a warning says.
    unenforced: &'static [&'static str],
    /// Claude Code's keys that leave nothing to do: a cell meets them already, or they are about
    /// another system or Claude Code's own helper programs.
    met: &'static [&'static str],
    /// Whether other features keep their keys here, so that an unknown one is no surprise.
    is_shared: bool,
}

const fn closed(name: &'static str, used: &'static [&'static str]) -> Section {
    Section { name, used, unenforced: &[], met: &[], is_shared: false }
}

const fn shared(name: &'static str, used: &'static [&'static str]) -> Section {
    Section { is_shared: true, ..closed(name, used) }
}

pub(super) const ROOT: Section = Section {
    unenforced: &[
        "processWrapper", "forceRemoteSettingsRefresh", "wslInheritsWindowsSettings",
        "prependPlugins", "appendPlugins",
    ],
    ..shared(
        "",
        &[
            "permissions", "sandbox", "hooks", "env", "toolcell", "disableAllHooks",
            "disableAutoMode", "allowManagedPermissionRulesOnly", "allowManagedHooksOnly",
            "strictPluginOnlyCustomization", "policyHelper", "autoMode", "enabledPlugins",
        ],
    )
};

pub(super) const PERMISSIONS: Section = Section {
    unenforced: &[
        "blockReadsExemptPaths", "workingDirectoriesAsGiven", "webFetchAllowRulesSkipAsk",
    ],
    ..closed(
        "permissions",
        &[
            "allow", "ask", "deny", "additionalDirectories", "defaultMode", "disableAutoMode",
            "disableBypassPermissionsMode", "denyInsteadOfPrompting", "workingDirectoriesExclude",
            "blockReadsOutsideWorkingDirectories", "blockWritesOutsideWorkingDirectories",
            "blockFileToolReadsOutsideWorkingDirectories",
        ],
    )
};

pub(super) const SANDBOX: Section = Section {
    unenforced: &[
        "enableWeakerNestedSandbox", "enableWeakerNetworkIsolation", "allowNestedUserNamespaces",
    ],
    met: &[
        "enabled", "failIfUnavailable", "allowManagedExcludedCommandsOnly", "ignoreViolations",
        "allowNewRepositories", "allowAppleEvents", "ripgrep", "bwrapPath", "socatPath",
    ],
    ..closed(
        "sandbox",
        &[
            "filesystem", "credentials", "network", "autoAllowBashIfSandboxed", "excludedCommands",
            "allowUnsandboxedCommands", "limits",
        ],
    )
};

pub(super) const FILESYSTEM: Section = Section {
    unenforced: &["disabled"],
    ..closed(
        "sandbox.filesystem",
        &[
            "denyRead", "denyWrite", "allowRead", "allowWrite", "allow", "ask", "deny",
            "allowManagedReadPathsOnly",
        ],
    )
};

pub(super) const NETWORK: Section = Section {
    unenforced: &[
        "allowAllUnixSockets", "allowLocalPorts", "httpProxyPort", "socksProxyPort",
        "trustGitOverSsh",
    ],
    met: &["allowLocalBinding", "allowMachLookup"],
    ..closed(
        "sandbox.network",
        &[
            "allowedDomains", "deniedDomains", "allow", "ask", "deny", "strictAllowlist",
            "allowManagedDomainsOnly", "allowUnixSockets", "covers", "tlsTerminate",
        ],
    )
};

pub(super) const TLS: Section = closed(
    "sandbox.network.tlsTerminate",
    &["caCertPath", "caKeyPath", "excludeDomains", "onlyWhereNeeded", "extraCaCertPaths"],
);

pub(super) const CREDENTIALS: Section = Section {
    unenforced: &["sigv4"],
    ..closed(
        "sandbox.credentials",
        &["preset", "files", "envVars", "awsPairs", "allowPlaintextInject"],
    )
};

pub(super) const CREDENTIAL_FILE: Section = closed(
    "sandbox.credentials.files",
    &[
        "path", "mode", "extract", "onExtractNoMatch", "decode", "maskClaims", "maskDuplicates",
        "injectHosts",
    ],
);

pub(super) const CREDENTIAL_VARIABLE: Section = closed(
    "sandbox.credentials.envVars",
    &["name", "mode", "extract", "onExtractNoMatch", "decode", "maskClaims", "injectHosts"],
);

pub(super) const OWN: Section = closed(
    "toolcell",
    &[
        "unguard", "hostPorts", "publishPorts", "devices", "passEnv", "secretEnv", "strictRules",
        "callOnly", "sshAgent",
    ],
);

pub(super) const HOOKS: Section =
    shared("hooks", &["PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure"]);

/// A group of handlers, or a handler: in the flat form one object is both.
pub(super) const HOOK: Section = shared(
    "a hook",
    &[
        "matcher", "hooks", "type", "command", "args", "if", "shell", "timeout", "onFailure",
        "async", "asyncRewake",
    ],
);

/// The sections that have a fixed place, each before those inside it.
const PLACED: [&Section; 8] =
    [&ROOT, &PERMISSIONS, &SANDBOX, &FILESYSTEM, &NETWORK, &CREDENTIALS, &OWN, &HOOKS];

/// Names that older versions and other programs have for a deny list.
const OTHER_DENY_LISTS: [&str; 4] =
    ["ignorePatterns", "disallowedTools", "deniedTools", "blockedTools"];

fn is_slip(key: &str, known: &str) -> bool {
    key.len() <= known.len() + 2
        && strsim::damerau_levenshtein(&key.to_lowercase(), &known.to_lowercase())
            <= 1 + known.len() / 8
}

impl Section {
    fn path_of(&self, key: &str) -> String {
        if self.name.is_empty() { key.into() } else { format!("{}.{key}", self.name) }
    }

    /// For a key such as `"permissions.deny"`: settings that hold its value where it belongs.
    fn nested(&self, key: &str, value: &Node) -> Option<Node> {
        let path = self.path_of(key);
        let mut inner = PLACED.iter().rev().filter(|inner| inner.name.len() > self.name.len());
        let (name, rest) = inner.find_map(|inner| {
            Some((inner.name, path.strip_prefix(inner.name)?.strip_prefix('.')?))
        })?;
        Some(name.split('.').chain([rest]).rev().fold(value.clone(), |node, key| Node {
            line: value.line,
            value: Json::Object(vec![(key.into(), node)]),
        }))
    }

    /// What is wrong with a key that this section does not have.
    fn objection_to(&self, key: &str) -> Option<(ProblemKind, String)> {
        let is_placed = PLACED.iter().any(|section| section.name == self.name);
        let places: Vec<String> = PLACED
            .iter()
            .filter(|section| is_placed && section.used.contains(&key))
            .map(|section| section.path_of(key))
            .collect();
        let meant = if !places.is_empty() {
            Some(places.join("\" or \""))
        } else if OTHER_DENY_LISTS.contains(&key) {
            Some("permissions.deny".into())
        } else {
            self.used.iter().find(|known| is_slip(key, known)).map(ToString::to_string)
        };
        // JSON has no comments, so people write keys such as "//" and "_note".
        let is_comment = key.starts_with(['_', '/', '#', '$']);
        match meant {
            Some(meant) => Some((
                ProblemKind::Misspelt,
                format!("{key:?} is not a setting here; did you mean \"{meant}\"?"),
            )),
            None if self.is_shared || is_comment => None,
            None => Some((
                ProblemKind::UnknownKey,
                format!("toolcell does not know {:?}, so it has no effect", self.path_of(key)),
            )),
        }
    }
}

impl Reader<'_> {
    /// Notes each key of `node` that would otherwise be lost in silence.
    pub fn check_keys(&mut self, node: &Node, section: &Section) {
        let mut seen = Vec::new();
        for (key, value) in node.fields() {
            let key = key.as_str();
            if seen.contains(&key) {
                let message =
                    format!("{key} appears twice, so the first would be lost; merge them");
                self.note(ProblemKind::BrokenRestriction, value, message);
            } else if section.used.contains(&key) {
                seen.push(key);
            } else if section.unenforced.contains(&key) {
                if value.is_set() {
                    let message = format!("toolcell does not act on {key}");
                    self.note(ProblemKind::NotEnforced, value, message);
                }
            } else if section.met.contains(&key) {
                // There is nothing to do, or to say.
            } else if let Some(nested) = section.nested(key, value) {
                let message = format!(
                    "Claude Code ignores {key:?}, and toolcell takes only its restrictions; write an object for each part of the name"
                );
                self.note(ProblemKind::Misleading, value, message);
                self.dotted.push(nested);
            } else if let Some((kind, message)) = section.objection_to(key) {
                self.note(kind, value, message);
            }
        }
    }
}
