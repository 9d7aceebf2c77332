//! The cap on a cell's growth, and the room that it leaves free. Each writer stops by itself too.

use crate::support::*;

fn capped(world: &World, host: Host, megabytes: u64) -> Cell {
    host.cell(world, json!({"limits": {"disk_mb": megabytes}, "history": true}))
}

fn write(megabytes: u32, name: &str) -> String {
    format!("head -c {megabytes}M /dev/zero >{name}")
}

#[track_caller]
fn is_stopped(reply: Reply) {
    assert_eq!(reply.fails("disk limit")["data"]["limit"], "disk");
}

/// Runs a script on the host, in a working directory that is a file system of its own. `$t` is toolcell.
fn on_small_disk(world: &World, options: &str, script: &str) -> String {
    let script = format!(
        "exec 2>&1; mount -t tmpfs -o {options} small . && cd $PWD || exit; export TMPDIR=$PWD/../outside; t={}\n{script}",
        world.installed_binary()
    );
    let output = world.command("unshare").args(["-rm", "bash", "-c", &script]).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

in_both_isolations!(
    fn growth_is_capped_across_calls_and_removing_makes_room(world: &World, host: Host) {
        world.write("notes", "the person's");
        world.write("large", vec![1; 30 << 20]);
        let cell = capped(world, host, 10);
        assert_eq!(cell.opened["limits"]["disk_mb"], 10);
        cell.sh("echo more >>large");
        cell.sh(&write(4, "a"));
        cell.sh(&write(4, "b"));
        is_stopped(cell.bash(&write(4, "c")));
        for script in ["echo new >notes", "echo new >>notes", "touch d", "mkdir d", "ln -s a d"] {
            is_stopped(cell.bash(script));
        }
        is_stopped(cell.write("d", "text"));
        assert_eq!(cell.bash("touch d; true").ok()["data"]["limit"], "disk");
        assert_eq!(cell.sh("cat notes; mv b moved; rm moved c"), "the person's");
        cell.sh(&write(4, "b"));
        // Replacing a file adds only the difference.
        cell.sh(&format!(
            "for i in 1 2 3 4 5; do {}; {}; mv c d; done",
            write(4, "b"),
            write(1, "c").replace("1M", "500K")
        ));
        host.cell(world, json!({})).sh(&write(20, "without-a-cap"));
    }

    fn a_writer_is_ended_while_it_runs_and_others_are_left_alone(world: &World, host: Host) {
        let cell = capped(world, host, 20);
        let server =
            cell.job("exec >server.log; for i in {1..600}; do echo served; sleep 0.05; done");
        let slowly = "for i in {1..200}; do head -c 1M /dev/zero; sleep 0.01; done";
        is_stopped(cell.bash(&format!("{slowly} >big; touch went-on")));
        assert!(!world.exists("went-on"));
        assert!((20 << 20..100 << 20).contains(&world.bytes("big").len()));
        assert_eq!(cell.request("job/output", json!({"job_id": server}))["running"], true);

        cell.sh("rm big");
        let job = json!({"job_id": cell.job(&format!("{slowly} >big"))});
        eventually("its end", || cell.request("job/output", job.clone())["limit"] == "disk");
        cell.sh(&format!("rm big; ({slowly} >big) >/dev/null 2>&1 &"));
        eventually("a note", || cell.bash("true").ok().text().contains("disk limit"));
    }

    fn every_way_to_take_space_counts(world: &World, host: Host) {
        let holding = |code: &str| {
            python(&format!("import mmap, os, tempfile, time\nM = 1 << 20\n{code}\ntime.sleep(20)"))
        };
        for script in [
            "fallocate -l 1G big".into(),
            "for i in {1..3000}; do : >$i; done".into(),
            "mkdir {1..3000}".into(),
            write(3, "~/.cache/pip/big"),
            holding("f = tempfile.TemporaryFile(dir='.', buffering=0); f.write(bytes(3 * M))"),
            holding("f = open('f', 'wb', 0); os.remove('f'); f.write(bytes(3 * M))"),
            holding("f = os.open('f', os.O_WRONLY | os.O_CREAT, 0); os.write(f, bytes(3 * M))"),
            holding(
                "os.mkdir('d'); f = open('d/f', 'wb', 0); os.chmod('d', 0); f.write(bytes(3 * M))",
            ),
            holding(
                "f = open('f', 'w+b'); f.truncate(3 * M); m = mmap.mmap(f.fileno(), 0); f.close(); time.sleep(0.3); m[:] = b'x' * 3 * M",
            ),
            holding(
                "kept = []\nfor _ in range(9):\n with open('f', 'wb') as f: f.write(bytes(M // 2))\n kept.append(open('f')); os.remove('f')",
            ),
        ] {
            let reply = capped(world, host, 1).bash(&script);
            assert_eq!(reply["data"]["limit"], "disk", "{script}: {}", reply.text());
            world.sh("chmod -R u+rwx .; find . -mindepth 1 -delete");
        }
        capped(world, host, 1).sh(&format!(
            "truncate -s 1G sparse; for i in {{1..20}}; do {}; rm f; done",
            write(1, "f").replace("1M", "600K")
        ));
    }

    fn what_the_user_removes_or_undoes_is_room_again(world: &World, host: Host) {
        let cell = capped(world, host, 10);
        cell.sh(&write(8, "first"));
        world.sh("rm first");
        cell.sh(&write(8, "second"));
        is_stopped(cell.bash(&write(8, "third")));
        cell.request("history/undo", json!({}));
        cell.sh(&write(1, "fourth"));
    }

    fn a_file_tool_that_would_pass_the_cap_changes_nothing(world: &World, host: Host) {
        world.write("notes", "the person's");
        let cell = capped(world, host, 1);
        cell.read("notes").ok();
        is_stopped(cell.write("notes", &"x".repeat(2 << 20)));
        assert_eq!(world.sh("ls -A; cat notes"), "notes\nthe person's");
        cell.write("notes", &"x".repeat(512 << 10)).ok();
    }

    #[needs(Namespaces)]
    fn without_a_cap_a_cell_stops_short_of_filling_the_disk(world: &World, host: Host) {
        let run = format!("$t run --no-history --isolation {}", host.isolation());
        let slowly = "for i in {1..200}; do head -c 1M /dev/zero; sleep 0.01; done >big";
        let mut attempts =
            vec![format!("{run} bash -c '{slowly}'"), format!("{run} fallocate -l 127M big")];
        attempts.extend(
            (host == Host::Namespaces).then(|| format!("{run} --writes direct bash -c '{slowly}'")),
        );
        for attempt in attempts {
            let script = format!(
                "{attempt}; head -c 4M /dev/zero >host && {run} rm big && {run} touch new && ls"
            );
            let said = on_small_disk(world, "size=128m", &script);
            assert_has(&said, "the disk is nearly full");
            assert!(said.ends_with("\nhost\nnew\n"), "{said}");
        }
        let flood = format!(
            "{run} bash -c 'for i in {{1..3000}}; do : >$i || exit; done'; touch host && ls host"
        );
        let said = on_small_disk(world, "size=128m,nr_inodes=2000", &flood);
        assert!(said.contains("the disk is nearly full") && said.ends_with("\nhost\n"), "{said}");
        // One that is nearly full to begin with stays usable.
        let script = format!("head -c 100M /dev/zero >host; {run} sh -c '{}'; ls", write(4, "new"));
        let said = on_small_disk(world, "size=128m", &script);
        assert!(said.ends_with("host\nnew\n") && !said.contains("full"), "{said}");
    }
);

as_both!(
    fn run_fails_once_it_has_passed_the_cap_however_quickly(world: &World) {
        let run = |megabytes| {
            let mut run =
                world.toolcell(&["run", "--disk-mb", "2", "sh", "-c", &write(megabytes, "file")]);
            run.output().unwrap()
        };
        assert!(run(1).status.success());
        let output = run(4);
        assert!(!output.status.success());
        assert_has(String::from_utf8_lossy(&output.stderr), "it may add 2 MiB");
    }

    fn the_ceiling_bounds_the_cap_and_gives_one(world: &World) {
        let server = Server::start(world.toolcell(&["serve", "--max-disk-mb", "5"]), &world.work);
        is_stopped(server.open(json!({})).bash(&write(8, "file")));
        assert_eq!(server.open(json!({"limits": {"disk_mb": 3}})).opened["limits"]["disk_mb"], 3);
        let error =
            server.error("cell/open", server.open_params(json!({"limits": {"disk_mb": 6}})));
        assert_eq!(error["data"]["kind"], "above_ceiling");
    }

    #[needs(Namespaces)]
    fn a_cap_that_cannot_be_held_fails_the_open(world: &World) {
        let server = world.server();
        for (options, cause) in [
            (json!({"limits": {"disk_mb": 5}, "writes": "direct"}), "needs brokered writes"),
            (json!({"limits": {"disk_mb": 0}}), "limits.disk_mb"),
            (json!({"limits": {"disk_mb": "5"}}), "limits.disk_mb"),
        ] {
            assert_has(server.error("cell/open", server.open_params(options)).to_string(), cause);
        }
    }

    #[needs(Namespaces)]
    fn a_tmp_in_memory_is_not_disk(world: &World) {
        capped(world, Host::Namespaces, 1).sh(&format!(
            "{}; {}",
            write(4, "/tmp/a"),
            write(4, "~/a")
        ));
    }
);
