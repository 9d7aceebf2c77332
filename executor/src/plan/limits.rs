//! The limits that a cell gets on this host, where its options name none.

use toolcell_sandbox::Limits;

use crate::model::{Error, LimitOptions, MIB};

/// An exabyte: far beyond any machine, and far from overflowing.
const LARGEST: u64 = 1 << 40;

impl LimitOptions {
    pub(crate) fn resolve(&self) -> Result<Limits, Error> {
        let host = rustix::system::sysinfo();
        let host_mb = host.totalram * u64::from(host.mem_unit) / MIB;
        let host_cpus = u64::from(
            rustix::thread::sched_getaffinity(None).map_err(std::io::Error::from)?.count(),
        );
        let default_cpus = if host_cpus > 4 { host_cpus - 1 } else { host_cpus };
        let checked = |name, value: Option<u64>, default| match value.unwrap_or(default) {
            value @ 1..=LARGEST => Ok(value),
            _ => Err(Error::InvalidOption {
                name,
                cause: format!("it must be above 0 and at most {LARGEST}"),
            }),
        };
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
