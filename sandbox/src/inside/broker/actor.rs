//! What a judge may learn about the process behind a trapped call.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use rustix::io::Errno;

use super::resolve::Resolver;
use crate::judge::Actor;

pub(super) fn argv_of(process: Pid) -> io::Result<Vec<OsString>> {
    let line = std::fs::read(format!("/proc/{process}/cmdline"))?;
    let words = line.strip_suffix(b"\0").unwrap_or(&line).split(|&byte| byte == 0);
    Ok(words.map(|word| OsString::from_vec(word.into())).collect())
}

impl Actor for Resolver<'_> {
    fn program(&mut self) -> Option<PathBuf> {
        Some(self.object_of(self.caller.proc_link("exe").ok()?).ok()?.path)
    }

    fn argv(&mut self) -> Vec<OsString> {
        argv_of(self.caller.thread).unwrap_or_default()
    }

    fn locate(&mut self, path: &Path, follow: bool) -> io::Result<Option<PathBuf>> {
        let flags = if follow { 0 } else { libc::AT_SYMLINK_NOFOLLOW };
        let followed_before = std::mem::take(&mut self.links_followed);
        let found = self.object(libc::AT_FDCWD, path.as_os_str().as_bytes(), flags);
        self.links_followed = followed_before;
        match found {
            Ok(object) => Ok(Some(object.path)),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}
