//! Reads `/proc`: the files that a process holds, by a descriptor or by a mapping.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use rustix::fs::{FileType, Mode, OFlags, Stat};
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::census::status_field;

/// A regular file that a process has open.
pub(crate) struct Held {
    pub handle: OwnedFd,
    pub stat: Stat,
    /// Its entry in the process's `fdinfo`.
    info: PathBuf,
}

impl Held {
    pub fn is_writable(&self) -> bool {
        let flags = status_field(&fs::read_to_string(&self.info).unwrap_or_default(), "flags", 8);
        flags.is_some_and(|flags| flags as i32 & libc::O_ACCMODE != libc::O_RDONLY)
    }
}

/// The disk space or memory that a file takes.
pub(crate) fn space_of(file: &Stat) -> u64 {
    file.st_blocks as u64 * 512
}

/// The kernel's mark on a file that has lost the name by which it was opened.
pub(crate) fn is_deleted(name: &str) -> bool {
    name.ends_with(" (deleted)")
}

/// The regular files that `process` has open, and whose names pass `is_wanted`.
pub(crate) fn files(process: Pid, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = Held> {
    let entries = fs::read_dir(format!("/proc/{process}/fdinfo")).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let number = entry.file_name().to_str()?.parse().ok()?;
        let passes = |name: &Path| is_wanted(&name.to_string_lossy());
        let link = format!("/proc/{process}/fd/{number}");
        let handle = match fs::read_link(&link) {
            Ok(name) if !passes(&name) => return None,
            Ok(_) => rustix::fs::open(link, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?,
            // A process that is not dumpable closes that folder, even to its tracer.
            Err(_) => copy_of(process, number).filter(|copy| {
                let name = fs::read_link(format!("/proc/self/fd/{}", copy.as_raw_fd()));
                name.is_ok_and(|name| passes(&name))
            })?,
        };
        let stat = rustix::fs::fstat(&handle).ok()?;
        let is_regular = FileType::from_raw_mode(stat.st_mode).is_file();
        is_regular.then(|| Held { handle, stat, info: entry.path() })
    })
}

fn copy_of(process: Pid, number: i32) -> Option<OwnedFd> {
    let process = rustix::process::Pid::from_raw(process.as_raw())?;
    let process = pidfd_open(process, PidfdFlags::empty()).ok()?;
    pidfd_getfd(process, number, PidfdGetfdFlags::empty()).ok()
}

/// A file that a process has mapped.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub name: String,
    pub inode: u64,
    /// Whether what the process stores there reaches the file.
    pub writes_through: bool,
    /// The process's share of the pages. Only [`measured_mappings`] tells.
    pub shared_bytes: u64,
}

pub(crate) fn mappings(process: Pid) -> Vec<Mapping> {
    read_mappings(process, "maps")
}

/// Slow for a large process.
pub(crate) fn measured_mappings(process: Pid) -> Vec<Mapping> {
    read_mappings(process, "smaps")
}

fn read_mappings(process: Pid, list: &str) -> Vec<Mapping> {
    let text = fs::read(format!("/proc/{process}/{list}")).unwrap_or_default();
    parse_mappings(&String::from_utf8_lossy(&text))
}

fn parse_mappings(text: &str) -> Vec<Mapping> {
    let mut found: Vec<Mapping> = Vec::new();
    for line in text.lines() {
        match line.splitn(6, ' ').collect::<Vec<_>>()[..] {
            [range, rights, _, _, inode, name] if !range.ends_with(':') => found.push(Mapping {
                name: name.trim_start().into(),
                inode: inode.parse().unwrap_or(0),
                writes_through: rights.contains('w') && rights.contains('s'),
                shared_bytes: 0,
            }),
            ["Pss:", ..] => {
                let size = line.split_whitespace().nth(1).and_then(|size| size.parse::<u64>().ok());
                // Of a private mapping, the pages that were written are no longer the file's.
                if let Some(last) = found.last_mut().filter(|last| last.writes_through) {
                    last.shared_bytes = size.unwrap_or(0) * 1024;
                }
            }
            _ => {}
        }
    }
    found.retain(|mapping| mapping.name.starts_with('/'));
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_files_are_listed_and_only_a_shared_mapping_has_a_share() {
        let text = "1-2 rw-s 0 00:01 7    /memfd:a b (deleted)\nSize:   8 kB\nPss:        4 kB\n\
                    2-3 rw-p 0 00:00 0 \nPss:        8 kB\n\
                    3-4 rw-p 0 00:01 9    /lib\nPss:        8 kB\n";
        let found = parse_mappings(text);
        let found: Vec<_> = found.iter().map(|it| (&*it.name, it.inode, it.shared_bytes)).collect();
        assert_eq!(found, [("/memfd:a b (deleted)", 7, 4096), ("/lib", 9, 0)]);
    }
}
