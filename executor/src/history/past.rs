//! The tree as it would be after some ops were reversed. It only reads.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use toolcell_guest::history::{Content, Meta, Op, Tree, What, is_index};

/// Where an entry's content is.
#[derive(Debug, PartialEq)]
pub(super) enum Source {
    /// In the tree, as it is now.
    Live(PathBuf),
    /// With the step that saved it.
    Saved(u64, Content),
    /// The first so many bytes of one, and then another.
    Joined(Rc<Source>, u64, Rc<Source>),
    /// A folder that holds only what has been put back, or content that nobody will ask for.
    Nothing,
}

#[derive(Clone, Debug)]
pub(super) struct Version {
    pub meta: Meta,
    pub source: Rc<Source>,
}

#[derive(Clone, Default)]
struct Node {
    /// `None` if it is as its folder's source has it.
    own: Option<Option<Box<Version>>>,
    children: Option<Box<Children>>,
}

type Children = HashMap<Box<OsStr>, Node>;

#[derive(Clone)]
pub(super) struct Past {
    tree: Rc<Tree>,
    top: Node,
    /// By inode: files with several names, which change under all of them.
    linked: HashMap<u64, Version>,
    /// Whether a file's saved bytes will be asked for.
    keeps_content: bool,
}

impl Past {
    pub fn new(tree: Rc<Tree>, keeps_content: bool) -> Self {
        Self { tree, top: Node::default(), linked: HashMap::new(), keeps_content }
    }

    /// The node at `path`, and where the tree has what is there unless that node says otherwise.
    fn find(&self, path: &Path) -> (Option<&Node>, Option<PathBuf>) {
        let (mut node, mut live) = (Some(&self.top), Some(PathBuf::new()));
        for name in path {
            if let Some(own) = node.and_then(|node| node.own.as_ref()) {
                live = own.as_ref().and_then(|version| version.live_folder());
            }
            live.iter_mut().for_each(|live| live.push(name));
            node = node.and_then(|node| node.children.as_ref()?.get(name));
        }
        (node, live)
    }

    pub fn at(&self, path: &Path) -> io::Result<Option<Version>> {
        let (node, live) = self.find(path);
        let version = match (node.and_then(|node| node.own.as_ref()), live) {
            (Some(own), _) => own.as_deref().cloned(),
            (None, Some(live)) => self
                .tree
                .meta(&live)?
                .map(|meta| Version { meta, source: Rc::new(Source::Live(live)) }),
            (None, None) => None,
        };
        let other_name =
            |it: &Version| self.linked.get(&it.meta.inode).filter(|_| it.meta.kind().is_file());
        Ok(version.map(|version| other_name(&version).cloned().unwrap_or(version)))
    }

    /// Some of these may name nothing.
    pub fn names_in(
        &self,
        dir: &Path,
    ) -> io::Result<impl Iterator<Item = io::Result<OsString>> + use<>> {
        let live = self.at(dir)?.and_then(|version| version.live_folder());
        let live = live.map(|live| self.tree.names_in(&live)).transpose()?;
        let children = self.find(dir).0.and_then(|node| node.children.as_deref());
        let own: BTreeSet<OsString> =
            children.iter().flat_map(|it| it.keys()).map(|name| name.to_os_string()).collect();
        Ok(live.into_iter().flatten().chain(own.into_iter().map(Ok)))
    }

    fn node(&mut self, path: &Path) -> &mut Node {
        path.iter().fold(&mut self.top, |node, name| {
            node.children.get_or_insert_default().entry(name.into()).or_default()
        })
    }

    /// What is below a folder stays.
    pub fn set(&mut self, path: &Path, meta: Meta, source: Rc<Source>) {
        let version = Version { meta, source };
        if meta.kind().is_file() && (meta.links > 1 || self.linked.contains_key(&meta.inode)) {
            self.linked.insert(meta.inode, version.clone());
        }
        self.node(path).own = Some(Some(Box::new(version)));
    }

    pub fn remove(&mut self, path: &Path) {
        *self.node(path) = Node { own: Some(None), children: None };
    }

    fn take(&mut self, path: &Path) -> io::Result<Node> {
        let own = Some(self.at(path)?.map(Box::new));
        let node = std::mem::replace(self.node(path), Node { own: Some(None), children: None });
        Ok(Node { own, ..node })
    }

    pub fn reverse(&mut self, step: u64, Op { path, what, .. }: Op) -> io::Result<()> {
        // What an index stages decides whether it is in conflict.
        let keeps_content = self.keeps_content || is_index(&path);
        let saved = |content| {
            Rc::new(if keeps_content { Source::Saved(step, content) } else { Source::Nothing })
        };
        match what {
            What::Entered(_) => {}
            What::Created { .. } => self.remove(&path),
            What::Removed(meta, content) | What::Overwritten(meta, 0, content) => {
                self.node(&path).children = None;
                self.set(&path, meta, saved(content));
            }
            What::Overwritten(meta, offset, tail) => {
                if let Some(now) = self.at(&path)? {
                    self.set(&path, meta, Rc::new(Source::Joined(now.source, offset, saved(tail))));
                }
            }
            What::Attributes(meta) => {
                if let Some(now) = self.at(&path)? {
                    self.set(&path, meta, now.source);
                }
            }
            What::Renamed { to, other, .. } => {
                let moved = self.take(&to)?;
                if other.is_some() {
                    *self.node(&to) = self.take(&path)?;
                }
                *self.node(&path) = moved;
            }
        }
        Ok(())
    }
}

impl Version {
    fn live_folder(&self) -> Option<PathBuf> {
        match &*self.source {
            Source::Live(path) if self.meta.kind().is_dir() => Some(path.clone()),
            _ => None,
        }
    }
}
