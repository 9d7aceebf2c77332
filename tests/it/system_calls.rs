//! Only listed system calls can be made, and a wall that the host cannot give is named.

use crate::support::*;

in_both_isolations!(
    fn a_call_that_is_not_listed_is_absent(world: &World, host: Host) {
        // Each is given arguments that the kernel refuses, in some other way if it has the call.
        let script = python(
            "import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
for number in [435, 457, 458, 459, 467, 470, 471, 600, 0x40000027]:
    libc.syscall(number, -1, 0, -1, 0, 0, 0)
    print(errno.errorcode[ctypes.get_errno()])",
        );
        assert_eq!(host.cell(world, json!({})).sh(&script), "ENOSYS\n".repeat(9));
        assert!(!world.sh(&script).starts_with("ENOSYS"));
    }

    fn init_is_under_a_filter_too(world: &World, host: Host) {
        let cell = host.cell(world, json!({}));
        let filters = |pid: &dyn std::fmt::Display| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            status
                .lines()
                .find_map(|line| line.strip_prefix("Seccomp_filters:\t")?.parse::<u32>().ok())
                .unwrap()
        };
        assert_eq!(filters(&descendants(cell.server.pid())[1]), filters(&cell.server.pid()) + 1);
    }

    fn a_host_that_forbids_ptrace_is_said_to_lack_the_second_look(world: &World, host: Host) {
        let options = json!({"settings": {"permissions": {"deny": ["Bash(uname *)"]}}});
        let lacks = |cell: &Cell| cell.opened["unenforced"].to_string().contains("command_recheck");
        let cell = refusing(libc::SYS_ptrace, libc::EPERM, || host.cell(world, options.clone()));
        assert!(lacks(&cell) && !lacks(&host.cell(world, options)));
        cell.bash("x=uname; $x").fails("Refused to run");
    }
);
