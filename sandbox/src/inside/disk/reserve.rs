//! The room that every cell leaves free on each file system that it can write.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::fs::{Mode, OFlags, StatVfs};

use super::Debts;
use crate::inside::census::Census;
use crate::inside::holdings::{self, space_of};
use crate::message::CallId;

const MIB: u64 = 1 << 20;
/// A file system can also run out of inodes. Each counts as this much, which is four times what ext4
/// sets aside for one, so that only a flood of small files makes them the tighter bound.
const INODE_BYTES: u64 = 64 << 10;

/// A twentieth, from 32 MiB to 1 GiB. A disk that is that full already must stay usable, so a cell may take
/// half of what it finds, but not the very last: each new cell would halve that again.
fn to_keep_free(size: u64, free: u64) -> u64 {
    let usual = (size / 20).clamp(32 * MIB, 1024 * MIB).min(size / 4);
    usual.min(free / 2).max((usual / 2).min(64 * MIB))
}

fn free_bytes(disk: &StatVfs) -> u64 {
    let for_inodes =
        if disk.f_files == 0 { u64::MAX } else { disk.f_favail.saturating_mul(INODE_BYTES) };
    disk.f_bavail.saturating_mul(disk.f_frsize).min(for_inodes).min(i64::MAX as u64)
}

struct Volume {
    probe: OwnedFd,
    /// Tells it from the others. An overlay has a device of its own, but the size of what lies under it.
    blocks: u64,
    kept_free: u64,
}

pub(super) struct Reserve {
    volumes: Vec<Volume>,
    /// On the fullest, at the last look.
    pub room: i64,
    /// While there is no room: the size of each file that was open for writing at the last look, by inode.
    sizes: Option<HashMap<u64, u64>>,
    debts: Debts,
}

impl Reserve {
    pub fn new<'a>(folders: impl Iterator<Item = &'a PathBuf>) -> Self {
        let mut volumes: Vec<Volume> = Vec::new();
        for folder in folders {
            if let Ok(probe) = rustix::fs::open(folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())
                && let Ok(disk) = rustix::fs::fstatvfs(&probe)
                // Some file systems give no figures.
                && disk.f_blocks > 0
                && volumes.iter().all(|known| known.blocks != disk.f_blocks || known.is_apart(&disk))
            {
                let size = disk.f_blocks.saturating_mul(disk.f_frsize);
                let kept_free = to_keep_free(size, free_bytes(&disk));
                volumes.push(Volume { probe, blocks: disk.f_blocks, kept_free });
            }
        }
        Self { volumes, room: 0, sizes: None, debts: Debts::default() }
    }

    /// What may still be written beside `file`. `None` on a file system that is not watched.
    pub fn room_at(&self, file: BorrowedFd<'_>) -> Option<i64> {
        let disk = rustix::fs::fstatvfs(file).ok()?;
        // The size of some, such as ZFS, follows what is free in their pool.
        let now = |volume: &Volume| rustix::fs::fstatvfs(&volume.probe).ok().map(|it| it.f_blocks);
        let volume = (self.volumes.iter().find(|volume| volume.blocks == disk.f_blocks))
            .or_else(|| self.volumes.iter().find(|volume| now(volume) == Some(disk.f_blocks)))?;
        Some(volume.room_on(&disk))
    }

    /// Others may be filling the disk, so a call is blamed only for what its own files gain.
    pub fn offenders(&mut self, census: impl Fn() -> Census) -> Vec<CallId> {
        let rooms = self.volumes.iter().filter_map(|volume| {
            Some((volume.room_on(&rustix::fs::fstatvfs(&volume.probe).ok()?), volume.kept_free))
        });
        let (room, kept_free) = rooms.min().unwrap_or((i64::MAX, 0));
        let has_fallen = room < std::mem::replace(&mut self.room, room);
        if room >= 0 {
            (self.sizes, self.debts) = Default::default();
            return Vec::new();
        }
        if !has_fallen && self.sizes.is_some() {
            return Vec::new();
        }
        let census = census();
        let is_first_look = self.sizes.is_none();
        self.charge_growth(&census);
        let mut offenders = self.debts.beyond_tolerance();
        // A mapping can fill a file that no descriptor shows.
        if offenders.is_empty() && !is_first_look && room.unsigned_abs() > kept_free / 2 {
            let is_in_memory =
                |name: &str| ["/dev/", "/memfd:", "/SYSV"].iter().any(|it| name.starts_with(it));
            let maps_a_file = |thread| {
                holdings::mappings(thread)
                    .iter()
                    .any(|it| it.writes_through && !is_in_memory(&it.name))
            };
            let mappers = census.commands().filter(|(_, task)| maps_a_file(task.live_thread));
            offenders.extend(mappers.map(|(call, _)| call));
            offenders.dedup();
        }
        offenders.iter().for_each(|&call| self.forgive(call));
        offenders
    }

    fn charge_growth(&mut self, census: &Census) {
        let mut sizes = HashMap::new();
        for (call, task) in census.commands() {
            for file in holdings::files(task.live_thread, |name| name.starts_with('/')) {
                let (inode, size) = (file.stat.st_ino, space_of(&file.stat));
                if self.room_at(file.handle.as_fd()).is_some_and(|room| room < 0)
                    && file.is_writable()
                    && sizes.insert(inode, size).is_none()
                    && let Some(before) = &self.sizes
                {
                    self.debts.add(call, size as i64 - *before.get(&inode).unwrap_or(&0) as i64);
                }
            }
        }
        self.sizes = Some(sizes);
    }

    pub fn forgive(&mut self, call: CallId) {
        self.debts.0.remove(&call);
    }
}

impl Volume {
    fn room_on(&self, disk: &StatVfs) -> i64 {
        free_bytes(disk) as i64 - self.kept_free as i64
    }

    /// Whether `other`, which has the same size, is another file system all the same.
    fn is_apart(&self, other: &StatVfs) -> bool {
        rustix::fs::fstatvfs(&self.probe).is_ok_and(|own| own.f_bavail != other.f_bavail)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reserve_follows_the_size_and_leaves_a_full_disk_usable() {
        for (size, free, kept) in [
            (500_000, 100_000, 1024),
            (10_000, 9000, 500),
            (200, 200, 32),
            (8, 8, 2),
            (500_000, 300, 150),
            (500_000, 2, 64),
            (200, 20, 16),
        ] {
            assert_eq!(to_keep_free(size * MIB, free * MIB) / MIB, kept);
        }
    }
}
