//! What each protection that a cell can lack means, and how to get it on this host.

use std::fs;
use std::path::Path;

use toolcell_executor::Isolation;

pub const CGROUP_FIX: &str = "start toolcell alone in a delegated cgroup: systemd-run --user --scope -p Delegate=yes toolcell ...";

/// What is open, and the fix. `None` for a fix is the one for namespaces.
pub fn describe(name: &str, isolation: Isolation) -> (&'static str, Option<&'static str>) {
    match name {
        "private_tmp" => {
            ("/tmp is closed; programs must use $TMPDIR, whose size is not limited", None)
        }
        "private_processes" => ("the host's processes and their arguments can be listed", None),
        "private_loopback" => ("the host can reach a cell's servers, and ports are shared", None),
        "private_file_names" => {
            ("a name outside the cell can be tested for and its size seen", None)
        }
        "second_wall" => ("the broker alone holds Read rules, metadata, sockets and signals", None),
        "unix_sockets_in_workdir" => (
            "a host's socket inside a visible folder accepts connections",
            Some("use Linux 7.1 or later, or keep the host's sockets out of the working directory"),
        ),
        "private_system_files" if isolation == Isolation::Landlock => (
            "root's private files outside /etc can be read",
            Some("run toolcell as an ordinary user"),
        ),
        "private_system_files" => (
            "root's private files outside /etc can be read",
            Some("run toolcell as an ordinary user, or on a file system with ID-mapped mounts"),
        ),
        "command_recheck" => (
            "a program's arguments are judged before it starts, and not again once it is loaded",
            Some(
                "let toolcell use ptrace: set kernel.yama.ptrace_scope to 0 or 1, and allow it in any profile around it",
            ),
        ),
        _ => ("see the threat model", Some("change the settings that cause it")),
    }
}

pub fn namespaces_fix(asked: Isolation) -> &'static str {
    let is = |sysctl: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{sysctl}")).is_ok_and(|text| text.trim() == value)
    };
    if asked == Isolation::Landlock {
        "use the isolation auto"
    } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()) {
        "start the container with --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined; that weakens the container itself, so it is rarely worth it"
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        "install toolcell as /usr/local/bin/toolcell, then: sudo install -m644 packaging/apparmor/toolcell /etc/apparmor.d/ && sudo apparmor_parser -r /etc/apparmor.d/toolcell"
    } else if is("user/max_user_namespaces", "0") {
        "sudo sysctl user.max_user_namespaces=15000"
    } else if is("kernel/unprivileged_userns_clone", "0") {
        "sudo sysctl kernel.unprivileged_userns_clone=1"
    } else {
        "let toolcell call unshare, mount and pivot_root in any seccomp or security profile around it"
    }
}
