//! The limits that a cell gets on this host, where its options name none.

use toolcell_sandbox::{Limits, Spec};

use crate::model::{Error, LimitOptions, MIB};

/// An exabyte: far beyond any machine, and far from overflowing.
const LARGEST: u64 = 1 << 40;

fn check(name: &'static str, value: u64) -> Result<u64, Error> {
    let cause = || format!("it must be above 0 and at most {LARGEST}");
    (1..=LARGEST)
        .contains(&value)
        .then_some(value)
        .ok_or_else(|| Error::InvalidOption { name, cause: cause() })
}

pub(super) fn check_disk_cap(disk_mb: u64, spec: &Spec) -> Result<u64, Error> {
    let name = "limits.disk_mb";
    if !spec.brokers_writes {
        let cause = "it needs brokered writes, since the broker counts them".into();
        return Err(Error::InvalidOption { name, cause });
    }
    check(name, disk_mb)
}

impl LimitOptions {
    pub(crate) fn resolve(&self) -> Result<Limits, Error> {
        let host = rustix::system::sysinfo();
        let host_mb = host.totalram * u64::from(host.mem_unit) / MIB;
        let host_cpus = u64::from(
            rustix::thread::sched_getaffinity(None).map_err(std::io::Error::from)?.count(),
        );
        let default_cpus = if host_cpus > 4 { host_cpus - 1 } else { host_cpus };
        let checked = |name, value: Option<u64>, default| check(name, value.unwrap_or(default));
        Ok(Limits {
            memory_bytes: checked("limits.memory_mb", self.memory_mb, host_mb / 2)? * MIB,
            processes: checked("limits.processes", self.processes, 4096)?,
            cpus: checked("limits.cpus", self.cpus.map(|cpus| cpus.ceil() as u64), default_cpus)?
                as usize,
            file_bytes: checked("limits.file_mb", self.file_mb, 16 << 10)? * MIB,
            tmp_bytes: checked("limits.tmp_mb", self.tmp_mb, host_mb / 4)? * MIB,
        })
    }
}
