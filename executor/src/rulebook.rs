//! A cell's policy together with its file view: all that a decision needs, with nothing running.

use std::borrow::Cow;
use std::os::fd::BorrowedFd;
use std::path::Path;

use serde_json::Value;
use toolcell_policy::{Decision, Given, Locations, Mode, Policy, Question, Sources};

use crate::error::Error;
use crate::layout::{Layout, host_home, real_workdir};
use crate::locate::Locator;
use crate::options::CellOptions;
use crate::tools;

/// The rules that a cell with the same options would have.
pub struct Rulebook {
    pub(crate) policy: Policy,
    pub(crate) layout: Layout,
    pub(crate) first_mode: Mode,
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

impl Rulebook {
    /// Reads the settings.
    pub fn load(options: &CellOptions) -> Result<Self, Error> {
        let workdir = real_workdir(&options.workdir)?;
        let inline =
            options.settings.clone().map(|settings| Given::Inline("cell/open".into(), settings));
        let sources = Sources {
            given: options.more_settings.iter().cloned().chain(inline).collect(),
            files: options
                .setting_sources
                .clone()
                .unwrap_or_else(|| crate::options::ALL_SOURCES.into()),
            trust_project: options.trust_project,
        };
        let policy = Policy::load(&locations(&workdir), &sources)?;
        let first_mode = options.mode.unwrap_or(policy.default_mode());
        let layout = Layout::new(
            &options.workdir,
            workdir,
            policy.grants(),
            options.limits.resolve()?,
            first_mode,
        );
        let rulebook = Self { policy, layout, first_mode };
        rulebook.check_mode(first_mode)?;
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

    /// Decides a call as a newly opened cell would, hooks apart.
    pub fn explain(&self, tool: &str, input: &Value) -> Decision {
        self.ask(None, self.first_mode, &self.layout.workdir, (tool, input), Policy::decide)
    }

    pub(crate) fn check_mode(&self, mode: Mode) -> Result<(), Error> {
        self.policy
            .forbids(mode)
            .map_or(Ok(()), |source| Err(Error::ModeForbidden { mode, by: source.into() }))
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
