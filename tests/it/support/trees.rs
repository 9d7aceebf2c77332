//! Compares whole trees, and drives the history's commands.

use std::fmt::Write;
use std::hash::{DefaultHasher, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Cell, Host, Value, World, assert_same_lines, json};

/// A line for each entry: its kind, mode, time, and content or target. Of a `.git`, it leaves out what
/// undo need not restore: the objects, the index, and the times of folders.
pub fn picture_of(top: &Path) -> String {
    let (mut lines, mut pending) = (String::new(), vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let (name, meta) = (path.strip_prefix(top).unwrap(), path.symlink_metadata().unwrap());
        if name.ends_with(".git/objects") || name.ends_with(".git/index") {
            continue;
        }
        let mut content = DefaultHasher::new();
        if meta.is_dir() {
            let mut inside: Vec<_> =
                path.read_dir().unwrap().map(|it| it.unwrap().path()).collect();
            inside.sort();
            pending.extend(inside);
        } else if meta.is_symlink() {
            content.write(path.read_link().unwrap().as_os_str().as_encoded_bytes());
        } else if meta.is_file() {
            content.write(&std::fs::read(&path).unwrap());
        }
        let has_time = !meta.is_dir() || !name.iter().any(|part| part == ".git");
        let time = has_time.then(|| (meta.mtime(), meta.mtime_nsec()));
        writeln!(lines, "{name:?} {:o} {time:?} {:x}", meta.mode(), content.finish()).unwrap();
    }
    lines
}

impl World {
    pub fn picture(&self) -> String {
        picture_of(&self.work)
    }

    #[track_caller]
    pub fn assert_looks_like(&self, picture: &str, context: &str) {
        assert_same_lines(&self.picture(), picture, context);
    }

    /// The exit code of `toolcell ARGUMENTS`, and all that it printed.
    pub fn says(&self, arguments: &[&str]) -> (i32, String) {
        let output = self.toolcell(arguments).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        (output.status.code().unwrap(), text)
    }

    /// What `toolcell ARGUMENTS` prints, which must succeed.
    #[track_caller]
    pub fn does(&self, arguments: &[&str]) -> String {
        let (code, text) = self.says(arguments);
        assert_eq!(code, 0, "{arguments:?}: {text}");
        text
    }

    /// The working directory's folder in the store.
    pub fn history_folder(&self) -> std::path::PathBuf {
        self.sh("ls -d ~/.local/state/toolcell/history/*/").trim().into()
    }
}

impl Host {
    #[track_caller]
    pub fn cell_with_history(self, world: &World) -> Cell {
        self.cell(world, json!({"history": true}))
    }
}

impl Cell {
    #[track_caller]
    pub fn steps(&self) -> Vec<Value> {
        self.request("history/list", json!({}))["steps"].as_array().unwrap().clone()
    }

    /// `history/undo` or `history/redo`, which must meet no conflict. Returns the steps that it reversed.
    #[track_caller]
    pub fn reverses(&self, verb: &str, params: Value) -> Value {
        let mut result = self.request(&format!("history/{verb}"), params);
        assert_eq!(result["conflicts"], json!([]), "{verb}");
        result[format!("{verb}ne")].take()
    }

    #[track_caller]
    pub fn undo(&self) -> Value {
        self.reverses("undo", json!({}))
    }

    #[track_caller]
    pub fn redo(&self) -> Value {
        self.reverses("redo", json!({}))
    }
}
