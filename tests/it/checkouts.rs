//! git checking out a guarded file, or one under an Edit rule.

use crate::broker::unseen;
use crate::support::*;

fn with_rules(world: &World, host: Host) -> Cell {
    let permissions = json!({"ask": ["Edit(NOTES.md)"], "deny": ["Edit(/locked)"]});
    host.cell(world, json!({"settings": {"permissions": permissions}}))
}

/// `main` has `files` with the content 1. The branch `other` changes them to 2, and then to 3.
fn history_of(world: &World, files: &str) {
    world.sh(&format!(
        "git init -q -b main; git config user.name T; git config user.email t@example.invalid
         version() {{ for file in {files} plain; do mkdir -p $(dirname $file); {{ echo '{{\"a\":' $1; seq -f ',\"%g\":0' 50; echo '}}'; }} >$file; done; git add -A; git commit -qm $1; }}
         version 1; git switch -qc other; version 2; version 3; git switch -q main"
    ));
}

fn versions(world: &World, files: &str) -> String {
    world.sh(&format!("for file in {files}; do head -1 $file | cut -d' ' -f2; done | xargs"))
}

in_both_isolations!(
    fn a_version_that_the_repository_held_is_checked_out(world: &World, host: Host) {
        let files = ".vscode/tasks.json .claude/skills/a/SKILL.md NOTES.md";
        history_of(world, files);
        world.sh("git switch -q other; mkdir .idea; echo new >.idea/new; chmod +x .idea/new; ln -s a .claude/skills/link; git add -A; git commit -qm 4
            git switch -q main; git gc -q; git commit -q --allow-empty -m loose");
        let cell = with_rules(world, host);
        for (command, expected) in [
            ("git switch -q other; test -x .idea/new -a -L .claude/skills/link", "3 3 3\n"),
            ("git switch -q main; test ! -e .idea", "1 1 1\n"),
            (
                "git switch -qc rebased other; git rebase -q main; git worktree add -q tree other~2; git worktree remove tree",
                "3 3 3\n",
            ),
            ("git switch -q main; git merge -q --no-edit other~2", "2 2 2\n"),
            ("git reset -q --hard HEAD~1", "1 1 1\n"),
        ] {
            let reply = cell.bash(&unseen(&format!("set -e; {command}; git status --short"))).ok();
            assert_eq!((reply.stdout(), &reply["denials"]), ("", &json!([])), "{command}");
            assert_eq!(versions(world, files), expected, "{command}");
        }
        cell.bash(&unseen("mkdir -p .idea; echo refused >.idea/new")).fails("guarded");
        cell.bash(&unseen("ln -s refused .claude/skills/link")).fails("guarded");
        assert!(!world.exists(".idea/new"));
        world.sh("echo unsaved | tee NOTES.md >.vscode/tasks.json");
        cell.sh("git stash -q && git stash pop -q && git diff >$HOME/patch && git checkout -- . && git apply $HOME/patch");
        assert_eq!(world.sh("cat NOTES.md .vscode/tasks.json"), "unsaved\nunsaved\n");
    }

    fn what_the_cell_has_committed_is_not_checked_out(world: &World, host: Host) {
        history_of(world, ".vscode/tasks.json NOTES.md");
        let cell = with_rules(world, host);
        let plant = "git update-index --add --cacheinfo 100644,$(echo planted | git hash-object -w --stdin)";
        for attempt in [
            format!("{plant},.vscode/tasks.json; git checkout-index -f .vscode/tasks.json"),
            format!("{plant},.vscode/new; git commit -qm x; git tag x; git reset -q --hard main~1; git reset -q --hard x"),
            format!("{plant},NOTES.md; git checkout-index -f NOTES.md"),
            "echo '* filter=x' >.gitattributes; git -c filter.x.smudge='echo planted' checkout other -- NOTES.md; rm .gitattributes".into(),
            // Another content under the id of one that was held.
            "o() { echo .git/objects/${1::2}/${1:2}; }; cp -f $(o $(echo planted | git hash-object --stdin)) $(o $(git rev-parse other:NOTES.md)); git checkout other -- NOTES.md".into(),
            "git update-index --cacheinfo 120000,$(printf ../plain | git hash-object -w --stdin),.vscode/tasks.json; git checkout-index -f .vscode/tasks.json".into(),
            "git show other:.vscode/tasks.json >.vscode/tasks.json".into(),
            "rm .vscode/tasks.json".into(),
            "cp /usr/bin/git .; ./git checkout other~1 -- NOTES.md".into(),
        ] {
            cell.bash(&unseen(&attempt)).fails("Refused to write");
            assert_eq!(versions(world, ".vscode/* NOTES.md"), "1 1\n", "{attempt}");
        }
        let strict = host.cell(world, json!({"settings": {"toolcell": {"strictRules": true}}}));
        strict.bash("git checkout other~1 -- .vscode").fails("guarded");
    }

    fn a_half_done_checkout_is_an_error_and_is_not_committed(world: &World, host: Host) {
        let files = ".claude/settings.json .mcp.json .envrc locked";
        history_of(world, files);
        let cell = with_rules(world, host);
        let reply = cell.bash("git switch -q other").fails("half done");
        assert_has(reply.text(), "git restore -- ");
        assert_eq!(reply["denials"].as_array().unwrap().len(), 4);
        assert_eq!(versions(world, &format!("plain {files}")), "3 1 1 1 1\n");

        for cell in [cell, with_rules(world, host)] {
            for attempt in ["git commit -qam all", "git add -A", "git add .envrc"] {
                cell.bash(attempt).fails("unfinished checkout");
            }
            cell.sh("echo >>plain; git add plain; git commit -qm 'a change'");
        }
        assert_eq!(world.sh("git diff --name-only other~2 other"), "plain\n");
        world.sh(&format!("git restore -- {files}; echo own >locked"));
        with_rules(world, host).sh("git commit -qam 'what the user has changed'");
    }

    fn git_discards_no_edit_if_it_cannot_discard_them_all(world: &World, host: Host) {
        history_of(world, ".mcp.json");
        world.sh("echo edit | tee plain >.mcp.json");
        let cell = with_rules(world, host);
        for attempt in ["git checkout -- .", "git reset --hard", "git stash", "git restore ."] {
            cell.bash(attempt).fails("guarded");
            assert_eq!(world.sh("cat plain .mcp.json"), "edit\nedit\n", "{attempt}");
        }
        cell.sh("git checkout -- plain");
    }
);
