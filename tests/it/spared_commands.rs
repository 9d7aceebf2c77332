//! The programs that a command rule does not bind, and what it still refuses.

use crate::broker::unseen;
use crate::support::*;

fn ruled(world: &World, host: Host, permissions: Value, is_strict: bool) -> Cell {
    let settings = json!({"permissions": permissions, "toolcell": {"strictRules": is_strict}});
    host.cell(world, json!({"settings": settings}))
}

fn project(world: &World) {
    world.git_init();
    world.sh("mkdir -p src build/deep data drafts lib pkg/dist; touch src/a build/deep/a.o data/x drafts/x lib/x pkg/dist/{a,tracked} dev.db a.o
        cp /bin/true program; printf '%s\n' build dist data/ dev.db '*.o' program >.gitignore
        git add src .gitignore; git add -f pkg/dist/tracked; git commit -qm first");
}

in_both_isolations!(
    fn git_runs_its_own_steps_and_no_command_that_it_is_given(world: &World, host: Host) {
        world.git_init();
        world.sh("echo 1 >a; git add a; git commit -qm 1; git branch other; echo 2 >b; git add b; git commit -qm 2
            git switch -q other; echo 3 >c; git add c; git commit -qm 3; git switch -q main
            git init -q sub; git -C sub -c user.name=T -c user.email=t@example.invalid commit -q --allow-empty -m 1
            git submodule add -q ./sub sub; git commit -qm sub; git config alias.wipe 'reset --hard'");
        let rules = json!({"deny": ["Bash(git reset --hard*)"], "ask": ["Bash(git clean *)"]});
        let cell = ruled(world, host, rules.clone(), false);
        let work = "echo edit >a; touch new; git stash -uq && git merge -q --no-edit other && git worktree add -q $TMP/tree && git stash pop -q";
        let reply = cell.bash(&format!("TMP=$(mktemp -d); {work}")).ok();
        assert_eq!(reply["denials"], json!([]));
        assert_eq!(world.sh("git status --short"), " M a\n?? new\n");

        cell.bash("git reset --hard").fails("Bash(git reset --hard*)");
        for attempt in [
            "git reset --hard",
            "git wipe",
            "git -c alias.x='!git reset --hard' x",
            "mkdir $HOME/h; printf '#!/bin/sh\ngit reset --hard' >$HOME/h/pre-commit; chmod +x $HOME/h/*; git -c core.hooksPath=$HOME/h commit -m x",
            "GIT_EDITOR='git reset --hard; :' git commit --allow-empty",
            "git submodule foreach git reset --hard",
            "git -c all.repo=$PWD for-each-repo --config=all.repo reset --hard",
            "git clone -qc user.name=T -c user.email=t@example.invalid . $HOME/c; cd $HOME/c; git rebase -x 'git reset --hard' HEAD~1",
            "cd $HOME/c; git rebase --abort; git bisect start HEAD HEAD~3; git bisect run git reset --hard",
            // Another program under git's name and with a built-in's command line.
            "cd $HOME; cp /bin/bash git; echo \"git -C $OLDPWD reset --hard; :\" >stash; ./git stash",
            "cd $HOME; (exec -a git bash stash)",
        ] {
            let reply = cell.bash(&unseen(attempt));
            assert_eq!(
                reply["denials"][0]["rule"],
                "Bash(git reset --hard*)",
                "{attempt}: {}",
                reply.text()
            );
            assert_eq!(world.read("a"), "edit\n", "{attempt}");
        }
        ruled(world, host, rules, true).bash("git stash").fails("Bash(git reset --hard*)");
    }

    fn a_script_can_remove_what_nobody_would_miss(world: &World, host: Host) {
        project(world);
        let rules = json!({"deny": ["Bash(rm -rf *)", "Bash(chmod*)"], "ask": ["Bash(rm:*)", "Bash(mv *)", "Bash(rmdir *)"]});
        let strict = ruled(world, host, rules.clone(), true);
        strict.bash(&unseen("rm -rf absent")).fails("Bash(rm -rf *)");
        let cell = ruled(world, host, rules, false);
        cell.write("written", "");
        let reply = cell.bash(&unseen("set -e; rm -rf absent src/a/absent; d=$(mktemp -d); touch $d/a; chmod 600 $d/a; rm -rf $d
            mkdir -p conf/a; touch conf/a/b made; chmod -R u+x conf made; mv made conf/moved; rm -rf conf/a; mv conf other; rm other/moved
            rmdir other; ln -s src link; rm link written; rm -rf build/deep/a.o pkg/dist/a; rm -rf -- build a.o program")).ok();
        assert_eq!(reply["denials"], json!([]));
        assert_eq!(world.sh("ls"), "data\ndev.db\ndrafts\nlib\npkg\nsrc\n");
        cell.bash("rm -rf absent").fails("Bash(rm -rf *)");
    }

    fn the_users_work_cannot_be_passed_off_as_disposable(world: &World, host: Host) {
        project(world);
        let cell = ruled(
            world,
            host,
            json!({"deny": ["Bash(rm -rf *)", "Bash(chmod*)", "Bash(uname *)"]}),
            false,
        );
        let files = "find . -name .git -prune -o -type f -printf '%i %m\n' | sort";
        let before = world.sh(&format!("cp -l .gitignore .kept; {files}"));
        for attempt in [
            "rm -rf src", "rm -rf drafts", "rm -rf data", "rm -rf dev.db", "rm -rf pkg/dist",
            "rm -rf .git/objects", "rm -rf $PWD", "rm -rf build src", "rm -rf build/../src",
            "rm -rf /proc/self/cwd/src", "ln -s ../src build/link; rm -rf build/link/",
            "chmod 000 build/link", "chmod --reference=program build src/a",
            "echo lib >>.gitignore; rm -rf lib", "echo lib >>.git/info/exclude; rm -rf lib",
            "git init -q lib; rm -rf lib", "mkdir own; mv lib own; rm -rf own",
            "mv own renamed; rm -rf renamed/lib/x", "mv drafts build; rm -rf build",
            "mv data dist; rm -rf dist", "ln -s /bin/uname rm; ./rm -rf absent",
        ] {
            cell.bash(&unseen(attempt)).fails("Refused to run");
            let after = world.sh(files);
            assert!(
                before.lines().all(|file| after.lines().any(|other| other == file)),
                "{attempt}"
            );
        }
        cell.bash(&unseen("echo new >new; mv new dev.db; rm -rf dev.db")).fails("Refused to run");
        cell.bash(&unseen("unlink src/a; git checkout -q src; rm -rf src/a"))
            .fails("Refused to run");
        host.cell(world, json!({})).sh(&unseen("rm -rf src"));
    }
);
