//! Takes from each settings file what it may not say, and leaves a warning in its place.

use std::path::Path;

use super::layer::{Layer, Scope, Widenings};
use crate::files::Access;
use crate::mode::Mode;
use crate::network::web_fetch_domains;
use crate::policy::{Openings, PathGrant};
use crate::problem::{Problem, ProblemKind};

const MANAGED_ONLY: &str = "the managed settings admit only their own";
const MASKS: &str =
    "the hosts of masked credentials (which are denied, unless trusted settings mask them)";

/// `layers` come highest first.
pub(super) fn apply(layers: &mut [Layer], workdir: &Path, trust_project: bool) {
    for layer in layers.iter_mut().filter(|layer| !trust_project && layer.is_project()) {
        layer.keep_only_restrictions(
            "the project is not trusted, so its files can only tighten (see trust_project, --trust-project)",
        );
    }
    apply_managed_switches(layers);
    disable_hooks(layers);
    disable_auto_mode(layers);
    // Only now, since a rule that was dropped grants nothing.
    layers.iter_mut().for_each(|layer| layer.widenings.add_grants_of_allow_rules());
    limit_hosts(layers);
    limit_project_grants(layers, workdir);
}

/// The file of the first layer that passes `test`.
pub(super) fn source_of(layers: &[Layer], test: impl Fn(&Layer) -> bool) -> Option<String> {
    layers.iter().find(|layer| test(layer)).map(|layer| layer.origin.name.clone())
}

impl Layer {
    pub(super) fn ignore(&mut self, what: &[(&str, bool)], why: &str) {
        let names: Vec<&str> =
            what.iter().filter(|(_, present)| *present).map(|(name, _)| *name).collect();
        if !names.is_empty() {
            let message = format!("ignored {}: {why}", names.join(", "));
            let file = &self.origin.name;
            self.problems.push(Problem::new(ProblemKind::Ignored, file, None, message));
        }
    }

    pub(super) fn keep_only_restrictions(&mut self, why: &str) {
        let Widenings {
            allow,
            additional_dirs,
            grants,
            unguard,
            call_only,
            domains,
            requests,
            listed_hosts: _,
            masks,
            allows_plaintext,
            tls,
            openings,
            hooks,
            disables_hooks,
            env,
        } = std::mem::take(&mut self.widenings);
        let had_hooks = !hooks.is_empty() || !self.hook_problems.is_empty();
        self.hook_problems.clear();
        self.only_tightens = true;
        let ignored = [
            ("permissions.allow", !allow.is_empty()),
            ("additionalDirectories", !additional_dirs.is_empty()),
            ("defaultMode", self.default_mode.take_if(|mode| *mode == Mode::AcceptEdits).is_some()),
            ("sandbox.filesystem.allowRead", grants.iter().any(|grant| !grant.writable)),
            ("sandbox.filesystem.allowWrite", grants.iter().any(|grant| grant.writable)),
            ("credentials.preset", self.hides_credential_stores.take_if(|hides| !*hides).is_some()),
            ("autoAllowBashIfSandboxed", self.auto_allows_bash.take_if(|allows| *allows).is_some()),
            ("toolcell.unguard", !unguard.is_empty()),
            ("toolcell.callOnly", !call_only.is_empty()),
            ("sandbox.network.allowedDomains", !domains.is_empty() || !requests.is_empty()),
            (MASKS, !masks.is_empty()),
            ("allowPlaintextInject", allows_plaintext == Some(true)),
            ("tlsTerminate", tls.is_some()),
            (
                "the grants of ports, sockets, devices and variables",
                openings != Openings::default(),
            ),
            ("hooks", had_hooks),
            ("disableAllHooks", disables_hooks == Some(true)),
            ("env", !env.is_empty()),
        ];
        self.ignore(&ignored, why);
    }

    /// Returns whether it had any.
    fn drop_hooks(&mut self) -> bool {
        self.hook_problems.clear();
        !std::mem::take(&mut self.widenings.hooks).is_empty()
    }

    /// Whether it keeps a project's files from widening the sandbox, even trusted ones.
    pub(super) fn locks_sandbox(&self) -> bool {
        self.managed_only.domains || (self.is_operators() && self.restrictions.requires_sandbox)
    }
}

impl Widenings {
    /// Returns whether it had any.
    fn clear_hosts(&mut self) -> bool {
        self.listed_hosts.clear();
        clear(&mut self.domains) | clear(&mut self.requests)
    }

    /// An allow rule for a host or a plain path holds for commands too.
    fn add_grants_of_allow_rules(&mut self) {
        self.domains.splice(..0, web_fetch_domains(&self.allow));
        for access in [Access::Read, Access::Write] {
            let writable = access == Access::Write;
            let rules = self.allow.paths(access).iter();
            for path in rules.filter_map(|rule| rule.pattern.as_literal()) {
                self.grants.push(PathGrant { path: path.into(), writable, is_explicit: false });
            }
        }
    }
}

/// Empties `list`, and returns whether it had anything.
fn clear<T>(list: &mut Vec<T>) -> bool {
    !std::mem::take(list).is_empty()
}

fn apply_managed_switches(layers: &mut [Layer]) {
    let only_rules = layers.iter().any(|layer| layer.managed_only.rules);
    let only_hooks = layers.iter().any(|layer| layer.managed_only.hooks);
    let only_read_paths = layers.iter().any(|layer| layer.managed_only.read_paths);
    for layer in layers.iter_mut().filter(|layer| !layer.is_managed()) {
        let had_hooks = only_hooks && layer.drop_hooks();
        let Widenings { allow, grants, .. } = &mut layer.widenings;
        let read_paths = grants.extract_if(.., |grant| only_read_paths && !grant.writable).count();
        let ignored = [
            ("permissions.allow", only_rules && !std::mem::take(allow).is_empty()),
            ("hooks", had_hooks),
            ("sandbox.filesystem.allowRead", read_paths > 0),
            (
                "credentials.preset",
                layer.hides_credential_stores.take_if(|hides| only_read_paths && !*hides).is_some(),
            ),
        ];
        layer.ignore(&ignored, MANAGED_ONLY);
    }
}

/// The highest `disableAllHooks` counts, and only a managed one reaches the managed hooks.
fn disable_hooks(layers: &mut [Layer]) {
    let highest = layers.iter().find(|layer| layer.widenings.disables_hooks.is_some());
    let Some(by) = highest.filter(|layer| layer.widenings.disables_hooks == Some(true)) else {
        return;
    };
    let by = by.origin.clone();
    for layer in layers.iter_mut().filter(|layer| by.scope == Scope::Managed || !layer.is_managed())
    {
        let is_a_surprise = layer.drop_hooks() && layer.origin.name != by.name;
        layer.ignore(&[("hooks", is_a_surprise)], &format!("{} sets disableAllHooks", by.name));
    }
}

fn disable_auto_mode(layers: &mut [Layer]) {
    let Some(by) = source_of(layers, |layer| layer.restrictions.disables_auto) else { return };
    for layer in layers.iter_mut().filter(|layer| layer.default_mode_is_auto) {
        layer.default_mode = Some(Mode::Default);
        layer.ignore(&[("defaultMode auto", true)], &format!("{by} sets disableAutoMode"));
    }
}

fn limit_hosts(layers: &mut [Layer]) {
    let only_managed = layers.iter().any(|layer| layer.managed_only.domains);
    let strict =
        source_of(layers, |layer| !layer.is_project() && layer.restrictions.only_listed_domains);
    for layer in layers {
        let why = match &strict {
            _ if only_managed && !layer.is_managed() => MANAGED_ONLY.into(),
            Some(by) if layer.is_project() => format!("{by} sets strictAllowlist"),
            _ => continue,
        };
        let had_domains = layer.widenings.clear_hosts();
        let had_ports = layer.is_project() && clear(&mut layer.widenings.openings.host_ports);
        let ignored = [("the allowed domains", had_domains), ("toolcell.hostPorts", had_ports)];
        layer.ignore(&ignored, &why);
    }
}

fn limit_project_grants(layers: &mut [Layer], workdir: &Path) {
    let Some(by) = source_of(layers, Layer::locks_sandbox) else { return };
    for layer in layers.iter_mut().filter(|layer| layer.is_project()) {
        let had_domains = layer.widenings.clear_hosts();
        let Widenings { grants, masks, openings, call_only, .. } = &mut layer.widenings;
        let is_outside = |grant: &mut PathGrant| grant.writable && !grant.path.starts_with(workdir);
        let ignored = [
            ("the writable paths", grants.extract_if(.., is_outside).count() > 0),
            ("the allowed domains", had_domains),
            (MASKS, clear(masks)),
            ("toolcell.sshAgent", std::mem::take(&mut openings.ssh_agent)),
            ("allowUnixSockets", clear(&mut openings.sockets)),
            ("toolcell.hostPorts", clear(&mut openings.host_ports)),
            ("toolcell.publishPorts", clear(&mut openings.publish_ports)),
            ("toolcell.devices", clear(&mut openings.devices)),
            ("toolcell.callOnly", clear(call_only)),
        ];
        let why = format!(
            "{by} locks the sandbox (allowUnsandboxedCommands, allowManagedDomainsOnly), so a project's files cannot widen it"
        );
        layer.ignore(&ignored, &why);
    }
}
