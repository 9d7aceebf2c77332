//! Changes of mode, owner, attributes and length, which Landlock may not govern and so are never passed on.

use std::os::fd::AsFd;

use rustix::fs::{AtFlags, FileType, Gid, Mode, OFlags, Uid, XattrFlags};
use rustix::io::Errno;

use crate::inside::arguments::{At, Subject};
use crate::inside::broker::resolve::{Object, kind_of, own_link};
use crate::inside::broker::{Outcome, Trap};
use crate::judge::{Detail, Write};
use crate::kind::Kind;
use crate::message::Change;
use crate::recorder::Intent;

use super::mode_of;

const MAX_XATTR_BYTES: u64 = 64 << 10;

impl Trap<'_> {
    pub(super) fn chmod(&mut self, subject: Subject, mode: Mode) -> Outcome<()> {
        let file = self.find_subject(subject)?;
        let is_same = mode == mode_of(file.stat.st_mode);
        let file =
            self.permit_metadata(file, if is_same { Detail::SameMode } else { Detail::None })?;
        let kind = kind_of(&file.stat);
        if kind == Kind::Link {
            return Err(Errno::OPNOTSUPP.into());
        }
        if !is_same {
            self.record_on(&file, |path| Intent::Attributes(path))?;
        }
        // Without `pidfd_getfd`, all that we have of a descriptor is a handle on its path.
        rustix::fs::fchmod(&file.fd, mode).or_else(|error| match error {
            Errno::BADF => rustix::fs::chmod(own_link(&file.fd), mode),
            error => Err(error),
        })?;
        if kind == Kind::File && !is_same && file.stat.st_nlink > 0 {
            self.list(&file.path, Change::Modified);
        }
        Ok(())
    }

    pub(super) fn chown(&mut self, subject: Subject, user: u32, group: u32) -> Outcome<()> {
        let file = self.metadata_of(subject)?;
        let user = (user != u32::MAX).then(|| Uid::from_raw(user));
        let group = (group != u32::MAX).then(|| Gid::from_raw(group));
        match rustix::fs::chownat(&file.fd, "", user, group, AtFlags::EMPTY_PATH) {
            // So a user namespace refuses an id that it lacks. Programs expect what any user would get.
            Err(Errno::INVAL) => Err(Errno::PERM.into()),
            changed => Ok(changed?),
        }
    }

    pub(super) fn set_xattr(
        &mut self,
        subject: Subject,
        name: u64,
        (value, size): (u64, u64),
        flags: XattrFlags,
    ) -> Outcome<()> {
        if size > MAX_XATTR_BYTES {
            return Err(Errno::TOOBIG.into());
        }
        let name = self.resolver.caller.path(name)?;
        let value = self.resolver.caller.bytes(value, size as usize)?;
        let file = self.metadata_of(subject)?;
        // An access list holds the mode, and `cp -p` sets it this way.
        if name == b"system.posix_acl_access" {
            self.record_on(&file, |path| Intent::Attributes(path))?;
        }
        self.make_room(&file.path, file.fd.as_fd(), size as i64)?;
        rustix::fs::setxattr(own_link(&file.fd), &name[..], &value, flags)?;
        self.count(&file.path, file.fd.as_fd(), size as i64);
        Ok(())
    }

    pub(super) fn remove_xattr(&mut self, subject: Subject, name: u64) -> Outcome<()> {
        let name = self.resolver.caller.path(name)?;
        let file = self.metadata_of(subject)?;
        Ok(rustix::fs::removexattr(own_link(&file.fd), &name[..])?)
    }

    pub(super) fn truncate(&mut self, at: At, length: i64) -> Outcome<()> {
        if length < 0 {
            return Err(Errno::INVAL.into());
        }
        let path = self.resolver.caller.path(at.path)?;
        let file = self.resolver.object(at.dir, &path, 0)?;
        match FileType::from_raw_mode(file.stat.st_mode) {
            FileType::RegularFile => {}
            FileType::Directory => return Err(Errno::ISDIR.into()),
            _ => return Err(Errno::INVAL.into()),
        }
        // Never passed on: before ABI 3, Landlock does not govern it.
        if !self.check_writable(&file.path)? {
            return Err(Errno::ROFS.into());
        }
        let write = Write::Modify(&file.path);
        self.judge_write(write, Detail::None)?;
        self.prepare(write)?;
        if length > file.stat.st_size && length as u64 > self.spec.limits.file_bytes {
            return Err(Errno::FBIG.into());
        }
        if self.may_be_saved_copy(&file.path, &file.stat) {
            return Err(Errno::ACCESS.into());
        }
        self.record_on(&file, |path| Intent::Overwrite(path))?;
        let writable = rustix::fs::open(
            own_link(&file.fd),
            OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        self.follow_growth(&file.path, file.fd.as_fd(), writable.as_fd())?;
        rustix::fs::ftruncate(writable, length as u64)?;
        self.judge.done(write);
        self.list(&file.path, Change::Modified);
        Ok(())
    }

    /// The file whose metadata may be changed. Outside the writable roots, the mount decides if there is one.
    pub(in crate::inside::broker) fn metadata_of(&mut self, subject: Subject) -> Outcome<Object> {
        let file = self.find_subject(subject)?;
        self.permit_metadata(file, Detail::None)
    }

    pub(in crate::inside::broker) fn find_subject(&mut self, subject: Subject) -> Outcome<Object> {
        Ok(match subject {
            Subject::Fd(fd) => self.resolver.object_of(self.resolver.caller.opened_fd(fd)?)?,
            Subject::Path(_, flags)
                if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 =>
            {
                return Err(Errno::INVAL.into());
            }
            Subject::Path(at, flags) => {
                let path = self.resolver.caller.path(at.path)?;
                self.resolver.object(at.dir, &path, flags)?
            }
        })
    }

    fn permit_metadata(&mut self, file: Object, detail: Detail<'_>) -> Outcome<Object> {
        let is_ours = self.check_writable(&file.path)?;
        if is_ours && file.stat.st_nlink > 0 {
            self.judge_write(Write::Metadata(&file.path, kind_of(&file.stat)), detail)?;
        }
        let has_a_name = file.path.is_absolute()
            && !(file.stat.st_nlink == 0 && file.path.to_string_lossy().starts_with("/memfd:"));
        if !is_ours && has_a_name && !self.spec.has_namespaces() {
            return Err(Errno::ROFS.into());
        }
        Ok(file)
    }
}
