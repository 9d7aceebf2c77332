//! Stands in for the hosts that withhold namespaces.

use std::collections::BTreeMap;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use super::{Cell, Need, Server, Value, World, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Host {
    Namespaces,
    /// Asked for by name, on a host that withholds nothing.
    Landlock,
    /// No namespaces, no mounts and no `pidfd_getfd`; root lacks CAP_SYS_ADMIN and CAP_SYS_PTRACE.
    Docker,
    /// Namespaces, but no mounts in them.
    Ubuntu,
}

/// Installs the filter in its first argument, and then runs the rest.
const LAUNCHER: &str = "
import ctypes, os, struct, sys
libc, program = ctypes.CDLL(None), bytes.fromhex(sys.argv[1])
code = ctypes.create_string_buffer(program)
for capability in 19, 21:
    libc.prctl(24, capability, 0, 0, 0)
assert libc.prctl(38, 1, 0, 0, 0) == 0 == libc.prctl(22, 2, struct.pack('HP', len(program) // 8, ctypes.addressof(code)), 0, 0)
os.execv(sys.argv[2], sys.argv[2:])";

impl Host {
    pub fn isolation(self) -> &'static str {
        if self == Self::Namespaces { "namespaces" } else { "landlock" }
    }

    pub const fn needs(self) -> &'static [Need] {
        if matches!(self, Self::Namespaces) { &[Need::Namespaces] } else { &[] }
    }

    fn refused(self) -> &'static [libc::c_long] {
        use libc::*;
        match self {
            Self::Namespaces | Self::Landlock => &[],
            Self::Docker => &[
                SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_open_tree,
                SYS_fsopen, SYS_pidfd_getfd, SYS_kcmp, SYS_process_vm_readv,
            ],
            Self::Ubuntu => &[SYS_mount],
        }
    }

    pub fn toolcell(self, world: &World, arguments: &[&str]) -> std::process::Command {
        if self.refused().is_empty() {
            return world.toolcell(arguments);
        }
        let rules: BTreeMap<_, _> = self.refused().iter().map(|&call| (call, vec![])).collect();
        let refusal = SeccompAction::Errno(libc::EPERM as u32);
        let filter = SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            refusal,
            std::env::consts::ARCH.try_into().unwrap(),
        );
        let program: BpfProgram = filter.unwrap().try_into().unwrap();
        let bytes = program.iter().flat_map(|op| {
            [&op.code.to_ne_bytes()[..], &[op.jt, op.jf], &op.k.to_ne_bytes()].concat()
        });
        let mut command = world.command("python3");
        command
            .args([
                "-Sc",
                LAUNCHER,
                &bytes.map(|byte| format!("{byte:02x}")).collect::<String>(),
                &world.installed_binary(),
            ])
            .args(arguments);
        command
    }

    pub fn server(self, world: &World) -> Server {
        Server::start(self.toolcell(world, &["serve"]), &world.work)
    }

    /// Only [`Host::Landlock`] names its isolation; on the others toolcell must find it.
    #[track_caller]
    pub fn open(self, server: &Server, mut options: Value) -> Cell {
        if self == Self::Landlock {
            options["isolation"] = json!("landlock");
        }
        let cell = server.open(options);
        assert_eq!(cell.opened["isolation"], self.isolation());
        cell
    }

    #[track_caller]
    pub fn cell(self, world: &World, options: Value) -> Cell {
        self.open(&self.server(world), options)
    }
}
