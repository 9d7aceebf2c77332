//! The records of a journal. postcard encodes them by position, so fields and variants keep their order.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{FileType, Stat};
use serde::{Deserialize, Serialize};

/// Nanoseconds since 1970.
pub type Time = i128;

pub(super) const MILLISECOND: Time = 1_000_000;
/// The coarsest tick of the clock that the kernel stamps files with.
const CLOCK_TICK: Time = 10 * MILLISECOND;

pub(super) fn now() -> Time {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or(Duration::ZERO).as_nanos() as Time
}

/// One frame of a journal: a header, any ops, and once it is sealed any endings and a trailer.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// The first.
    Header(Header),
    /// A change.
    Op(Op),
    /// How the step left a path.
    End(#[serde(with = "relative")] PathBuf, Ending),
    /// The last.
    Trailer(Trailer),
}

/// What ran.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Label {
    /// The tool.
    pub name: String,
    /// The start of its command, or its file.
    pub summary: String,
}

/// What a journal is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    /// Its step.
    pub step: u64,
    /// Random. It names the files that this journal saves.
    pub id: u64,
    /// What ran.
    pub label: Label,
    /// When the step first changed something.
    pub time: Time,
    /// When this journal began. Unlike `time`, it never lies before the end of a journal that was sealed by then.
    pub began: Time,
    /// For an undo or a redo, the id of the journal that this one reverses and replaces.
    pub reverses: Option<u64>,
    /// For an undo: when that began, which is the same for all steps that it took back.
    pub undone_at: Option<Time>,
}

/// A change, with what it destroyed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Op {
    /// On the clock of [`Header::began`].
    pub time: Time,
    /// Below the working directory, as it was named at that moment.
    #[serde(with = "relative")]
    pub path: PathBuf,
    /// What was done to it.
    pub what: What,
}

/// Each [`Meta`] is from before the change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum What {
    /// The folder's entries are about to change, and with them its time.
    Entered(Meta),
    /// There was nothing.
    Created {
        /// Whether it is a folder.
        is_dir: bool,
    },
    /// It is gone. A folder was empty, unless its content is [`Content::Unneeded`].
    Removed(Meta, Content),
    /// Bytes from this offset on may have changed. The content holds those. After an append it is empty.
    Overwritten(Meta, u64, Content),
    /// Its mode or its times have changed.
    Attributes(Meta),
    /// It has moved.
    Renamed {
        /// What has moved.
        meta: Meta,
        /// Where to.
        #[serde(with = "relative")]
        to: PathBuf,
        /// For an exchange, what has moved the other way. Otherwise there was nothing.
        other: Option<Meta>,
    },
}

/// Where a file's former bytes, or a link's target, are kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// An earlier op of this step has them, or has created the file.
    Unneeded,
    /// They could not be saved.
    Lost,
    /// Here.
    Inline(#[serde(with = "serde_bytes")] Vec<u8>),
    /// In a copy.
    Copy(Saved),
    /// In the file itself, which the store has a name for. One that has other names, by which it could
    /// still be changed, has a copy too.
    Link(Saved, Option<Saved>),
}

impl What {
    /// The files in the store that it names.
    pub fn saved_files(&self) -> impl Iterator<Item = Saved> + use<> {
        let files = match self {
            Self::Removed(_, content) | Self::Overwritten(.., content) => match *content {
                Content::Copy(copy) => [Some(copy), None],
                Content::Link(link, copy) => [Some(link), copy],
                _ => [None; 2],
            },
            _ => [None; 2],
        };
        files.into_iter().flatten()
    }
}

impl Content {
    /// The saved file that holds the bytes.
    pub fn file_to_read(&self) -> Option<&Saved> {
        match self {
            Self::Copy(saved) | Self::Link(_, Some(saved)) | Self::Link(saved, None) => Some(saved),
            Self::Unneeded | Self::Lost | Self::Inline(_) => None,
        }
    }
}

/// A file in the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    /// The journal that saved it.
    pub journal: u64,
    /// Counts that journal's files.
    pub index: u64,
    /// With `modified`, this shows damage.
    pub size: u64,
    /// Its modification time.
    pub modified: Time,
}

/// What `stat` says of an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// With its type.
    pub mode: u32,
    /// In bytes.
    pub size: u64,
    /// The bytes that it takes on disk.
    pub allocated: u64,
    /// The modification time.
    pub modified: Time,
    /// The access time.
    pub accessed: Time,
    /// The change time, which no program can set.
    pub changed: Time,
    /// Its inode.
    pub inode: u64,
    /// How many names it has.
    pub links: u64,
}

impl From<Stat> for Meta {
    #[allow(clippy::useless_conversion, reason = "the fields' types differ between architectures")]
    fn from(stat: Stat) -> Self {
        let time = |seconds: i64, nanoseconds: u64| {
            Time::from(seconds) * 1000 * MILLISECOND + Time::from(nanoseconds)
        };
        // A file that is made again is the undoing user's, and must not run as that user.
        let is_foreign = stat.st_mode & (libc::S_ISUID | libc::S_ISGID) != 0
            && FileType::from_raw_mode(stat.st_mode).is_file()
            && stat.st_uid != rustix::process::geteuid().as_raw();
        Self {
            mode: stat.st_mode & !if is_foreign { libc::S_ISUID | libc::S_ISGID } else { 0 },
            size: stat.st_size as u64,
            allocated: stat.st_blocks as u64 * 512,
            modified: time(stat.st_mtime, stat.st_mtime_nsec),
            accessed: time(stat.st_atime, stat.st_atime_nsec),
            changed: time(stat.st_ctime, stat.st_ctime_nsec),
            inode: stat.st_ino,
            links: stat.st_nlink.into(),
        }
    }
}

impl Meta {
    /// Its type.
    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Whether the two agree in all that undo restores, short of reading them. A folder's time does not count.
    pub fn looks_like(&self, other: &Self) -> bool {
        self.mode == other.mode
            && (self.kind().is_dir() || (self.size, self.modified) == (other.size, other.modified))
    }

    /// Whether a file that was like this at `time` surely has not been written since.
    pub fn is_untouched(&self, time: Time, now: &Self) -> bool {
        // A write within one tick of the last would leave the same times.
        self.looks_like(now)
            && (self.inode, self.changed) == (now.inode, now.changed)
            && time - self.changed > CLOCK_TICK
    }
}

/// How a step left a path. Anything else there is somebody's later work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    /// There was nothing.
    Absent,
    /// A folder in which the step changed entries.
    Folder,
    /// A folder that the step made, so that each entry in it has an ending.
    NewFolder,
    /// An entry that the step changed.
    Entry {
        /// How it was.
        meta: Meta,
        /// Whether a process that the step left running still had it open for writing.
        is_open: bool,
        /// For git's index, a digest of what is staged.
        staged: Option<[u8; 32]>,
        /// For the first few small files, so that `diff` can show them after they have changed again.
        #[serde(with = "serde_bytes")]
        content: Option<Vec<u8>>,
    },
    /// It lay in a folder that could not be entered.
    Unreachable,
    /// It had changed again by the time that a killed step was sealed.
    ChangedSince,
}

/// What a step did to a path, all in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Net {
    /// It is new.
    Created,
    /// It differs.
    Modified,
    /// It is gone.
    Deleted,
}

/// What a step did. Its undo and its redo keep the same tally.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// How many files were created, modified and deleted, in that order. A moved folder counts as one.
    pub files: [u64; 3],
    /// The first of those.
    pub listed: Vec<(Vec<u8>, Net)>,
    /// How many other folders were made, changed or removed.
    pub folders: u64,
    /// Whether anything changed in a git folder, which the fields above leave out.
    pub changes_git: bool,
    /// How many files from before the step were removed or emptied, apart from build output.
    pub destroyed: u64,
    /// Whether a repository has lost objects other than to packing.
    pub destroys_git: bool,
    /// The first folders in which changes were not recorded: relative, or absolute if outside the tree.
    pub skipped: Vec<Vec<u8>>,
    /// Why some changes cannot be undone.
    pub problem: Option<String>,
}

/// The end of a sealed journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trailer {
    /// The offset at which the ops end.
    pub ops_end: u64,
    /// How many there are. Any before those only took back an interrupted reversal, and do not count.
    pub ops: u64,
    /// How many of the last are those of a reversal that was interrupted.
    pub interrupted_ops: u64,
    /// On the clock of [`Header::began`].
    pub ended: Time,
    /// The size of the files that it has saved.
    pub saved_bytes: u64,
    /// Other journals whose saved files its ops name.
    pub inherits: Vec<u64>,
    /// What the step did.
    pub tally: Tally,
}

/// What the executor gives the recorder.
#[derive(Serialize, Deserialize)]
pub struct Settings {
    /// Where the cell sees the tree.
    pub workdir: PathBuf,
    /// The most that one step may save.
    pub cap_bytes: u64,
}

/// What the recorder answers when a call is over.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` if nothing has changed, or if not even that could be recorded.
    pub step: Option<u64>,
    /// Without its list.
    pub tally: Tally,
    /// Whether the step has left the working directory with nothing but hidden entries.
    pub leaves_nothing: bool,
}

/// A path as bytes. Reading refuses one that could lead out of the tree.
mod relative {
    use std::ffi::OsString;
    use std::os::unix::ffi::{OsStrExt, OsStringExt};
    use std::path::{Path, PathBuf};

    use serde::de::Error;
    use serde::{Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(path.as_os_str().as_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        let bytes: Vec<u8> = serde_bytes::deserialize(deserializer)?;
        let is_name = |part: &[u8]| !matches!(part, b"" | b"." | b"..");
        if !bytes.is_empty() && !bytes.split(|&byte| byte == b'/').all(is_name) {
            return Err(D::Error::custom("a path leads out of the working directory"));
        }
        Ok(OsString::from_vec(bytes).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_in_a_journal_leads_out_of_the_tree() {
        for (path, is_read) in [("", true), ("a/..b", true), ("/etc", false), ("a/../..", false)] {
            let bytes = postcard::to_stdvec(&Record::End(path.into(), Ending::Absent)).unwrap();
            assert_eq!(postcard::from_bytes::<Record>(&bytes).is_ok(), is_read, "{path}");
        }
    }
}
