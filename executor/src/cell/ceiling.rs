//! What the operator of a server lets no client exceed.

use std::path::{Path, PathBuf};

use toolcell_policy::{Policy, SettingSource, Sources};

use crate::cell::limits::LimitOptions;
use crate::cell::options::{CellOptions, Network, Writes};
use crate::error::Error;
use crate::rulebook::locations;
use crate::view::layout::Layout;

/// A bound on the options of a cell. [`CellOptions::more_settings`] count as the operator's.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Ceiling {
    /// Free of links. If there are any, a cell reaches nothing outside them but what the operator grants.
    pub roots: Vec<PathBuf>,
    /// The most that a cell may ask for.
    pub limits: LimitOptions,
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

    /// Call it before any file of the working directory is read.
    pub(crate) fn check_options(&self, options: &CellOptions, workdir: &Path) -> Result<(), Error> {
        if !self.admits(workdir) {
            let roots: Vec<_> = self.roots.iter().map(|root| root.display().to_string()).collect();
            return refuse(format!("a working directory outside {}", roots.join(", ")));
        }
        // Each of these would let a command past the operator's rules.
        let weakenings = [
            (options.hooks_on_host, "hooks_on_host"),
            (options.writes == Some(Writes::Direct), "direct writes"),
            (options.accepts_unenforced("command_rules"), "doing without command_rules"),
            (options.network == Network::Open && !self.roots.is_empty(), "an open network"),
        ];
        weakenings
            .into_iter()
            .find(|(is_asked, _)| *is_asked)
            .map_or(Ok(()), |(_, what)| refuse(what))
    }

    /// Compares the cell with one that the operator's settings alone would give.
    pub(crate) fn check_grants(
        &self,
        options: &CellOptions,
        policy: &Policy,
        layout: &Layout,
    ) -> Result<(), Error> {
        let sources = Sources {
            given: options.more_settings.clone(),
            files: vec![SettingSource::User],
            trust_project: false,
        };
        let own = Policy::load(&locations(&layout.workdir), &sources)?;
        let (asked, given) = (policy.openings(), own.openings());
        if let Some(socket) = asked.sockets.iter().find(|socket| !given.sockets.contains(socket)) {
            return refuse(format!("the socket {}", socket.display()));
        }
        if self.roots.is_empty() {
            return Ok(());
        }
        for grant in layout.spec.grants.iter().filter(|grant| !self.admits(&grant.path)) {
            let mut own_grants = own.grants().iter().filter(|own| own.writable || !grant.writable);
            if !own_grants
                .any(|own| own.path.canonicalize().is_ok_and(|real| grant.path.starts_with(real)))
            {
                return refuse(format!("access to {}", grant.path.display()));
            }
        }
        fn first_extra<T: PartialEq + std::fmt::Debug>(
            what: &str,
            asked: &[&[T]],
            given: &[T],
        ) -> Option<String> {
            asked
                .iter()
                .copied()
                .flatten()
                .find(|item| !given.contains(item))
                .map(|item| format!("{what} {item:?}"))
        }
        let extras = [
            first_extra(
                "the host port",
                &[&asked.host_ports, &options.host_ports],
                &given.host_ports,
            ),
            first_extra(
                "the published port",
                &[&asked.publish_ports, &options.publish_ports],
                &given.publish_ports,
            ),
            first_extra("the device", &[&asked.devices], &given.devices),
            first_extra(
                "the server's variable",
                &[&asked.passed_env, &asked.secret_env],
                &[&given.passed_env[..], &given.secret_env].concat(),
            ),
            first_extra(
                "the domain rule",
                &[&policy.network().allow_rules()],
                &own.network().allow_rules(),
            ),
        ];
        extras.into_iter().flatten().next().map_or(Ok(()), refuse)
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
