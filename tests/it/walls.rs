//! Each layer of the cell, with the same action shown to succeed where it is allowed.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;

use crate::support::*;

/// A command that prints the errno of a raw system call, or 0.
fn errno_of(number: libc::c_long, arguments: &str) -> String {
    python(&format!(
        "import ctypes\nlibc = ctypes.CDLL(None, use_errno=True)\nprint(ctypes.get_errno() if libc.syscall({number}, {arguments}) < 0 else 0)"
    ))
}

as_both!(
    #[needs(Namespaces)]
    fn files_outside_the_workdir_are_out_of_reach(world: &World) {
        let cell = world.cell();
        for secret in [world.outside.join("secret"), world.home.join(".ssh/key")] {
            world.write(&secret, "made up");
            world.sh(&format!("ln -sfn {} link; cat link", secret.display()));
            for path in [secret.as_path(), Path::new("link")] {
                cell.bash(&format!("cat {}", path.display())).fails("No such file");
                cell.bash(&format!("echo x >{}", path.display())).fails("No such file");
                assert_eq!(cell.read(path).fails("Refused")["denials"][0]["action"], "read");
                assert_eq!(cell.write(path, "x").fails("Refused")["denials"][0]["action"], "write");
                cell.call("Grep", json!({"pattern": "made", "path": path})).fails("Refused");
            }
            cell.call(
                "Glob",
                json!({"pattern": format!("{}/*", secret.parent().unwrap().display())}),
            )
            .fails("Refused");
            assert_eq!(world.read(&secret), "made up");
        }
        cell.write("../beside", "x").fails("Refused");
        cell.bash("echo x >../beside");
        assert!(!world.exists("../beside"));
        cell.sh("echo x >inside && cat inside");
    }

    #[needs(Namespaces)]
    fn the_root_holds_only_the_allow_list(world: &World) {
        let allowed = "bin dev etc lib lib32 lib64 libx32 nix opt proc run sbin sys tmp usr var";
        for name in world.cell().sh("ls -A /").lines() {
            assert!(allowed.split(' ').any(|dir| dir == name), "/{name} is visible");
        }
    }

    #[needs(Namespaces)]
    fn system_folders_and_devices_are_read_only(world: &World) {
        let cell = world.cell();
        for dir in ["/", "/usr", "/etc", "/dev"] {
            cell.sh(&python(&format!(
                "import os\nassert os.statvfs('{dir}').f_flag & os.ST_RDONLY"
            )));
        }
        // Each mode is the one that the file has already.
        cell.bash("chmod 666 /dev/null").fails("Read-only");
        cell.bash("chmod 444 /proc/version").fails("chmod");
        cell.bash("test -w /proc/sys/kernel/core_pattern || exit 9").fails("Exit code 9");
        cell.sh("echo x >/dev/null && cat /etc/passwd /proc/version");
    }

    #[needs(Namespaces)]
    fn roots_private_files_are_hidden(world: &World) {
        let cell = world.cell();
        cell.sh("test -e /etc/shadow && head -c1 /etc/passwd");
        for file in ["/etc/shadow", "/proc/slabinfo"] {
            cell.bash(&format!("head -c0 {file}")).fails("head");
        }
        cell.read("/etc/shadow").fails("Permission denied");
    }

    #[needs(Namespaces)]
    fn landlock_refuses_what_the_mounts_would_allow(world: &World) {
        // This folder is a writable mount of the user's own, but Landlock grants only plain files in it.
        let cell = world.cell();
        let attempt = |dir: &str| {
            cell.bash(&format!("cp /bin/true {dir}/program && {dir}/program && mkdir {dir}/dir"))
        };
        attempt("/run/toolcell/report").fails("Permission denied");
        attempt("/tmp").ok();
    }

    fn the_hosts_network_is_out_of_reach(world: &World) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect =
            format!("exec 3<>/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port());
        world.sh(&connect);
        let cell = world.cell();
        cell.bash(&connect).fails("Connection refused");
        assert_eq!(cell.sh("awk 'NR > 2 && $2 + $10 > 0 {print $1}' /proc/net/dev"), "lo:\n");
    }

    fn a_hosts_socket_in_the_workdir_is_closed_or_declared(world: &World) {
        let path = world.work.join("host.sock");
        let _listener = UnixListener::bind(&path).unwrap();
        world.own(&path);
        let connect = python("import socket\nsocket.socket(socket.AF_UNIX).connect('host.sock')");
        world.sh(&connect);
        let cell = world.cell();
        let declared = cell.opened["unenforced"]
            .as_array()
            .unwrap()
            .contains(&json!("unix_sockets_in_workdir"));
        assert_eq!(cell.bash(&connect)["is_error"], !declared);
    }

    #[needs(Namespaces)]
    fn every_namespace_is_new_and_the_user_is_the_same(world: &World) {
        let cell = world.cell();
        for kind in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
            let script = format!("readlink /proc/self/ns/{kind}");
            assert_ne!(cell.sh(&script), world.sh(&script));
        }
        assert_eq!(cell.sh("id -u"), world.sh("id -u"));
        let probe = format!("kill -0 {}", cell.server.pid());
        cell.bash(&probe).fails("No such process");
        world.sh(&probe);
    }

    #[needs(Namespaces)]
    fn commands_have_no_capabilities_and_gain_none(world: &World) {
        let status = world
            .cell()
            .sh("grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status | cut -f2 | xargs");
        assert_eq!(status, format!("{}1 2\n", "0000000000000000 ".repeat(5)));
    }

    #[needs(Namespaces)]
    fn the_cells_own_processes_cannot_be_inspected(world: &World) {
        let cell = world.cell();
        for pid in ["1", "$PPID"] {
            cell.bash(&format!("head -c1 /proc/{pid}/maps")).fails("Permission denied");
        }
        cell.sh("head -c1 /proc/$$/maps");
    }

    fn the_environment_is_an_allow_list(world: &World) {
        let mut command = world.toolcell(&["serve"]);
        command.env("MADE_UP_TOKEN", "made-up-value").env("LC_TIME", "C");
        let cell = Server::start(command, &world.work).open(json!({"env": {"GIVEN": "yes"}}));
        let everything = cell.sh("cat /proc/*/environ 2>/dev/null | tr '\\0' '\\n'");
        assert!(!everything.contains("made-up-value"));
        assert_eq!(cell.sh("echo $GIVEN $LC_TIME"), "yes C\n");
    }

    fn inherited_descriptors_are_closed(world: &World) {
        let script = |runner: &str| format!("exec 7<../outside; {runner} ls /proc/self/fd | xargs");
        assert_has(world.sh(&script("")), " 7");
        assert_eq!(world.sh(&script(&format!("{} run --", world.installed_binary()))), "0 1 2 3\n");
        assert_eq!(world.cell().sh("ls /proc/self/fd | xargs"), "0 1 2 3\n");
    }

    #[needs(Namespaces)]
    fn seccomp_closes_the_kernels_dangerous_corners(world: &World) {
        let cell = world.cell();
        // Apart from the first, the arguments are invalid, so the host answers with another error.
        for (number, arguments, refusal) in [
            (libc::SYS_unshare, libc::CLONE_NEWUSER.to_string(), libc::EPERM),
            (libc::SYS_clone, format!("{}, 0", libc::CLONE_NEWUSER | libc::CLONE_FS), libc::EPERM),
            (libc::SYS_clone3, "0, 0".into(), libc::ENOSYS),
            (libc::SYS_mount, "0, 0, 0, 0, 0".into(), libc::EPERM),
            (libc::SYS_setns, "-1, 0".into(), libc::EPERM),
            (libc::SYS_keyctl, "9999".into(), libc::ENOSYS),
            (libc::SYS_io_uring_enter, "-1, 0, 0, 0, 0, 0".into(), libc::ENOSYS),
            (libc::SYS_seccomp, "1, 8, 0".into(), libc::EPERM),
            (
                libc::SYS_ioctl,
                format!("-1, ctypes.c_ulong({} | 1 << 32), 0", libc::TIOCSTI),
                libc::EPERM,
            ),
            (libc::SYS_socket, format!("{}, 99, 0", libc::AF_VSOCK), libc::EPERM),
        ] {
            let script = errno_of(number, &arguments);
            assert_eq!(cell.sh(&script), format!("{refusal}\n"), "system call {number}");
            assert_ne!(
                world.sh(&script),
                format!("{refusal}\n"),
                "system call {number} on the host"
            );
        }
        assert_eq!(cell.sh(&errno_of(libc::SYS_bpf, "-1, 0, 0")), format!("{}\n", libc::EPERM));
        assert_eq!(
            cell.sh(&errno_of(libc::SYS_getpid | 0x4000_0000, "0")),
            format!("{}\n", libc::ENOSYS)
        );
    }

    #[needs(Namespaces)]
    fn a_layer_that_fails_is_named_and_nothing_runs(world: &World) {
        for (syscall, step) in [
            (libc::SYS_setsid, "launch"),
            (libc::SYS_open_tree, "mounts"),
            (libc::SYS_pivot_root, "mounts"),
            (libc::SYS_mount_setattr, "mounts"),
            (libc::SYS_capset, "capabilities"),
            (libc::SYS_landlock_create_ruleset, "landlock"),
            (libc::SYS_landlock_add_rule, "landlock"),
            (libc::SYS_landlock_restrict_self, "landlock"),
            (libc::SYS_prlimit64, "limits"),
            (libc::SYS_seccomp, "seccomp"),
        ] {
            let (server, run) = refusing(syscall, libc::EPERM, || {
                (
                    world.server(),
                    world
                        .toolcell(&["run", "--isolation", "namespaces", "touch", "ran"])
                        .output()
                        .unwrap(),
                )
            });
            let error =
                server.error("cell/open", server.open_params(json!({"isolation": "namespaces"})));
            assert_eq!(
                (&error["data"]["kind"], &error["data"]["step"]),
                (&json!("setup_failed"), &json!(step)),
                "{error}"
            );
            assert_eq!(run.status.code(), Some(125));
            assert_has(String::from_utf8_lossy(&run.stderr), "Fix: ");
            assert!(!world.exists("ran"));
        }
    }
);

as_one!(
    User,
    /// Not for `Who::Root`, which may itself need `unshare` to start.
    fn a_host_without_user_namespaces_is_told_the_fix(world: &World) {
        let server = refusing(libc::SYS_unshare, libc::EPERM, || world.server());
        let error =
            server.error("cell/open", server.open_params(json!({"isolation": "namespaces"})));
        assert_eq!(error["data"]["step"], "namespaces");
        assert_has(error["data"]["fix"].as_str().unwrap(), "user.max_user_namespaces");
    }
);

as_one!(
    Root,
    #[needs(Namespaces)]
    fn without_id_mapping_etc_is_covered_and_the_gap_is_declared(world: &World) {
        // Root of a user namespace owns root's files, but may not map them away.
        let mut command = world.command("unshare");
        command.args(["--user", "--map-root-user", env!("CARGO_BIN_EXE_toolcell"), "serve"]);
        let cell = Server::start(command, &world.work).open(json!({}));
        assert_has(cell.opened["unenforced"].to_string(), "private_system_files");
        assert_eq!(cell.sh("stat -c %a /etc/shadow; head -c4 /etc/passwd"), "0\nroot");
        cell.bash("head -c0 /etc/shadow").fails("Permission denied");
    }
);
