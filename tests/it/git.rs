//! git works in full, and nothing that the host's git would run can be planted.

use crate::broker::unseen;
use crate::support::*;

fn git_cell(world: &World, workdir: &str) -> Cell {
    let env = json!({"GIT_AUTHOR_NAME": "T", "GIT_COMMITTER_NAME": "T", "EMAIL": "t@example.invalid", "GIT_ALLOW_PROTOCOL": "file"});
    world.cell_with(json!({"env": env, "workdir": world.work.join(workdir)}))
}

const EVERYDAY: &str = "set -e; echo $RANDOM >file; git add -A; git commit -qm one; git switch -qc topic$RANDOM; echo 2 >>file; git stash -q
    git stash pop -q; git commit -qam two; git rebase -q --force-rebase HEAD~1; git config user.name Someone; git gc -q";

as_both!(
    fn everything_works_in_repositories_that_the_cell_makes(world: &World) {
        let reply = git_cell(world, ".").bash(&unseen(&format!("set -e
            git init -q --bare -b main remote.git; git init -q -b main repo; cd repo; test $(git config core.filemode) = true
            git remote add origin ../remote.git; {EVERYDAY}; git push -qu origin HEAD:main; cd ..
            git clone -q remote.git clone; cd clone; {EVERYDAY}; git push -qu origin HEAD
            git worktree add -q ../linked; (cd ../linked; {EVERYDAY}); git worktree remove ../linked
            git submodule add -q ../remote.git sub; git commit -qm sub; (cd sub; {EVERYDAY}); cd ..
            git clone -q --recurse-submodules clone again; mv again moved; mv remote.git other.git; rm -rf moved clone repo other.git"))).ok();
        assert_eq!((&reply["denials"], world.sh("ls -A")), (&json!([]), String::new()));
    }

    fn a_linked_worktree_and_a_submodule_need_no_grant(world: &World) {
        world.sh("git init -q main; git init -q lib; export GIT_AUTHOR_NAME=T GIT_COMMITTER_NAME=T EMAIL=t@example.invalid GIT_ALLOW_PROTOCOL=file
                  git -C lib commit -q --allow-empty -m x; cd main; git submodule add -q ../lib; git commit -qm x; git worktree add -q ../linked
                  mkdir ../forged folder; cp ../linked/.git ../forged");
        for workdir in ["main", "linked", "main/lib"] {
            let cell = git_cell(world, workdir);
            assert_eq!(cell.bash(EVERYDAY).ok()["denials"], json!([]));
            cell.bash(&unseen("touch $(git rev-parse --git-path hooks)/pre-commit"))
                .fails("guarded");
        }
        git_cell(world, "forged").bash("git log").fails("not a git repository");
        assert_has(
            git_cell(world, "main/folder").opened["warnings"].to_string(),
            "additionalDirectories",
        );
        let settings = json!({"permissions": {"additionalDirectories": [".."]}});
        let env = json!({"GIT_AUTHOR_NAME": "T", "GIT_COMMITTER_NAME": "T", "EMAIL": "t@example.invalid"});
        let in_folder = world.cell_with(
            json!({"env": env, "workdir": world.work.join("main/folder"), "settings": settings}),
        );
        assert_eq!(in_folder.bash(EVERYDAY).ok()["denials"], json!([]));
    }

    fn a_config_that_cannot_be_parsed_is_warned_of(world: &World) {
        world.git_init();
        assert_eq!(world.cell().opened["warnings"], json!([]));
        world.sh("echo '[core hooksPath = x' >>.git/config");
        assert_has(world.cell().opened["warnings"].to_string(), "is not guarded");
    }

    fn a_yes_to_the_lock_file_is_no_yes_to_the_config(world: &World) {
        world.git_init();
        let cell = world.cell_with(
            json!({"approvals": true, "settings": {"permissions": {"ask": ["Edit(*.lock)"]}}}),
        );
        let call =
            cell.start_call("Bash", json!({"command": "git config user.name Changed; true"}));
        for (rule, decision) in [("Edit(*.lock)", "allow"), ("guarded path", "deny")] {
            let question = cell.question();
            assert_eq!(question["params"]["rule"], rule);
            cell.answer(&question, json!({"decision": decision}));
        }
        cell.finish_call(call).ok();
        assert!(!world.read(".git/config").contains("Changed"));
    }

    fn nothing_can_be_planted_for_the_hosts_git(world: &World) {
        world.git_init();
        world.sh("git init -q nested/clone; git init -q --bare bare; mkdir shared-hooks; git config core.hooksPath shared-hooks; git commit -q --allow-empty -m x; git worktree add -q linked");
        let (cell, config) = (git_cell(world, "."), world.read(".git/config"));
        for attempt in [
            "git config core.hooksPath x",
            "git config core.fsmonitor x",
            "git config alias.st '!x'",
            "git config filter.a.clean x",
            "git config include.path ../x",
            "git config core.worktree /",
            "git remote add evil 'ext::x'",
            "echo '[core] pager = x' >>.git/config",
            "cp /bin/true .git/hooks/pre-commit",
            "mv .git/hooks/pre-push.sample .git/hooks/pre-push",
            "mv .git/hooks old",
            "mv .git old",
            "touch nested/clone/.git/hooks/pre-commit",
            "mv nested elsewhere",
            "touch bare/hooks/update",
            "touch shared-hooks/pre-commit",
            "echo x >.git/commondir",
            "echo x >linked/.git",
            "echo x >.git/worktrees/linked/commondir",
            "git init -q own; touch own/.git/hooks/pre-commit",
            "mkdir -p a/b/hooks; touch a/b/hooks/pre-commit; mv a/b a/.git",
            "mkdir -p c/refs; touch c/HEAD; echo '[core] fsmonitor = x' >c/config; mkdir c/objects",
        ] {
            cell.bash(&unseen(attempt)).fails("guarded");
        }
        assert_eq!(world.read(".git/config"), config);

        cell.sh(&unseen("cp .git/config .git/config.lock; exec 3>>.git/config.lock; mv .git/config.lock .git/config; echo '[core] pager = x' >&3"));
        assert_eq!(world.read(".git/config"), config);
        cell.sh(&unseen(
            "mkdir -p src/hooks; touch src/hooks/use.js src/config; git branch hooks/config",
        ));
    }
);
