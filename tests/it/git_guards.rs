//! Whatever git's config has the host load or run is guarded, however it is named.

use crate::broker::unseen;
use crate::support::*;

#[track_caller]
fn refuses(cell: &Cell, script: &str) {
    cell.bash(&unseen(script)).fails("guarded");
}

/// Three commits, and a rebase of the last two that has stopped after the first.
const STOPPED_REBASE: &str =
    "for n in 1 2 3; do echo $n >file$n; git add -A; git commit -qm $n; done
    GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2";

in_both_isolations!(
    fn a_value_that_only_looks_the_same_is_a_change(world: &World, host: Host) {
        world.git_init();
        world.sh("git config core.hooksPath hk; git config include.path é");
        let (cell, before) = (host.cell(world, json!({})), world.bytes(".git/config"));
        for change in [
            "core.hooksPath 'hk '", "include.path 'é '", "include.path $'\\xe9'",
            "core.hooksPath $'hk\\v'", "extensions.refStorage files:///other/.git",
            "remote.a.url helper://x", "core.worktree ../swapped",
        ] {
            refuses(&cell, &format!("git config {change}"));
        }
        assert_eq!(world.bytes(".git/config"), before);
        cell.sh("git config core.hooksPath hk; git config extensions.refStorage files");
    }

    fn a_new_repository_may_name_a_work_tree_only_in_the_cell(world: &World, host: Host) {
        let cell = host.cell(world, json!({}));
        cell.sh("GIT_WORK_TREE=$PWD GIT_DIR=inner.git git init -q; git -C inner.git status");
        refuses(
            &cell,
            &format!("GIT_WORK_TREE={} GIT_DIR=outer.git git init", world.outside.display()),
        );
    }

    fn a_config_in_any_form_that_git_takes_can_be_changed(world: &World, host: Host) {
        world.git_init();
        world.sh("(printf '\\xef\\xbb\\xbf'; cat .git/config; printf '[branch.main]\\r\\n\\tdescription = caf\\xe9\\n[color.diff] old = red') >new; mv new .git/config");
        let cell = host.cell(world, json!({}));
        assert_eq!(cell.opened["warnings"], json!([]));
        cell.sh("git config user.name Changed; git remote add origin ../x");
        refuses(&cell, "git config core.pager x");
    }

    fn the_identity_is_found_in_any_config_that_git_takes(world: &World, host: Host) {
        world.write(world.home.join(".gitconfig"), b"\xef\xbb\xbf[color.diff]\n\told = red\n[user]\n\tname = Ren\xe9\n[include]\n\tpath = more\n");
        world.write(world.home.join("more"), "[User]\r\n\tEmail = \"a@example.invalid\" ; c\r\n");
        let show = "git config user.name | od -c; git config user.email";
        assert_eq!(host.cell(world, json!({})).sh(show), world.sh(show));
    }

    fn what_the_effective_config_names_is_guarded(world: &World, host: Host) {
        let cases = [
            ("git config core.hooksPath '~/../work/hk'", "hk/pre-commit"),
            ("git config core.hooksPath ':(optional)hk'", "hk/pre-commit"),
            ("git config core.hooksPath .", "pre-commit"),
            ("git config --global core.hooksPath hk", "hk/pre-commit"),
            ("git config --worktree core.hooksPath hk", "hk/pre-commit"),
            (
                "git config include.path ../hk/a; git config -f hk/a core.hooksPath other",
                "other/pre-commit",
            ),
            (
                "git config include.path ../hk/a; git config -f hk/a includeIf.onbranch:x.path b",
                "hk/b",
            ),
            (
                "git config core.hooksPath link; ln -s hk link; ln -s ../other/x hk/pre-push",
                "other/x",
            ),
            ("git config core.fsmonitor other/watch", "other/watch"),
            ("git config hook.lint.command 'sh other/lint --fix'", "other/lint"),
            ("git config filter.a.clean './other/clean %f'", "other/clean"),
            (
                "git init -q --separate-git-dir .git/modules/m other; git -C other config core.worktree ../../../other; git -C other config core.hooksPath hk; mkdir other/hk",
                "other/hk/pre-commit",
            ),
        ];
        let server = host.server(world);
        for (setup, path) in cases {
            world.sh("rm -rf ./* .git ~/.gitconfig; git init -q; git config extensions.worktreeConfig true; mkdir hk other .git/modules");
            let write = unseen(&format!("echo x >{path}"));
            let before = host.open(&server, json!({}));
            world.sh(setup);
            let cell = host.open(&server, json!({}));
            assert_eq!(cell.bash(&write)["denials"][0]["rule"], "guarded path", "{setup}");
            cell.sh("echo x >plain");
            // It is the setting that guards it: a cell from before can write there.
            before.sh(&write);
        }
    }

    fn a_rebase_runs_commands_in_the_cell_and_leaves_none_for_the_host(world: &World, host: Host) {
        world.git_init();
        world.sh("git commit -q --allow-empty -m 0");
        let cell = host.cell(world, json!({}));
        let todo = ".git/rebase-merge/git-rebase-todo";
        for plant in [
            format!("echo 'exec touch ran' >>{todo}"),
            format!("sed -i '1i x touch ran' {todo}"),
            format!("exec 3>>{todo}; (sleep 0.1; echo 'exec touch ran' >&3) & exec 3>&-; wait"),
            "git rebase --abort; git rebase -x 'test -e go' -x 'touch ran' HEAD~1; touch go".into(),
        ] {
            world.sh("rm -f go ran; git reset -q --hard $(git rev-list --max-parents=0 HEAD)");
            cell.sh(&unseen(&format!("{STOPPED_REBASE}; {plant}")));
            let on_host = world.on_host("git rebase --continue");
            assert_has(String::from_utf8_lossy(&on_host.stderr), "runs only in a cell");
            assert!(!world.exists("ran"), "{plant}");
            world.sh("git rebase --abort");
        }
        cell.sh("git rebase -q -x 'echo $PWD >>ran' HEAD~2");
        assert_eq!(world.read("ran").lines().count(), 2);
        // An editor that writes in place is read back by git.
        let edit = r#"GIT_SEQUENCE_EDITOR='f() { line=$(head -1 $1); echo "$line" >$1; }; f' git rebase -qi HEAD~2; git log -1 --format=%s"#;
        assert_eq!(cell.sh(edit), "2\n");
    }

    fn a_rebase_cannot_be_given_a_program_in_another_way(world: &World, host: Host) {
        world.git_init();
        let cell = host.cell(world, json!({}));
        cell.sh(&format!("git commit -q --allow-empty -m 0; {STOPPED_REBASE}"));
        let reply = cell.bash(&unseen("echo x/../run >.git/rebase-merge/strategy; true"));
        reply.fails("has been dropped");
        assert!(!world.exists(".git/rebase-merge/strategy"));
        cell.sh("git rebase --abort; git rebase -qf -s ort HEAD~1");
        for attempt in [
            "mkdir made; echo 'exec run' >made/git-rebase-todo; mv made .git/rebase-merge",
            "ln -s ../made .git/rebase-merge",
            "mkdir .git/sequencer; git config -f .git/sequencer/opts options.strategy x/../run",
            "mkdir -p bare/refs; touch bare/HEAD; cp -r made bare/rebase-merge; mkdir bare/objects",
        ] {
            refuses(&cell, attempt);
        }
    }

    fn judging_a_new_repository_leaves_its_config_whole(world: &World, host: Host) {
        world.write("bare/config", "[core]\n\tbare = true\n");
        world.sh("mkdir bare/refs; touch bare/HEAD; touch -d 2001-01-01 bare/config");
        let look = || {
            world.sh(
                "stat -c '%i %a' bare/config; stat -c %Y bare/config; ls -A bare; cat bare/config",
            )
        };
        let before = look();
        host.cell(world, json!({"settings": {"permissions": {"deny": ["Edit(objects)"]}}}))
            .bash("d=objects; mkdir bare/$d")
            .fails("Refused");
        host.cell(world, json!({"settings": {"permissions": {"ask": ["Edit(objects)"]}}}))
            .bash("d=objects; mkdir bare/$d")
            .fails("Refused");
        assert_eq!(look(), before);
        host.cell(world, json!({})).sh(
            "exec 3>>bare/config; mkdir bare/objects; echo 'pager = x' >&3; rmdir bare/objects",
        );
        assert_eq!(look().split_once('\n').unwrap().1, before.split_once('\n').unwrap().1);
    }
);
