//! git's config across its files: where they are, and what they include.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use toolcell_guest::read_small_file;
use toolcell_policy::{GitEntry, parse_git_entries};

use crate::plan::environment::path_in;
use crate::plan::layout::host_home;

/// git's own bound.
const MAX_INCLUDE_DEPTH: u8 = 10;
const MAX_FILES: usize = 256;

/// The settings of some files and of all that they include, in the order in which git reads them.
#[derive(Clone, Default)]
pub(crate) struct Config {
    pub entries: Vec<GitEntry>,
    /// The files that were included, or would be if they existed.
    pub included: Vec<PathBuf>,
    /// The files that exist, but could not be read as git would.
    pub unread: Vec<PathBuf>,
    visited: HashSet<PathBuf>,
}

/// Which files a [`Config`] takes in.
pub(crate) trait Scope {
    /// The path to open for `file`, which must be free of links; `None` to pass over it.
    fn locate(&self, file: &Path) -> Option<PathBuf>;

    /// Whether the condition of an `includeIf` holds, in the file with this real path.
    fn holds(&self, condition: &[u8], file: &Path) -> bool;
}

/// Whatever git could come to read, since a command can bring about most conditions.
pub(crate) struct Everything;

impl Scope for Everything {
    fn locate(&self, file: &Path) -> Option<PathBuf> {
        file.canonicalize().ok()
    }

    fn holds(&self, _: &[u8], _: &Path) -> bool {
        true
    }
}

impl Config {
    /// Adds the settings of `file`, if there is one.
    pub fn add(&mut self, file: &Path, scope: &impl Scope) {
        self.add_at_depth(file, scope, 0);
    }

    fn add_at_depth(&mut self, file: &Path, scope: &impl Scope, depth: u8) {
        let Some(real) = scope.locate(file).filter(|real| real != Path::new("/dev/null")) else {
            return;
        };
        // A second reading could add nothing but another order.
        if !self.visited.insert(file.into()) {
            return;
        }
        let is_in_bounds = depth <= MAX_INCLUDE_DEPTH && self.visited.len() <= MAX_FILES;
        let bytes = is_in_bounds.then(|| read_small_file(&real).ok()).flatten();
        let Some(entries) = bytes.as_deref().and_then(parse_git_entries) else {
            return self.unread.push(file.into());
        };
        for entry in entries {
            let includes = entry.is_one_of("include.path")
                || (entry.is_one_of("includeif.*.path")
                    && entry.parts().1.is_some_and(|condition| scope.holds(condition, &real)));
            match entry.value.as_deref().filter(|_| includes).and_then(expand) {
                Some(path) => {
                    let included = file.with_file_name("").join(path);
                    self.included.push(included.clone());
                    self.add_at_depth(&included, scope, depth + 1);
                }
                None => self.entries.push(entry),
            }
        }
    }

    /// Each value that is given to any of `names`; see [`GitEntry::is_one_of`]. The last one counts.
    pub fn values(&self, names: &str) -> impl DoubleEndedIterator<Item = &[u8]> {
        let named = self.entries.iter().filter(move |entry| entry.is_one_of(names));
        named.filter_map(|entry| entry.value.as_deref())
    }

    /// The value that counts. A key that stands alone is `true`.
    pub fn last(&self, name: &str) -> Option<&[u8]> {
        let entry = self.entries.iter().rfind(|entry| entry.is_one_of(name))?;
        Some(entry.value.as_deref().unwrap_or(b"true"))
    }

    /// A boolean, if it is set.
    pub fn is_on(&self, name: &str) -> Option<bool> {
        let value = self.last(name)?.to_ascii_lowercase();
        Some(!matches!(&value[..], b"" | b"0" | b"false" | b"no" | b"off"))
    }
}

/// The path that git makes of a value. `None` for one in git's own installation, or of an unknown user.
pub(crate) fn expand(value: &[u8]) -> Option<PathBuf> {
    let value = value.strip_prefix(b":(optional)").unwrap_or(value);
    let Some(after_tilde) = value.strip_prefix(b"~") else {
        return (!value.is_empty() && !value.starts_with(b"%(prefix)/"))
            .then(|| OsStr::from_bytes(value).into());
    };
    let (user, rest) = after_tilde
        .split_at(after_tilde.iter().position(|&byte| byte == b'/').unwrap_or(after_tilde.len()));
    let mut path = match user {
        [] => host_home()?,
        _ => nix::unistd::User::from_name(std::str::from_utf8(user).ok()?).ok()??.dir,
    };
    path.as_mut_os_string().push(OsStr::from_bytes(rest));
    Some(path)
}

/// The folder of the user's own `config` and `ignore`.
pub(crate) fn user_dir() -> Option<PathBuf> {
    Some(path_in("XDG_CONFIG_HOME").or_else(|| Some(host_home()?.join(".config")))?.join("git"))
}

pub(crate) fn user_files() -> Vec<PathBuf> {
    let usual = || {
        [user_dir().map(|dir| dir.join("config")), host_home().map(|home| home.join(".gitconfig"))]
    };
    path_in("GIT_CONFIG_GLOBAL")
        .map_or_else(|| usual().into_iter().flatten().collect(), |file| vec![file])
}

pub(crate) fn system_files() -> Vec<PathBuf> {
    let usual = || ["/etc/gitconfig", "/usr/local/etc/gitconfig"].map(PathBuf::from).into();
    path_in("GIT_CONFIG_SYSTEM").map_or_else(usual, |file| vec![file])
}
