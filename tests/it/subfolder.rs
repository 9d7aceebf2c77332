//! A working directory that is one package of a larger repository.

use crate::broker::unseen;
use crate::support::*;

/// A repository with the packages `app` and `lib`.
fn monorepo(world: &World, root_settings: Value) {
    world.git_init();
    for (path, text) in [
        (".claude/settings.json", root_settings.to_string().as_str()),
        (".gitignore", "node_modules\n.env\n"),
        (".env", "ROOT=made-up\n"),
        ("node_modules/answer/index.js", "module.exports = 42"),
        ("packages/app/main", "app\n"),
        ("packages/app/private/key", "made-up\n"),
        ("packages/lib/main", "lib\n"),
        ("vault/key", "made-up\n"),
    ] {
        world.write(path, text);
    }
    world.sh("git add -A; git commit -qm one");
}

fn in_app(world: &World, mut options: Value) -> Value {
    options["workdir"] = json!(world.work.join("packages/app"));
    options
}

fn with_repository(world: &World, host: Host) -> Cell {
    host.cell(world, in_app(world, json!({"with_repository": true})))
}

in_both_isolations!(
    fn only_the_roots_restrictions_hold_in_a_subfolder(world: &World, host: Host) {
        let permissions = json!({
            "deny": ["Read(/packages/app/private/**)", "Bash(uname *)"],
            "additionalDirectories": [world.outside],
        });
        monorepo(world, json!({"permissions": permissions, "env": {"FROM_ROOT": "1"}}));
        world.write(
            ".claude/settings.local.json",
            r#"{"permissions": {"deny": ["Edit(packages/app/main)"]}}"#,
        );
        let check = |options: Value| {
            let cell = host.cell(world, in_app(world, options));
            assert!(!cell.opened["warnings"].to_string().contains("ignored"));
            cell.bash(&unseen("cat private/key")).fails("Read(/packages/app/private/**)");
            cell.bash("x=uname; $x -a").fails("Bash(uname *)");
            cell.bash(&unseen("echo x >main")).fails("Edit(packages/app/main)");
            cell.bash(&unseen(&format!("touch {}/x", world.outside.display()))).fails("outside");
            assert_eq!(cell.sh("echo x >other; cat main; echo $FROM_ROOT"), "app\n\n");
            cell
        };
        check(json!({"trust_project": true}));
        check(json!({"setting_sources": []})).sh("git init -q");
        check(json!({}));

        let hook = json!([{"hooks": [{"type": "command", "command": "exit 2"}]}]);
        let doubtful =
            json!({"permissions": {"deny": ["Read(\".env\")"]}, "hooks": {"PreToolUse": hook}});
        world.write(".claude/settings.json", doubtful.to_string());
        let warnings = host.cell(world, in_app(world, json!({}))).opened["warnings"].to_string();
        assert_has(&warnings, "Read(.env)");
        assert_has(&warnings, "ignored hooks");

        world.write(".claude/settings.json", "{");
        let server = host.server(world);
        let error = server.error("cell/open", server.open_params(in_app(world, json!({}))));
        assert_has(error.to_string(), "invalid_settings");
    }

    fn with_repository_shows_the_rest_read_only_and_git_works(world: &World, host: Host) {
        monorepo(world, json!({"permissions": {"deny": ["Read(/vault/**)"]}}));
        let without = host.cell(world, in_app(world, json!({})));
        assert_has(without.opened["warnings"].to_string(), "--with-repository");
        without.bash(&unseen("cat ../lib/main")).fails("main");

        let settings = json!({"permissions": {"deny": ["Read(.env)"]}});
        let cell =
            host.cell(world, in_app(world, json!({"with_repository": true, "settings": settings})));
        assert_eq!(cell.opened["warnings"], json!([]));
        let work = cell.bash(
            "set -e; cat ../lib/main; git status --short; git switch -qc topic; echo 2 >>main; git stash -q
            git stash pop -q; git add -A; git commit -qm two; git switch -q main; git merge -q topic; git log --format=%s",
        );
        assert_eq!(work.ok().text(), "lib\ntwo\none\n");
        assert_eq!(
            world.sh("git status --short; git show --format= --name-only"),
            "packages/app/main\n"
        );

        cell.bash(&unseen("cat ../../vault/key")).fails("Read(/vault/**)");
        cell.read("../../vault/key").fails("Read(/vault/**)");
        cell.write("../lib/new", "x").fails("outside the working directories");
        assert!(!cell.bash(&unseen("cat ../../.env")).text().contains("made-up"));
        for attempt in ["echo x >../lib/main", "touch ../new", "chmod +x ../lib/main"] {
            cell.bash(&unseen(attempt)).fails("outside the cell");
        }
        for attempt in
            ["touch ../../.git/hooks/pre-commit", "git config core.pager x", "rm ../../.git/config"]
        {
            cell.bash(&unseen(attempt)).fails("guarded");
        }
        assert_eq!(world.sh("git status --short"), "");
    }

    #[needs(Node)]
    fn hoisted_packages_resolve_with_the_repository(world: &World, host: Host) {
        monorepo(world, json!({}));
        assert_eq!(with_repository(world, host).sh("node -p 'require(\"answer\")'"), "42\n");
    }

    fn the_users_changes_in_another_package_are_never_lost(world: &World, host: Host) {
        monorepo(world, json!({}));
        world.write("packages/lib/main", "the user's\n");
        let cell = with_repository(world, host);
        cell.sh("echo ours >main");
        for attempt in ["git stash", "git reset --hard", "git checkout -f"] {
            cell.bash(attempt).fails("git stash -- .");
            assert_eq!(cell.sh("cat main ../lib/main"), "ours\nthe user's\n");
        }
        assert_eq!(
            cell.sh("git stash -q -- .; cat main; git stash pop -q; cat main"),
            "app\nours\n"
        );
    }

    fn a_checkout_that_is_left_half_done_says_so_and_is_not_recorded(world: &World, host: Host) {
        monorepo(world, json!({}));
        world.sh("git switch -qc topic; echo 2 | tee -a packages/*/main; echo new >packages/lib/new; git add -A; git commit -qm two; git switch -q main");
        let cell = with_repository(world, host);
        cell.bash("git switch --detach ':/two'; true").fails("half done");
        cell.bash("git commit -am three").fails("unfinished checkout");
        cell.sh("echo 3 >own; git add own; git commit -qm three own");
        world.sh("git restore -- packages/lib/main packages/lib/new");
        assert_eq!(world.sh("git status --short"), "");
    }

    fn a_subfolder_of_a_linked_worktree_has_its_history(world: &World, host: Host) {
        monorepo(world, json!({"permissions": {"deny": ["Edit(.claude/**)"]}}));
        world.sh("git worktree add -q .claude/worktrees/other");
        let workdir = world.work.join(".claude/worktrees/other/packages/app");
        let cell = host.cell(world, json!({"workdir": workdir, "with_repository": true}));
        assert_eq!(
            cell.sh("echo 2 >>main; git commit -qam two; git log --format=%s"),
            "two\none\n"
        );
    }
);

as_both!(
    #[needs(Namespaces)]
    fn the_repositorys_hooks_and_config_stay_closed_under_direct_writes(world: &World) {
        monorepo(world, json!({}));
        let cell =
            world.cell_with(in_app(world, json!({"with_repository": true, "writes": "direct"})));
        cell.sh("echo 2 >>main; git commit -qam two");
        for path in ["../lib/main", "../../.git/config", "../../.git/hooks/pre-commit"] {
            cell.bash(&unseen(&format!("echo x >>{path}"))).fails("Read-only");
        }
    }

    fn the_file_tools_read_the_repository_unasked_only_with_it(world: &World) {
        monorepo(world, json!({}));
        let cell = |with: bool| {
            world.cell_with(in_app(world, json!({"with_repository": with, "mode": "default"})))
        };
        assert_has(cell(true).read("../lib/main").ok().text(), "lib");
        cell(false).read("../lib/main").fails("outside the working directories");
    }

    fn with_repository_stays_below_the_servers_roots_and_off_the_home_folder(world: &World) {
        monorepo(world, json!({}));
        let options = in_app(world, json!({"with_repository": true}));
        let server_at =
            |root: &str| Server::start(world.toolcell(&["serve", "--root", root]), &world.work);
        let narrow = server_at("packages");
        let error = narrow.error("cell/open", narrow.open_params(options.clone()));
        assert_has(error.to_string(), &format!("access to {}", world.work.display()));
        server_at(".").open(options).sh("git status");
        let run = ["run", "--workdir", "packages/app", "--with-repository", "--", "git", "status"];
        assert!(world.toolcell(&run).output().unwrap().status.success());

        world.sh("git init -q ~; mkdir ~/project");
        let (server, project) = (world.server(), world.home.join("project"));
        let warnings = server.open(json!({"workdir": project})).opened["warnings"].to_string();
        assert!(warnings.contains("will not find") && !warnings.contains("with_repository"));
        let params = server.open_params(json!({"workdir": project, "with_repository": true}));
        assert_has(server.error("cell/open", params).to_string(), "home folder");
    }
);
