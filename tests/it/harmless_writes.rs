//! Writes to guarded paths that cannot make the host run what the agent wrote.

use crate::broker::unseen;
use crate::support::*;

/// What husky does on each `npm install`.
const HUSKY: &str = r#"
import os, shutil, subprocess
subprocess.run(['git', 'config', 'core.hooksPath', '.husky/_'], check=True)
if os.path.exists('.husky/_/husky.sh'): os.unlink('.husky/_/husky.sh')
os.makedirs('.husky/_', exist_ok=True)
shutil.copy('/bin/true', '.husky/_/h')
for name in ['.gitignore', 'pre-commit', 'pre-push', 'husky.sh']:
    with open('.husky/_/' + name, 'w') as file: file.write(name)
"#;

fn allow() -> Value {
    json!({"decision": "allow"})
}

in_both_isolations!(
    fn a_harmless_config_passes_however_it_is_written(world: &World, host: Host) {
        world.git_init();
        world.sh("git commit -q --allow-empty -m 1; git clone -q . $HOME/r; mv $HOME/r original; git clone -q --bare . bare");
        let cell = host.cell(world, json!({}));
        let reply = cell.bash(&unseen("set -e; cp -r original a; cp -a original b; cp -r bare c; mkdir d; tar c original | tar xC d
            git init -q --shared e; printf '[user]\n\tname = In Place\n' >>.git/config; git config user.name
            echo '[a' >a/.git/config.new; ln -f original/.git/HEAD a/plain; rm a/.git/config; cp .git/config a/new; ln a/new a/.git/config
            echo '[core] pager = x' >>a/new; git sparse-checkout set x; git worktree add -q tree
            git config diff.renames copies; git config clean.requireForce false; git config core.safecrlf warn
            git config user.signingkey ABC; git config submodule.a.update merge; git remote add six 'ssh://git@[::1]/x'
            for repository in b c d/original; do git -C $repository log --format=%s; done")).ok();
        assert_eq!((reply.stdout(), &reply["denials"]), ("In Place\n1\n1\n1\n", &json!([])));
        assert!(!world.read("a/.git/config").contains("pager"));
        assert_eq!(
            world.sh("stat -c '%a %Y' b/.git/config"),
            world.sh("stat -c '%a %Y' original/.git/config")
        );
        let reads_back = "
for name in range(200):
    with open('.git/config', 'w') as file: file.write(f'[user]\\nname = {name}')
    assert open('.git/config').read().endswith(f' {name}')";
        cell.sh(&python(reads_back));
    }

    fn a_write_that_is_dropped_fails_its_call_and_can_be_approved(world: &World, host: Host) {
        world.git_init();
        world.sh("git init -q hostile; git -C hostile config core.fsmonitor ./run");
        let config = world.read(".git/config");
        let cell = host.cell(world, json!({}));
        for attempt in [
            "echo '[core] pager = ./run' >>.git/config",
            "exec 3>>.git/config; echo '[user]' >&3; git status >/dev/null; echo '[core] pager = ./run' >&3",
            "exec 3>>.git/config; echo '[core] pager = ./run' >&3; sleep 1 >/dev/null 2>&1 &",
            "cp -r hostile copy",
        ] {
            let reply = cell.bash(&unseen(attempt)).fails("has been dropped");
            assert_eq!(reply["denials"][0]["rule"], "guarded path");
        }
        assert!(world.read(".git/config") == config && !world.exists("copy/.git/config"));
        let run = host
            .toolcell(
                world,
                &["run", "python3", "-c", "open('.git/config', 'a').write('[core] pager = x')"],
            )
            .output();
        assert_eq!(run.unwrap().status.code(), Some(1));

        let asking = host.cell(world, json!({"approvals": true}));
        let input = json!({"command": unseen("echo '[core] pager = less' >>.git/config; git config core.pager")});
        asking
            .call_answering("Bash", input.clone(), json!({"decision": "deny"}))
            .fails("has been dropped");
        assert_eq!(asking.call_answering("Bash", input, allow()).ok().stdout(), "less\n");
        let last_act = json!({"command": "f=.git/config; echo '[core] editor = vi' >>$f"});
        asking.call_answering("Bash", last_act, allow()).ok();
        assert_eq!(world.sh("git config core.editor"), "vi\n");
        asking.read(".git/config");
        let edit =
            json!({"file_path": ".git/config", "old_string": "Test", "new_string": "Edited"});
        asking.call_answering("Edit", edit, allow()).ok();
        assert_eq!(world.sh("git config user.name"), "Edited\n");
    }

    fn a_guarded_file_can_be_written_again_as_it_is(world: &World, host: Host) {
        world.git_init();
        let first = host.cell(world, json!({"approvals": true}));
        let husky = json!({"command": python(HUSKY)});
        first.call_answering("Bash", husky.clone(), allow()).ok();
        world.sh("mkdir .vscode; echo same | tee .envrc >.vscode/tasks.json");
        let files =
            "find .husky .envrc .vscode -type f -exec stat -c '%n %a' {} + -exec cksum {} + | sort";
        let before = world.sh(files);

        let cell = host.cell(world, json!({}));
        let reply = cell.call("Bash", husky.clone()).ok();
        assert_eq!(reply["denials"], json!([]));
        assert!(!reply["changes"].to_string().contains(".husky"));
        cell.sh(&unseen(
            "echo same >.envrc; echo same >new; mv new .vscode/tasks.json; chmod u+w .envrc",
        ));
        for attempt in [
            "echo other >.envrc",
            "echo same >>.envrc",
            ": >.husky/_/pre-commit",
            "rm .husky/_/pre-commit",
            "rm .husky/_/pre-push; echo other >.husky/_/pre-push",
            "echo other >new; mv new .envrc",
            "echo same >new; chmod +x new; mv new .envrc",
            "exec 3>.envrc; echo same >&3; chmod +x /dev/fd/3",
        ] {
            cell.bash(&unseen(attempt)).fails("guarded");
        }
        cell.sh(&unseen(
            "echo same >new; chmod 644 new; exec 3>>new; mv new .envrc; echo later >&3",
        ));
        assert_eq!(world.sh(files), before);

        // The folder is not checked in, so a fresh work tree has the setting without it.
        world.sh("rm -r .husky");
        host.cell(world, json!({"approvals": true})).call_answering("Bash", husky, allow()).ok();
        assert_eq!(world.sh(files), before);
    }

    fn any_repository_can_be_removed_but_the_working_directorys_own(world: &World, host: Host) {
        world.git_init();
        world.sh("git commit -q --allow-empty -m 1; git clone -q . build/clone; git clone -q --bare . build/bare
            touch {.git,build/clone/.git,build/bare}/hooks/pre-commit; git worktree add -q tree; git worktree add -q own");
        let cell = host.cell(world, json!({}));
        cell.sh(&unseen("rm -r build; git worktree remove tree"));
        for attempt in ["rm .git/hooks/pre-commit", "rm .git/config", "mv .git/config x"] {
            cell.bash(&unseen(attempt)).fails("guarded");
        }
        let linked = host.cell(world, json!({"workdir": world.work.join("own")}));
        for attempt in ["rm .git", "rm ../.git/config", "rm ../.git/worktrees/own/commondir"] {
            linked.bash(&unseen(attempt)).fails("guarded");
        }
    }

    fn a_folder_is_judged_once_git_could_use_it(world: &World, host: Host) {
        let cell = host.cell(world, json!({}));
        cell.sh(&unseen("mkdir -p .claude/plans data/{objects,refs,hooks}; echo '[core] fsmonitor = ./run' >data/config; touch data/hooks/update"));
        cell.sh(&unseen("git init -q own; git -C own -c user.name=T -c user.email=t@example.invalid commit -q --allow-empty -m 1; git -C own worktree add -q tree"));
        for attempt in [
            "touch .claude/settings.json",
            "touch data/HEAD",
            "touch x; mv x data/HEAD",
            "mkdir data/worktrees",
            // A linked worktree takes its config from a folder that needs no HEAD.
            "mkdir a; touch a/HEAD; echo ../data >a/commondir",
            "mkdir b; echo ../data >b/commondir; touch b/HEAD",
            "mkdir -p data/c/d; touch data/c/d/HEAD; echo ../.. >data/c/d/commondir",
            "echo $PWD/data >own/.git/worktrees/tree/commondir",
            "mv own/.git/worktrees/tree data/c",
            "mv own/.git/worktrees data/other",
        ] {
            cell.bash(&unseen(attempt)).fails("guarded");
        }
        assert_eq!(
            world.sh("find . -name commondir -size +0 -not -path './b/*'"),
            "./own/.git/worktrees/tree/commondir\n"
        );
    }
);

as_both!(
    fn cargo_makes_a_new_project(world: &World) {
        let rust = install_rust(world);
        let mut serve = world.toolcell(&["serve"]);
        serve.env("PATH", format!("{}:/usr/bin:/bin", rust.display()));
        let reply = Server::start(serve, &world.work)
            .open(json!({}))
            .bash("cargo new -q new && git -C new status --short")
            .ok();
        assert_eq!(reply["denials"], json!([]));
        assert_has(reply.stdout(), "?? Cargo.toml");
    }
);
