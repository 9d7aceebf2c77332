//! Which tools a project uses, so that a rule that would break one can be warned of.

mod table;

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::path::{Path, PathBuf};

use toolcell_guest::open_regular;
use toolcell_policy::{
    Access, Locations, Problem, ToolAction, ToolStep, check_tools, is_usual_build_output,
};

use self::table::{Sign, Step, TOOLS, Tool};

/// The search runs at every open, so it is bounded.
const MAX_FOLDERS: usize = 64;
const MAX_ENTRIES: usize = 1000;
const MAX_MANIFEST_BYTES: u64 = 256 << 10;
/// Where a monorepo keeps its members.
const MEMBER_DIRS: [&str; 5] = ["apps", "packages", "services", "libs", "crates"];
/// Folders whose manifests are not the project's own.
const SAMPLE_DIRS: [&str; 5] = ["examples", "fixtures", "test", "tests", "third_party"];

/// The rules of a settings file that will break a tool of the project at `locations`.
pub fn check_project_tools(file: &Path, locations: &Locations) -> Vec<Problem> {
    check_tools(file, locations, &steps_of_tools_in(&locations.workdir))
}

/// What the tools of `workdir`, of its subfolders and of a monorepo's members do by themselves.
pub(crate) fn steps_of_tools_in(workdir: &Path) -> Vec<ToolStep> {
    let (mut folders, mut steps) = (vec![workdir.to_owned()], Vec::new());
    for position in 0..MAX_FOLDERS {
        let Some(path) = folders.get(position) else { break };
        let mut folder = Folder::read(path);
        if position == 0 || MEMBER_DIRS.iter().any(|name| *path == workdir.join(name)) {
            folders.extend(folder.own_subfolders());
        }
        for tool in TOOLS {
            if tool.signs.iter().any(|sign| folder.shows(sign)) {
                steps.extend(folder.steps_of(tool));
            }
        }
    }
    // Rules on commands hold alike in every folder.
    let mut commands = BTreeSet::new();
    steps.retain(|step| match step.action {
        ToolAction::Starts(command) | ToolAction::StartsExempt(command) => {
            commands.insert((step.call, command))
        }
        _ => true,
    });
    steps
}

struct Folder {
    path: PathBuf,
    names: BTreeSet<String>,
    subfolders: BTreeSet<String>,
    manifests: HashMap<&'static str, String>,
}

impl Folder {
    fn read(path: &Path) -> Self {
        let (mut names, mut subfolders) = (BTreeSet::new(), BTreeSet::new());
        for entry in std::fs::read_dir(path).into_iter().flatten().flatten().take(MAX_ENTRIES) {
            let Ok(name) = entry.file_name().into_string() else { continue };
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                subfolders.insert(name.clone());
            }
            names.insert(name);
        }
        Self { path: path.into(), names, subfolders, manifests: HashMap::new() }
    }

    fn own_subfolders(&self) -> impl Iterator<Item = PathBuf> {
        let is_own = |name: &&String| {
            !name.starts_with('.')
                && !is_usual_build_output(name, true)
                && !SAMPLE_DIRS.contains(&name.as_str())
        };
        self.subfolders.iter().filter(is_own).map(|name| self.path.join(name))
    }

    fn has(&self, name: &str) -> bool {
        // The listing of a large folder is cut short.
        self.names.contains(name)
            || (self.names.len() == MAX_ENTRIES && self.path.join(name).symlink_metadata().is_ok())
    }

    /// A manifest is the project's text, so nothing of it ever gets into a warning.
    fn mentions(&mut self, manifest: &'static str, text: &str) -> bool {
        let read = || {
            let mut bytes = Vec::new();
            let file = open_regular(&self.path.join(manifest)).ok()?;
            file.take(MAX_MANIFEST_BYTES).read_to_end(&mut bytes).ok()?;
            Some(String::from_utf8_lossy(&bytes).into_owned())
        };
        self.has(manifest)
            && self
                .manifests
                .entry(manifest)
                .or_insert_with(|| read().unwrap_or_default())
                .contains(text)
    }

    fn shows(&mut self, sign: &Sign) -> bool {
        match *sign {
            Sign::Entry(names) => names.split_whitespace().any(|name| self.has(name)),
            Sign::Mention(manifest, text) => self.mentions(manifest, text),
        }
    }

    fn steps_of(&mut self, tool: &Tool) -> Vec<ToolStep> {
        let actions = tool.steps.iter().flat_map(|step| self.actions_of(step));
        actions.map(|action| ToolStep::new(tool.call, tool.name, action)).collect()
    }

    fn actions_of(&mut self, step: &Step) -> Vec<ToolAction> {
        let is_there = |path: &&str| self.has(path.split('/').next().unwrap_or_default());
        let (access, paths): (_, Vec<&str>) = match *step {
            Step::Starts(commands) => {
                return commands.iter().copied().map(ToolAction::Starts).collect();
            }
            Step::StartsExempt(commands) => {
                return commands.iter().copied().map(ToolAction::StartsExempt).collect();
            }
            Step::Reads(paths) => (Access::Read, paths.split_whitespace().collect()),
            Step::Writes(paths) => (Access::Write, paths.split_whitespace().collect()),
            Step::ReadsIfThere(paths) => {
                (Access::Read, paths.split_whitespace().filter(is_there).collect())
            }
            Step::WritesIfThere(paths) => {
                (Access::Write, paths.split_whitespace().filter(is_there).collect())
            }
            Step::WritesIfNamedIn(manifest, paths) => {
                let is_named = |path: &&str| {
                    self.mentions(manifest, path.split_inclusive('/').next().unwrap_or_default())
                };
                (Access::Write, paths.split_whitespace().filter(is_named).collect())
            }
        };
        paths.into_iter().map(|path| ToolAction::Uses(access, self.path.join(path))).collect()
    }
}
