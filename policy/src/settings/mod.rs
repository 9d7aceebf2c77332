//! Finds, reads and merges Claude Code's settings.

mod call_only;
mod credentials;
mod enclosing;
mod entry;
mod filesystem;
mod hooks;
mod hosts;
pub(crate) mod json;
mod keys;
mod layer;
mod masks;
mod merge;
mod mistakes;
mod openings;
mod permissions;
mod reader;
mod site_parts;
mod tls;
mod trust;
mod unreadable;

use std::io;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub(crate) use self::call_only::GENERATED;
use self::json::Node;
pub use self::json::{read_settings_file, with_allow_rule};
pub(crate) use self::layer::{Layer, Origin, Scope};
use crate::locations::Locations;
use crate::policy::Policy;
use crate::problem::{Problem, ProblemKind};

/// A settings file that can be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SettingSource {
    /// `~/.claude/settings.json`.
    User,
    /// `.claude/settings.json` in the working directory.
    Project,
    /// `.claude/settings.local.json` at the root of the repository.
    Local,
}

/// Settings from the operator, which are trusted.
#[derive(Clone, Debug)]
pub enum Given {
    /// A file, which must exist.
    File(PathBuf),
    /// Settings under a name for decisions to cite.
    Inline(String, Value),
}

/// Which settings to load. The managed ones always are, as are the restrictions of an enclosing repository.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// The operator's, highest first.
    pub given: Vec<Given>,
    /// The usual files.
    pub files: Vec<SettingSource>,
    /// Whether the project's files may do more than tighten.
    pub trust_project: bool,
}

impl Sources {
    /// These settings, and none of the usual files.
    pub fn given(name: &str, settings: Value) -> Self {
        Self { given: vec![Given::Inline(name.into(), settings)], ..Self::default() }
    }
}

impl Locations {
    /// A drop-in folder that cannot be listed is a problem, as it may hold restrictions.
    fn managed_files(&self, problems: &mut Vec<Problem>) -> Vec<PathBuf> {
        let dir = self.managed_dir.join("managed-settings.d");
        let listed: io::Result<Vec<PathBuf>> = std::fs::read_dir(&dir)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut files = listed.unwrap_or_else(|error| {
            if !json::is_absence(&error) {
                let name = dir.display().to_string();
                let cause = format!("cannot list it: {error}");
                problems.push(Problem::new(ProblemKind::BrokenFile, &name, None, &cause));
            }
            Vec::new()
        });
        files.retain(|path| path.extension().is_some_and(|end| end == "json"));
        files.sort_by(|a, b| b.cmp(a));
        files.push(self.managed_dir.join("managed-settings.json"));
        files
    }

    /// The usual files that are asked for, highest first.
    fn usual_files(&self, wanted: &[SettingSource]) -> Vec<(Scope, PathBuf)> {
        let user_file = self.user_dir.join("settings.json");
        let in_workdir = |name| self.workdir.join(".claude").join(name);
        let mut files = vec![
            (SettingSource::Local, Scope::Project, self.local_file()),
            (SettingSource::Local, Scope::Project, in_workdir("settings.local.json")),
            (SettingSource::Project, Scope::Project, in_workdir("settings.json")),
            (SettingSource::User, Scope::User, user_file),
        ];
        files.dedup();
        files.retain(|(source, ..)| wanted.contains(source));
        files.into_iter().map(|(_, scope, file)| (scope, file)).collect()
    }
}

impl Policy {
    /// As [`Policy::guard`], for the scripts that the servers of `.mcp.json` run on the host.
    pub fn guard_mcp_servers(&mut self) {
        let mut programs = Vec::new();
        // Claude Code starts no server from a file that cannot be read.
        if let Ok(Some(root)) = json::read(&self.locations.workdir.join(".mcp.json")) {
            hooks::gather_programs(&root, &mut programs);
        }
        self.guard(Vec::from_iter(programs.iter().flat_map(|it| it.scripts(&self.locations))));
    }
}

pub(crate) fn load(locations: &Locations, sources: &Sources) -> Policy {
    load_with(locations, sources, None)
}

/// With one more file, which comes after the others.
pub(crate) fn load_with(
    locations: &Locations,
    sources: &Sources,
    extra: Option<(Scope, PathBuf)>,
) -> Policy {
    let mut layers = Vec::new();
    let mut problems = Vec::new();
    let mut in_use = Vec::new();
    let managed_files = locations.managed_files(&mut problems);
    let mut add_file = |scope, path: &Path, layers: &mut Vec<Layer>| {
        let origin = Origin::of_file(scope, path, locations);
        match json::read(path) {
            Ok(Some(root)) => layers.extend(Layer::read(&origin, &root, locations)),
            Ok(None) if scope == Scope::Given => problems.push(json::missing(path)),
            Ok(None) => {}
            Err(problem) => problems.push(problem),
        }
        in_use.push(path.to_owned());
    };

    for file in managed_files {
        add_file(Scope::Managed, &file, &mut layers);
    }
    for given in &sources.given {
        match given {
            Given::File(path) => add_file(Scope::Given, path, &mut layers),
            Given::Inline(name, value) => {
                let anchor = locations.workdir.clone();
                let origin = Origin { scope: Scope::Given, name: name.clone(), anchor };
                layers.extend(Layer::read(&origin, &Node::from_value(value), locations));
            }
        }
    }
    for (scope, file) in locations.usual_files(&sources.files).into_iter().chain(extra) {
        add_file(scope, &file, &mut layers);
    }
    // Above the user's file, as the project's own are.
    let position = layers.iter().take_while(|layer| layer.origin.scope != Scope::User).count();
    for (root, file) in locations.enclosing_files().into_iter().rev() {
        // The local file is read twice, since its paths may start at either folder. Once is enough to warn.
        let is_new = !in_use.contains(&file);
        match enclosing::layers(&file, root, locations) {
            Ok(mut more) => {
                more.iter_mut().for_each(|layer| layer.problems.retain(|_| is_new));
                layers.splice(position..position, more);
            }
            Err(problem) => problems.extend(is_new.then_some(problem)),
        }
        in_use.extend(is_new.then_some(file));
    }
    let mut policy = merge::merge(layers, locations, sources.trust_project, in_use);
    policy.problems.splice(..0, problems);
    policy
}

impl Policy {
    /// Reads and merges the settings. The error is the first problem that would drop a restriction.
    pub fn load(locations: &Locations, sources: &Sources) -> Result<Self, Problem> {
        let policy = load(locations, sources);
        match policy.problems.iter().find(|problem| problem.kind.stops_open()) {
            Some(problem) => Err(problem.clone()),
            None => Ok(policy),
        }
    }
}
