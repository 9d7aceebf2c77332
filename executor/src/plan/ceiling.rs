//! What the operator of a server lets no client exceed.
//!
//! Each check names every field of what it judges, so a new option or a new part of a cell does not
//! compile until it has been judged here.

use std::path::Path;

use toolcell_policy::{Excess, ExcessKind, Policy, SettingSource, Sources};
use toolcell_sandbox::{Grant, Home, Spec};

use super::layout::{is_reserved, is_system};
use super::settings::locations;
use crate::model::{
    Ceiling, CellOptions, Error, Isolation, LimitOptions, NEED_NAMESPACES, Network, Writes,
};

/// The names in `accept_unenforced` that only silence a warning, besides [`NEED_NAMESPACES`].
const ONLY_WARNINGS: [&str; 6] = [
    "edit_rules", "guarded_paths", "private_system_files", "read_ask_rules",
    "unix_sockets_in_workdir", "write_reports",
];

/// A ceiling for one cell, with the policy that the operator's settings alone would give that cell.
pub(crate) struct Bounds<'a> {
    ceiling: &'a Ceiling,
    own: Policy,
    /// The paths that `own` grants, free of links.
    granted: Vec<Grant>,
}

fn refuse(what: impl Into<String>) -> Result<(), Error> {
    Err(Error::AboveCeiling(what.into()))
}

impl Ceiling {
    /// Fails on a limit that no cell could have.
    pub fn validate(&self) -> Result<(), Error> {
        self.limits.resolve().map(drop)
    }

    pub(crate) fn admits(&self, path: &Path) -> bool {
        self.roots.is_empty() || self.roots.iter().any(|root| path.starts_with(root))
    }

    /// Whether a cell may keep its caches or its home in the store at `path`.
    pub(crate) fn admits_store(&self, path: &Path) -> bool {
        self.shares_toolchains || self.admits(path)
    }

    /// Judges the options. Call it before any file of the working directory is read.
    pub(crate) fn bounds_for(
        &self,
        options: &CellOptions,
        workdir: &Path,
    ) -> Result<Bounds<'_>, Error> {
        if !self.admits(workdir) {
            let roots: Vec<_> = self.roots.iter().map(|root| root.display().to_string()).collect();
            refuse(format!("a working directory outside {}", roots.join(", ")))?;
        }
        for name in [".claude/settings.json", ".claude/settings.local.json"] {
            if workdir.join(name).canonicalize().is_ok_and(|real| !self.admits(&real)) {
                refuse(format!("a {name} that leads outside its roots"))?;
            }
        }
        for (root, file) in locations(workdir).enclosing_files() {
            if self.admits(root) && file.canonicalize().is_ok_and(|real| !self.admits(&real)) {
                refuse(format!("a {} that leads outside its roots", file.display()))?;
            }
        }
        let mut files = vec![SettingSource::User];
        files.retain(|file| options.setting_sources.as_ref().is_none_or(|all| all.contains(file)));
        let sources = Sources { given: options.more_settings.clone(), files, trust_project: false };
        let own = Policy::load(&locations(workdir), &sources)?;
        let real = |grant: &toolcell_policy::PathGrant| {
            Some(Grant { path: grant.path.canonicalize().ok()?, writable: grant.writable })
        };
        let granted = own.grants().iter().filter_map(real).collect();
        let bounds = Bounds { ceiling: self, own, granted };
        bounds.check_options(options).map(|()| bounds)
    }

    pub(crate) fn disk_limit(&self, asked: Option<u64>) -> Result<Option<u64>, Error> {
        match self.disk_mb {
            Some(most) if asked > Some(most) => {
                refuse(format!("disk_mb above {most}")).map(|()| None)
            }
            most => Ok(asked.or(most)),
        }
    }

    /// What was asked for, with the ceiling in place of a default that is above it.
    pub(crate) fn limit(&self, asked: LimitOptions) -> Result<LimitOptions, Error> {
        fn bounded<T: PartialOrd + Copy + std::fmt::Display>(
            name: &str,
            [asked, usual, most]: [Option<T>; 3],
        ) -> Result<Option<T>, Error> {
            match most {
                Some(most) if asked > Some(most) => {
                    refuse(format!("{name} above {most}")).map(|()| None)
                }
                Some(most) if asked.is_none() && usual > Some(most) => Ok(Some(most)),
                _ => Ok(asked),
            }
        }
        let all = [asked, LimitOptions::default().resolve()?.into(), self.limits];
        Ok(LimitOptions {
            memory_mb: bounded("memory_mb", all.map(|limits| limits.memory_mb))?,
            processes: bounded("processes", all.map(|limits| limits.processes))?,
            cpus: bounded("cpus", all.map(|limits| limits.cpus))?,
            file_mb: bounded("file_mb", all.map(|limits| limits.file_mb))?,
            tmp_mb: bounded("tmp_mb", all.map(|limits| limits.tmp_mb))?,
        })
    }
}

impl Bounds<'_> {
    fn has_roots(&self) -> bool {
        !self.ceiling.roots.is_empty()
    }

    fn check_options(&self, options: &CellOptions) -> Result<(), Error> {
        let CellOptions {
            hooks_on_host,
            writes,
            isolation,
            network,
            accept_unenforced,
            keep_home,
            host_ports,
            publish_ports,
            // The operator's own, which no client can set.
            more_settings: _,
            ceiling: _,
            audit_log: _,
            hidden_paths: _,
            // Judged by the policy, the limits and the plan that they lead to.
            workdir: _,
            settings: _,
            setting_sources: _,
            trust_project: _,
            call_only: _,
            credentials: _,
            ssh_agent: _,
            limits: _,
            disk_mb: _,
            toolchains: _,
            caches: _,
            with_repository: _,
            history: _,
            history_mb: _,
            history_is_optional: _,
            // This only tightens.
            strict_rules: _,
            // These decide only what is asked, and who answers.
            mode: _,
            mode_is_auto: _,
            approvals: _,
            approval_timeout_ms: _,
            // The client's own values, which a command could set too.
            env: _,
            secrets: _,
            serves_claude_code: _,
        } = options;
        let is_among = |asked: &[u16], given: &[u16]| {
            !self.has_roots() || asked.iter().all(|port| given.contains(port))
        };
        let only_silences = |name: &String| {
            ONLY_WARNINGS.contains(&name.as_str()) || NEED_NAMESPACES.contains(&name.as_str())
        };
        let given = self.own.openings();
        let tries_namespaces = matches!(isolation, Isolation::Auto | Isolation::Namespaces);
        let bounds_tmp = self.ceiling.limits.tmp_mb.is_some();
        let is_safe = [
            (!hooks_on_host, "hooks_on_host"),
            (matches!(writes, None | Some(Writes::Brokered)), "direct writes"),
            (tries_namespaces, "choosing the isolation landlock"),
            (*network == Network::Filtered || !self.has_roots(), "an open network"),
            (is_among(host_ports, &given.host_ports), "these host_ports"),
            (is_among(publish_ports, &given.publish_ports), "these publish_ports"),
            (!keep_home || !bounds_tmp, "keep_home, which tmp_mb would not bound"),
        ];
        if let Some(name) = accept_unenforced.iter().find(|name| !only_silences(name)) {
            return refuse(format!("doing without {name}"));
        }
        is_safe.into_iter().find(|(is_safe, _)| !is_safe).map_or(Ok(()), |(_, what)| refuse(what))
    }

    /// Judges what the client's settings add to the operator's, and binds the client's answers.
    pub fn check_policy(&self, policy: &mut Policy, options: &CellOptions) -> Result<(), Error> {
        use ExcessKind::{Credential, Device, Domain, Port, Variable};
        let is_clients_own =
            |name: &String| options.env.contains_key(name) || options.secrets.0.contains_key(name);
        let is_safe = |Excess { kind, variable, .. }: &Excess| {
            (matches!(kind, Domain | Port | Device | Variable | Credential) && !self.has_roots())
                || (*kind == Credential && variable.as_ref().is_some_and(is_clients_own))
        };
        if let Some(excess) = policy.excess_over(&self.own).into_iter().find(|it| !is_safe(it)) {
            return refuse(excess.what);
        }
        // The client answers the questions, so one about a host would let it add any.
        if self.has_roots() {
            policy.allow_only_listed_hosts("the server's operator");
        }
        Ok(())
    }

    fn reaches(&self, path: &Path, writable: bool) -> bool {
        let is_granted = |own: &Grant| path.starts_with(&own.path) && (own.writable || !writable);
        self.ceiling.admits(path)
            || (is_system(path) && !writable)
            || self.granted.iter().any(is_granted)
    }

    /// Whether a toolchain, a cache or a tool's settings at `path` may be given to the cell.
    pub fn shares(&self, path: &Path) -> bool {
        self.ceiling.shares_toolchains || self.reaches(path, false)
    }

    /// Judges the finished plan. Its grants from `first_toolchain` on are toolchains.
    pub fn check_plan(&self, spec: &Spec, first_toolchain: usize) -> Result<(), Error> {
        let Spec {
            grants,
            home_contents: Home { store, caches, is_kept: _, keeps_caches: _ },
            // Judged with the options and the policy.
            sockets: _,
            devices: _,
            limits: _,
            brokers_writes: _,
            shared: _,
            // The cell's own files, made from what `shares` has let through.
            home: _,
            links: _,
            files: _,
            replaced: _,
            // These only restrict.
            first_view: _,
            gates_exec: _,
            rules: _,
            covers: _,
        } = spec;
        let (asked, toolchains) = grants.split_at(first_toolchain);
        // No setting can grant `/sys`. Parts of it come with a device.
        let is_for_devices = |grant: &Grant| is_reserved(&grant.path) && !grant.writable;
        let asked = asked
            .iter()
            .filter(|grant| !is_for_devices(grant) && !self.reaches(&grant.path, grant.writable));
        let found = toolchains.iter().map(|grant| &grant.path);
        let found = found.chain(caches.iter().filter_map(|cache| cache.host.as_ref()));
        let mut beyond = asked
            .map(|grant| &grant.path)
            .chain(found.filter(|path| !self.shares(path)))
            .chain(store.iter().filter(|store| !self.ceiling.admits_store(store)));
        beyond.next().map_or(Ok(()), |path| refuse(format!("access to {}", path.display())))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::Plan;
    use crate::plan::tests::bare_options;

    #[test]
    fn a_limit_above_the_ceiling_is_refused_and_a_default_is_lowered() {
        let processes = |count| LimitOptions { processes: count, ..LimitOptions::default() };
        let ceiling = Ceiling { limits: processes(Some(100)), ..Ceiling::default() };
        let limit = |asked| ceiling.limit(processes(asked)).ok().map(|limits| limits.processes);
        assert_eq!([None, Some(50), Some(101)].map(limit), [Some(Some(100)), Some(Some(50)), None]);
    }

    #[test]
    fn each_way_out_of_the_roots_is_refused_and_is_open_without_a_ceiling() {
        let scratch = tempfile::tempdir().unwrap();
        let [root, outside] = ["root", "outside"].map(|name| {
            std::fs::create_dir(scratch.path().join(name)).unwrap();
            scratch.path().join(name).canonicalize().unwrap()
        });
        let plain = || bare_options(&root, json!({}));
        let reading = json!({"sandbox": {"filesystem": {"allowRead": [outside]}}});
        let domain = json!({"sandbox": {"network": {"allowedDomains": ["example.invalid"]}}});
        let error_of = |options: &CellOptions| {
            let ceiling = Some(Ceiling { roots: vec![root.clone()], ..Ceiling::default() });
            Plan::new(&CellOptions { ceiling, ..options.clone() }, None)
                .err()
                .map(|error| error.kind())
        };
        assert_eq!(error_of(&plain()), None);
        for options in [
            bare_options(&outside, json!({})),
            bare_options(&root, reading),
            bare_options(&root, domain),
            CellOptions { network: Network::Open, ..plain() },
            CellOptions { hooks_on_host: true, ..plain() },
            CellOptions { writes: Some(Writes::Direct), ..plain() },
            CellOptions { ssh_agent: true, ..plain() },
            CellOptions { host_ports: vec![5432], ..plain() },
            CellOptions { accept_unenforced: vec!["command_rules".into()], ..plain() },
        ] {
            assert_eq!(error_of(&options), Some("above_ceiling"), "{options:?}");
            assert!(Plan::new(&options, None).is_ok(), "{options:?}");
        }
    }
}
