//! `toolcell log`, and the lines that are written while a program runs.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use crate::support::*;

fn log(world: &World, arguments: &str) -> String {
    world.sh(&format!("{} log {arguments} ../outside/audit", world.installed_binary()))
}

as_both!(
    fn a_hundred_calls_are_short_and_can_be_filtered(world: &World) {
        let server = Server::start(
            world.toolcell(&["serve", "--audit-log", "../outside/audit"]),
            &world.work,
        );
        let cell = server.open(json!({"settings": {"permissions": {"deny": ["Edit(locked)"]}}}));
        cell.sh("mkdir -p src node_modules/a; touch src/main.js node_modules/a/{1..300}.js");
        for round in 0..33 {
            cell.write(format!("src/{round}.js"), &"long ".repeat(100)).ok();
            cell.read(format!("src/{round}.js")).ok();
            cell.bash(&format!("f=locked; touch $f # {}", "long ".repeat(100)));
        }
        server.open(json!({})).sh("echo from another cell");

        let all = log(world, "");
        assert!(
            all.lines().count() < 140 && all.lines().all(|line| line.chars().count() <= 160),
            "{all}"
        );
        assert_has(&all, "+src/main.js, node_modules/ (300 files)");
        assert_has(log(world, "--full"), "node_modules/a/300.js");
        let calls = |filter: &str| {
            log(world, filter).lines().filter(|line| line.get(2..3) == Some(":")).count()
        };
        let other = all.lines().rfind(|line| line.starts_with("cell ")).unwrap();
        for (filter, count) in [
            ("--refused", 33),
            ("--path src/7.js", 2),
            ("--path ./node_modules", 1),
            (&format!("--cell {}", &other[5..13]), 1),
            ("--cell .", 101),
            ("--since 1h", 101),
            ("--until 1h", 0),
            ("--since '2999-01-01 12:00'", 0),
        ] {
            assert_eq!(calls(filter), count, "{filter}");
        }
        let summary = log(world, "--markdown");
        let rows = Vec::from_iter(summary.lines().filter(|line| line.starts_with("| <code>")));
        assert_eq!(std::collections::HashSet::<_>::from_iter(&rows).len(), rows.len());
        assert!(rows[0].contains("touch") && rows[0].ends_with("| 33 |"), "{}", rows[0]);
    }

    #[needs(Curl)]
    fn a_long_run_can_be_followed_as_it_goes(world: &World) {
        let site = Site::start(world);
        let place = format!("localhost:{}", site.port);
        let script = format!(
            "uname -s; touch first; curl -s --noproxy '' http://{place}/; until test -e go; do sleep 0.2; done; touch last; rm first"
        );
        world.write("../outside/audit", "");
        let mut follower = world
            .toolcell(&["log", "--follow", "--full", "../outside/audit"])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let arguments = [
            "run", "--audit-log", "../outside/audit", "--allow-domain", &place, "sh", "-c", &script,
        ];
        let mut run = world.toolcell(&arguments).stdout(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut await_all = |parts: &[&str]| {
            let mut seen = String::new();
            while !parts.iter().all(|part| seen.contains(part)) {
                seen += &(lines.next().unwrap() + "\n");
            }
        };
        await_all(&["started uname -s", "/first\n", &format!("connect {place}")]);
        assert!(run.try_wait().unwrap().is_none());
        assert_has(log(world, "--markdown"), "Still running");
        world.write("go", "");
        await_all(&["started touch last", "/last\n"]);
        assert!(run.wait().unwrap().success());
        drop(lines);
        follower.wait().unwrap();
        assert_eq!(log(world, "").matches("+first").count(), 1);
        assert_has(log(world, "--markdown"), "Calls: 1. Refused: 0. Failed: 0. Files changed: 1.");
    }
);
