//! A refusal that makes a tool fail reaches the model with its rule, and one that harmed nothing does not.

use crate::broker::unseen;
use crate::support::*;

fn denying(world: &World, host: Host, rule: &str) -> Cell {
    host.cell(world, json!({"settings": {"permissions": {"deny": [rule]}}}))
}

/// A script that opens `path`, and on an error runs `otherwise`.
fn opener(world: &World, path: &str, otherwise: &str) -> &'static str {
    let script = format!(
        "import os, sys\ntry: open({path:?}).read()\nexcept OSError as error: {otherwise}\n"
    );
    world.write("tool.py", script);
    "python3 tool.py"
}

#[track_caller]
fn assert_no_note(reply: &Reply) {
    assert!(!reply.text().contains("[toolcell]"), "{}", reply.text());
}

in_both_isolations!(
    fn a_repository_that_git_cannot_read_is_explained(world: &World, host: Host) {
        world.git_init();
        world.write("app/file", "");
        let hidden = denying(world, host, "Read(./.git/**)");
        let cut_off = host.cell(world, json!({"workdir": world.work.join("app")}));
        for (cell, cause) in [(&hidden, "Read(./.git/**)"), (&cut_off, "--with-repository")] {
            cell.bash("git status").fails("not a git repository").fails(cause);
            assert_has(cell.bash("git log 2>&1 | head").ok().text(), cause);
            let job = cell.job("git status");
            let output = cell.call("TaskOutput", json!({"task_id": job}));
            assert_has(output.text(), cause);
        }
        let run = host.toolcell(world, &["run", "--workdir", "app", "git", "status"]).output();
        assert_has(String::from_utf8_lossy(&run.unwrap().stderr), "Rule: outside the cell");

        assert_no_note(&host.cell(world, json!({})).bash("git status").ok());
        let nowhere = host.cell(world, json!({"workdir": world.outside}));
        assert_no_note(&nowhere.bash("git status").fails("not a git repository"));
    }

    fn a_worktree_beside_the_project_is_refused_or_said_to_vanish(world: &World, host: Host) {
        world.git_init();
        let cell = host.cell(world, json!({}));
        cell.sh("git commit -q --allow-empty -m one");
        let reply = cell.bash("git worktree add -q ../feature");
        if cell.opened["isolation"] == "landlock" {
            reply.fails("outside the cell");
        } else {
            assert_has(reply.ok().text(), "/feature is private to the cell");
            assert_no_note(&cell.bash("ls ../feature").ok());
        }
        assert_no_note(&cell.bash("git worktree add -q ../work/inner").ok());
    }

    fn a_failure_on_a_hidden_file_names_the_rule_whatever_the_tool_says(world: &World, host: Host) {
        world.write("conf/db.key", "made-up");
        for otherwise in [
            "sys.exit(error.strerror)", "sys.exit('could not load db.key')",
            "sys.exit('no database is configured')", "sys.exit(1)",
        ] {
            let tool = opener(world, "conf/db.key", otherwise);
            denying(world, host, "Read(*.key)").bash(tool).fails("Read(*.key)");
            assert_no_note(&host.cell(world, json!({})).bash(tool).ok());
        }
        let cell = denying(world, host, "Read(*.key)");
        assert_no_note(&cell.bash(opener(world, "conf/db.key", "pass")).ok());
        assert_no_note(&cell.bash("cat absent").fails("No such file"));
        for ordinary in ["false", "no-such-program", "python3 -c 'def f(): assert 0\nf()'"] {
            assert_no_note(&cell.bash(ordinary).fails(""));
        }
        // A mere guess is made once at most.
        cell.bash("python3 -c 'exit(1)'");
        assert_no_note(&cell.bash("python3 -c 'exit(1)'"));
        cell.bash(opener(world, "conf/db.key", "sys.exit(error.strerror)")).fails("Read(*.key)");
    }

    fn a_failure_on_a_file_outside_says_so(world: &World, host: Host) {
        let outside = world.write(world.outside.join("tool.conf"), "");
        let outside = outside.to_str().unwrap();
        world.write(world.home.join(".toolrc"), "");
        let cell = host.cell(world, json!({}));
        cell.bash(opener(world, outside, "sys.exit(error.strerror)")).fails("outside the cell");
        let tool = opener(world, outside, "sys.exit('bad settings')");
        let advice = format!("add {outside} to sandbox.filesystem.allowRead");
        cell.bash(&format!("{tool} --config={outside}")).fails(&advice);
        cell.bash(&unseen("cat ~/.toolrc")).fails("home/.toolrc to sandbox.filesystem.allowRead");
        assert_no_note(&cell.bash("false"));

        let settings = json!({"sandbox": {"filesystem": {"allowRead": [outside]}}});
        assert_no_note(&host.cell(world, json!({"settings": settings})).bash(tool).ok());
    }

    #[needs(Node)]
    fn a_hoisted_package_that_is_cut_off_is_explained(world: &World, host: Host) {
        world.git_init();
        world.write("node_modules/answer/index.js", "");
        world.write("app/main.js", "require('answer')");
        let cell = host.cell(world, json!({"workdir": world.work.join("app")}));
        cell.bash("node main.js").fails("node_modules/answer").fails("--with-repository");
    }

    fn a_write_that_a_tool_does_without_gets_no_note(world: &World, host: Host) {
        let cell = host.cell(world, json!({}));
        // As pnpm does on each install.
        for ending in ["true", "false"] {
            let reply = cell.bash(&unseen(&format!("mkdir /_tmp_7_ab 2>/dev/null; {ending}")));
            assert_no_note(&reply);
            assert_eq!(reply["denials"], json!([]));
        }
        let quiet = cell.bash(&unseen("touch /usr/lock 2>/dev/null; true")).ok();
        assert_no_note(&quiet);
        assert_eq!(quiet["denials"][0]["target"], "/usr/lock");
        assert_has(cell.bash(&unseen("touch /usr/lock; true")).ok().text(), "outside the cell");
        cell.bash(&unseen("touch /usr/lock 2>/dev/null")).fails("outside the cell");
    }

    fn a_usual_probe_is_explained_when_the_tool_needed_it(world: &World, host: Host) {
        world.git_init();
        world.write("file", "");
        let cell = host.cell(world, json!({"mode": "plan"}));
        assert_no_note(&cell.bash("git status").ok());
        cell.bash(&unseen("git add file")).fails("Rule: plan mode");
    }

    fn no_advice_opens_the_root_or_a_home_folder(world: &World, host: Host) {
        let home = world.home.to_str().unwrap();
        let no_advice = |reply: Reply| {
            let text = reply.fails("outside the working directories").text().to_owned();
            assert!(!text.contains(" add "), "{text}");
        };
        let cell = host.cell(world, json!({}));
        no_advice(cell.bash(&unseen("touch /made-up")));
        if host != Host::Namespaces {
            no_advice(cell.bash(&unseen(&format!("touch {home}/new"))));
            no_advice(cell.bash(&unseen("ls /")));
        }
        for mode in ["default", "bypassPermissions"] {
            let cell = host.cell(world, json!({"mode": mode}));
            no_advice(cell.call("Glob", json!({"pattern": "*", "path": "/"})));
            cell.read(world.outside.join("file")).fails("add the allow rule");
        }
        cell.bash(&unseen("touch /usr/share/made-up")).fails("add /usr/share to");
    }
);
