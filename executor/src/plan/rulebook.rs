//! Decides calls as a cell would, with nothing running.

use std::path::Path;

use serde_json::Value;
use toolcell_policy::{Binding, CredentialSource, Decision, Exemption, Given, Policy, Sources};

use super::Plan;
use super::settings::locations;
use crate::model::{CellOptions, Error, dialects};

/// The rules that a cell with the same options would have.
pub struct Rulebook(Plan);

impl Rulebook {
    /// Reads the settings.
    pub fn load(options: &CellOptions) -> Result<Self, Error> {
        Plan::new(options, None).map(Self)
    }

    /// Fails on settings that no cell could be opened with, wherever it is.
    pub fn check_settings(given: &[Given]) -> Result<(), Error> {
        let sources = Sources { given: given.to_vec(), files: Vec::new(), trust_project: false };
        Policy::load(&locations(Path::new("/")), &sources)?;
        Ok(())
    }

    /// What was skipped or looks wrong.
    pub fn warnings(&self) -> Vec<String> {
        self.0.warnings()
    }

    /// The variables of the host that the settings have a cell pass on, mask or use.
    pub fn host_variables(&self) -> Vec<String> {
        let (openings, masks) = (self.0.policy.openings(), &self.0.policy.credentials().masks);
        let masked = masks.iter().filter_map(|mask| match &mask.source {
            CredentialSource::Variable(name) => Some(name),
            _ => None,
        });
        let names = openings.passed_env.iter().chain(&openings.secret_env).chain(masked).cloned();
        names.chain(openings.ssh_agent.then(|| "SSH_AUTH_SOCK".into())).collect()
    }

    /// Whether the settings name a mode.
    pub fn has_default_mode(&self) -> bool {
        self.0.policy.has_default_mode()
    }

    /// Decides a call as a newly opened cell would, hooks apart.
    pub fn explain(&self, tool: &str, input: &Value) -> Decision {
        let translated =
            dialects::translate(tool, input, |path| self.0.layout.workdir.join(path).is_dir());
        let (tool, input) = dialects::translated_or(&translated, tool, input);
        self.0.ask(None, self.0.first_mode, &self.0.layout.workdir, (tool, input), Policy::decide)
    }

    /// What the rule behind a decision means for processes. `None` if no deny rule, ask rule or guard made it.
    pub fn binding_of(&self, decision: &Decision) -> Option<Binding> {
        let mut binding = self.0.policy.binding_of(decision)?;
        if let Binding::Processes(exemptions) = &mut binding
            && !self.0.layout.spec.brokers_writes
        {
            use Exemption::{GitSteps, Packages, Templates, Tidying};
            exemptions.retain(|it| matches!(it, Templates | Packages | GitSteps | Tidying));
        }
        Some(binding)
    }
}
