//! Every hog here is bounded, and ends by itself even if the limit fails.

use crate::support::*;

fn hog(megabytes: u32, seconds: u32) -> String {
    format!("python3 -c 'import time; x = b\"x\" * ({megabytes} << 20); time.sleep({seconds})'")
}

as_both!(
    fn memory_is_limited_for_the_cell_as_a_whole(world: &World) {
        let cell = world.cell_with(json!({"limits": {"memory_mb": 150}}));
        cell.sh(&hog(60, 1));
        let three_at_once = format!("{0} & {0} & {0} & wait", hog(60, 20));
        assert_eq!(
            cell.bash(&three_at_once).fails("memory limit of 150 MiB")["data"]["limit"],
            "memory"
        );
        assert_eq!(cell.sh("echo usable"), "usable\n");
    }

    fn pages_shared_by_forks_count_once(world: &World) {
        let cell = world.cell_with(json!({"limits": {"memory_mb": 150}}));
        cell.sh(&python(
            "import os, time\nx = b'x' * (60 << 20)\nos.fork(); os.fork(); time.sleep(0.5)",
        ));
    }

    fn a_memfd_counts_once_whether_or_not_it_is_mapped(world: &World) {
        let cell = world.cell_with(json!({"limits": {"memory_mb": 100}}));
        let holding = |megabytes, rest: &str| {
            let fill = format!(
                "fd = os.memfd_create('held')\nfor _ in range({megabytes}): os.write(fd, bytes(1 << 20))"
            );
            python(&format!("import ctypes, mmap, os, time\n{fill}\n{rest}"))
        };
        cell.sh(&holding(65, "m = mmap.mmap(fd, 0); m.find(b'x'); os.fork(); time.sleep(0.5)"));
        let not_dumpable = holding(
            0,
            "ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.posix_fallocate(fd, 0, 200 << 20); time.sleep(20)",
        );
        for script in [holding(200, "time.sleep(20)"), not_dumpable] {
            assert_eq!(cell.bash(&script).fails("100 MiB")["data"]["limit"], "memory");
        }
    }

    #[needs(Namespaces)]
    fn system_v_segments_count_and_go_with_the_call_that_is_ended(world: &World) {
        let cell = world.cell_with(json!({"limits": {"memory_mb": 100}}));
        let leave_one = python(
            "import ctypes\nc = ctypes.CDLL(None); c.shmat.restype = ctypes.c_void_p\n\
             ctypes.memset(c.shmat(c.shmget(0, 30 << 20, 0o600), None, 0), 1, 30 << 20)",
        );
        let left = || cell.sh("tail -n +2 /proc/sysvipc/shm").lines().count();
        cell.sh(&format!("{leave_one}\nsleep 0.3"));
        assert_eq!(left(), 1);
        let many = cell.bash(&format!("for i in {{1..6}}; do {leave_one}\ndone; sleep 20"));
        assert_eq!(many.fails("100 MiB")["data"]["limit"], "memory");
        assert!(left() <= 1);
    }

    fn a_hog_that_was_left_running_is_ended_and_reported(world: &World) {
        let cell = world.cell_with(json!({"limits": {"memory_mb": 100}}));
        cell.sh(&format!("(sleep 0.2; {}) &", hog(200, 20)));
        eventually("a note", || cell.bash("true").ok().text().contains("memory limit"));
    }

    fn processes_and_threads_are_limited(world: &World) {
        let cell = world.cell_with(json!({"limits": {"processes": 30}}));
        cell.sh("for i in {1..20}; do sleep 0.3 & done; wait");
        let threads = python(
            "import threading, time\nfor _ in range(60): threading.Thread(target=time.sleep, args=[20]).start()",
        );
        for script in ["for i in {1..200}; do sleep 20 & done; wait", &threads] {
            assert_eq!(cell.bash(script).fails("30 processes")["data"]["limit"], "processes");
            assert_eq!(cell.sh("echo usable"), "usable\n");
        }
    }

    fn cpus_are_limited_and_cannot_be_won_back(world: &World) {
        let script = python(
            "import os\nos.sched_setaffinity(0, range(1024))\nprint(len(os.sched_getaffinity(0)))",
        );
        assert_eq!(world.cell_with(json!({"limits": {"cpus": 1}})).sh(&script), "1\n");
        assert_eq!(
            world.cell_with(json!({"limits": {"cpus": 1024}})).sh("nproc"),
            world.sh("nproc")
        );
    }

    fn the_size_of_a_file_is_limited(world: &World) {
        let cell = world.cell_with(json!({"limits": {"file_mb": 1}}));
        cell.sh("head -c 1000000 /dev/zero >fits");
        for script in [
            "ulimit -f unlimited; head -c 3000000 /dev/zero >big",
            &python("open('big', 'w').write('x' * 3000000)"),
        ] {
            assert_eq!(cell.bash(script).fails("1 MiB")["data"]["limit"], "file");
            assert_eq!(world.bytes("big").len(), 1 << 20);
        }
    }

    #[needs(Namespaces)]
    fn the_private_folders_share_one_limit(world: &World) {
        let cell = world.cell_with(json!({"limits": {"tmp_mb": 8}}));
        cell.sh("head -c 3000000 /dev/zero | tee /tmp/a >/dev/shm/a");
        assert_eq!(
            cell.bash("head -c 3000000 /dev/zero >~/a").fails("8 MiB")["data"]["limit"],
            "tmp"
        );
        cell.sh("rm /tmp/a && head -c 3000000 /dev/zero >~/a");
    }

    fn limits_are_on_by_default(world: &World) {
        let cell = world.cell();
        assert_eq!(cell.opened["limits"]["processes"], 4096);
        assert_eq!(cell.sh("ulimit -Hf; ulimit -v"), format!("{}\nunlimited\n", 16 << 20));
    }

    #[needs(Java, Node)]
    fn runtimes_that_reserve_address_space_start_under_a_gigabyte(world: &World) {
        let cell = world.cell_with(json!({"limits": {"memory_mb": 1024}}));
        let wasm =
            "node -p 'new WebAssembly.Memory({initial: 1, maximum: 65536}).buffer.byteLength'";
        assert_eq!(cell.sh(wasm), "65536\n");
        cell.sh("java -version");
    }
);
