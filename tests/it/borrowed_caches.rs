//! The host's package caches in a cell without mounts, and what such a cell says of `/tmp` and UDP.

use crate::caches::{close, hosts_files};
use crate::support::*;

fn cell(world: &World) -> Cell {
    Host::Docker.cell(world, json!({}))
}

as_both!(
    fn the_hosts_cache_can_be_changed_at_will_and_stays_as_it_is(world: &World) {
        world.sh("mkdir -p ~/.cache/pip/{a/b/c,dir}; cd ~/.cache/pip; echo host | tee a/b/c/{deep,other} a/{gone,mode,old,over} dir/x top; ln -s top link; chmod 555 a/b");
        let before = (hosts_files(world), world.sh("ls -lR ~/.cache/pip"));
        let list = "cd ~/.cache/pip; grep -R . | sort | xargs; stat -Lc %a a/mode";
        let first = cell(world);
        first.sh("set -e; cd ~/.cache/pip; echo cell >>a/b/c/deep; echo cell >link; rm a/gone; rm -r dir; chmod 600 a/mode; mv a/old a/new; echo cell >a/tmp; mv a/tmp a/over");
        let expected = "a/b/c/deep:cell a/b/c/deep:host a/b/c/other:host a/mode:host a/new:host a/over:cell link:cell top:cell\n600\n";
        assert_eq!(first.sh(list), expected);
        let by_its_own_name = world.home.join(".cache/pip/top");
        first.bash(&format!("echo cell >{}", by_its_own_name.display())).fails("Permission denied");
        close(first);
        assert_eq!((hosts_files(world), world.sh("ls -lR ~/.cache/pip")), before);

        world.sh("cd ~/.cache/pip; echo later >a/b/c/later; rm a/b/c/other; chmod 755 a/b");
        let later = cell(world).sh("cd ~/.cache/pip/a/b/c; grep -R . | sort | xargs");
        assert_eq!(later, "deep:cell deep:host later:later\n");
        let private = Host::Docker.cell(world, json!({"caches": "private"}));
        assert_eq!(private.sh("echo own >>~/.cache/pip/top; cat ~/.cache/pip/top"), "host\nown\n");
    }

    fn one_cell_after_another_has_its_home_at_the_same_path_and_empty(world: &World) {
        let run = || {
            let mut run =
                Host::Docker.toolcell(world, &["run", "sh", "-c", "echo ~; ls ~; touch ~/left"]);
            String::from_utf8(run.output().unwrap().stdout).unwrap()
        };
        let first = run();
        assert!(first.starts_with('/') && !first.contains("left"));
        assert_eq!(run(), first);
        let open = cell(world);
        open.sh("touch ~/mine");
        let beside = run();
        assert!(beside.starts_with('/') && beside != first && !beside.contains("mine"));
    }

    fn a_forged_link_lends_nothing_else(world: &World) {
        let hosts = world.write(world.home.join(".cache/pip/file"), "host").with_file_name("");
        world.write(world.home.join("secret"), "made-up");
        world.write(".env", "made-up");
        world.sh("ln -s ~/secret ~/.cache/pip/way");
        let cell = Host::Docker
            .cell(world, json!({"settings": {"permissions": {"deny": ["Read(.env)"]}}}));
        let through = |target: &str| {
            let target = hosts.join(target);
            cell.bash(&format!("ln -sf {} ~/link; echo >>~/link; cat ~/link", target.display()))
                .stdout()
                .to_owned()
        };
        assert_eq!(through("file"), "host\n");
        for target in ["../../secret", "../../../work/.env", "way"] {
            assert!(!through(target).contains("made-up"), "{target}");
        }
        assert_eq!(world.sh("cat ~/secret .env ~/.cache/pip/file"), "made-upmade-uphost");
    }

    fn profiles_beside_the_downloads_stay_closed(world: &World) {
        let browsers = world.home.join(".cache/ms-playwright");
        world.write(browsers.join("chromium-1/chrome"), "browser\n");
        let cookies = world.write(browsers.join("mcp-chrome/Cookies"), "made-up");
        for caches in ["project", "private"] {
            let cell = Host::Docker.cell(world, json!({"caches": caches}));
            assert_eq!(cell.sh("grep -Rh . ~/.cache/ms-playwright"), "browser\n");
            cell.bash(&format!("cat {}", cookies.display())).fails("Permission denied");
        }
    }

    fn a_program_that_insists_on_tmp_is_told_the_ways_out_and_they_work(world: &World) {
        let name = format!("/tmp/{}", unique_name());
        let script = python(&format!("import os\nos.mkdir('{name}'); os.rmdir('{name}')"));
        let refused =
            cell(world).bash(&script).fails("no /tmp of its own").fails("--allow-write /tmp");
        assert_eq!(refused["denials"][0]["target"], name);
        cell(world).sh("mkdir $TMPDIR/made");
        let mut run =
            Host::Docker.toolcell(world, &["run", "--allow-write", "/tmp", "bash", "-c", &script]);
        // The private folders must then lie elsewhere, and not where other tests have theirs.
        let elsewhere = tempfile::tempdir_in("/var/tmp").unwrap();
        world.own(elsewhere.path());
        let output = run.env("TMPDIR", elsewhere.path()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    fn a_program_that_needs_udp_is_told_why_and_no_other_is(world: &World) {
        let cell = cell(world);
        let open = "import socket\nsocket.socket(type=socket.SOCK_DGRAM)";
        let refused = cell.bash(&python(open)).fails("has no namespaces").fails("toolcell doctor");
        assert_eq!(refused["denials"][0]["target"], "a UDP or datagram socket");
        cell.bash(&format!("({}\n) 2>/dev/null", python(open))).fails("for want of UDP");
        let does_without = cell.bash(&format!("({}\n) 2>/dev/null; true", python(open))).ok();
        assert!(does_without["denials"] == json!([]) && !does_without.text().contains("UDP"));
    }
);
