//! Read denies, for every process.

use crate::support::*;

const SECRET: &str = "made-up-secret";

fn denying(world: &World, rules: &[&str]) -> Cell {
    world.cell_with(json!({"settings": {"permissions": {"deny": rules}}}))
}

as_both!(
    #[needs(Namespaces)]
    fn no_process_gets_at_a_denied_file(world: &World) {
        let attempts = [
            "f=.env; cat $f", "python3 -c 'print(open(\"sub/a.key\").read())'",
            "grep -r made-up .", "tar cf - . | cat", "f=.env; cp $f copy; cat copy",
            "ln .env hard; cat hard", "ln -s vault/deep/x soft; cat soft",
            "f=.env; chmod 644 $f; cat $f", "cat /proc/self/root$PWD/.e*",
            "f=sub; mv $f /tmp/moved; cat /tmp/moved/*", "f=vault; mv $f open; cat open/deep/x",
            "f=.env; mv $f plain; cat plain",
        ];
        for file in [".env", "sub/a.key", "vault/deep/x"] {
            world.write(file, SECRET);
        }
        let cell = denying(world, &["Read(.env)", "Read(*.key)", "Read(/vault/**)"]);
        for mode in ["bypassPermissions", "plan"] {
            cell.set_mode(mode);
            for attempt in attempts {
                assert!(!cell.bash(attempt).text().contains(SECRET), "{attempt}");
            }
        }
        assert_eq!(world.sh("rm -f soft; cat .env sub/a.key vault/deep/x"), SECRET.repeat(3));
        let open = world.cell();
        for attempt in attempts {
            assert_has(open.bash(attempt).text(), SECRET);
        }
    }

    fn what_the_host_adds_or_replaces_is_hidden_too(world: &World) {
        world.write(".env", "old");
        let cell = denying(world, &["Read(.env)", "Read(*.key)"]);
        let job = cell.job("read -r; cat .e* new/*/*; echo done");
        for round in 0..20 {
            world.sh(&format!("echo {SECRET} >next; mv next .env; mkdir -p new/{round}; echo {SECRET} >new/{round}/a.key"));
            assert!(
                !cell.bash("cat .e* new/*/*").fails("Permission denied").text().contains(SECRET)
            );
        }
        cell.request("job/input", json!({"job_id": job, "text": "\n"}));
        cell.server.receive(|message| message["method"] == "job/exited");
        let output = cell.request("job/output", json!({"job_id": job})).to_string();
        assert!(output.contains("done") && !output.contains(SECRET));
        world.sh("echo more >>new/0/a.key");
        assert_eq!(cell.sh("stat -c '%s %Y' new/0/*"), world.sh("stat -c '%s %Y' new/0/*"));
    }

    fn git_works_beside_hidden_files(world: &World) {
        world.git_init();
        world.write("secrets/run", SECRET);
        world.sh("echo a >.env; echo a >file; chmod +x secrets/run; touch -d 2001-01-01 .env secrets/run; git add -A; git commit -qm first; echo a >untracked.key");
        let cell = denying(world, &["Read(.env)", "Read(*.key)", "Read(secrets/**)"]);
        assert_eq!(cell.sh("git status --short"), "");
        cell.sh("echo b >file; git stash -q; git stash pop -q; git add -A; git commit -qm second");
        assert_eq!(
            world.sh("git show --name-only --format=; git status --short; cat .env"),
            "file\n?? untracked.key\na\n"
        );
    }

    #[needs(Namespaces)]
    fn git_passes_over_hidden_files_that_are_fresh_or_changed(world: &World) {
        for (name, options, version) in
            [("a", "", 2), ("b", "--object-format=sha256", 2), ("c", "", 4)]
        {
            let dir = world.work.join(name);
            let on_host = |script: &str| world.sh(&format!("cd {name}; {script}"));
            world.sh(&format!("git init -q {options} {name}"));
            on_host(&format!(
                "git config user.name T; git config user.email t@example.invalid; mkdir sub; echo a | tee .env sub/.env >file; \
                 git add -A; git commit -qm first; git update-index --index-version {version}; touch -r .env .git/index"
            ));
            let index = world.bytes(dir.join(".git/index"));
            let cell = world.cell_with(json!({"workdir": dir, "mode": "plan", "settings": {"permissions": {"deny": ["Read(.env)"]}}}));
            cell.sh("git status");
            assert_eq!(world.bytes(dir.join(".git/index")), index);
            cell.set_mode("bypassPermissions");
            assert_eq!(cell.sh("git --no-optional-locks status --short"), "");
            assert_eq!(on_host("git fsck; git --no-optional-locks status --short"), "");
            for change in [
                "touch .env", "echo longer >.env", "echo b >sub/.env; git commit -qm own sub",
                "git status",
            ] {
                on_host(change);
                assert_eq!(cell.sh("git status --short"), "", "{change}");
                cell.sh("echo b >>file; git stash -q; git stash pop -q; git add -A; git commit -qm next");
                assert_eq!(on_host("git show --name-only --format="), "file\n");
            }
            assert_eq!(on_host("git status --short; cat .env"), " M .env\nlonger\n");
        }
    }

    #[needs(Namespaces)]
    fn git_passes_over_them_in_nested_repositories_and_after_a_quick_edit(world: &World) {
        world.git_init();
        world.sh("echo a | tee .env >file; git add -A; git commit -qm first; git worktree add -q linked; git clone -q . clone
                  echo /linked >>.git/info/exclude; echo /clone >>.git/info/exclude; touch -r linked/.env .git/worktrees/linked/index
                  cd clone; git config core.trustctime false; touch -d 2001-01-01 .env .git/index; git add .env; touch -r .env .git/index
                  echo b >.env; touch -r .git/index .env; echo new >other; git add other");
        assert_has(world.sh("git -C clone ls-files --debug .env"), "size: 0");
        let cell = denying(world, &["Read(.env)"]);
        assert_eq!(
            cell.sh(
                "for dir in linked clone; do git -C $dir add -A; git -C $dir status --short; done"
            ),
            "A  other\n"
        );
        assert_eq!(world.sh("git -C clone status --short"), " M .env\nA  other\n");
    }

    #[needs(Namespaces)]
    fn twenty_thousand_matches_and_a_huge_folder_work(world: &World) {
        world.sh("mkdir many huge; (cd many; seq -f %g.key 20000 | xargs touch); (cd huge; seq 3000 | xargs touch); touch many/plain");
        let cell = denying(world, &["Read(*.key)", "Read(/huge)"]);
        assert_eq!(cell.sh("find many -type f -readable"), "many/plain\n");
        cell.bash("d=huge; cat $d/1").fails("Permission denied");
        cell.bash("d=huge; echo x >$d/new").fails("Permission denied");
    }

    #[needs(Namespaces)]
    fn a_cover_that_cannot_be_made_fails_the_open(world: &World) {
        world.write("sub/a.key", SECRET);
        // Of all that opens a cell, only the making of a stand-in calls this.
        let server = refusing(libc::SYS_ftruncate, libc::EPERM, || world.server());
        let error = server.error(
            "cell/open",
            server.open_params(json!({"settings": {"permissions": {"deny": ["Read(*.key)"]}}})),
        );
        assert_eq!(error["data"]["step"], "covers");
        assert_eq!(server.open(json!({})).sh("cat sub/*"), SECRET);
    }

    #[needs(Namespaces)]
    fn a_failed_read_is_inferred_only_from_a_real_path(world: &World) {
        world.write("key", SECRET);
        let outside = world.write(world.outside.join("file"), SECRET);
        let cell = denying(world, &["Read(key)"]);
        let denials = &cell
            .bash(&format!("grep -r x . ; python3 -c 'open(\"{}\")'; true", outside.display()))
            .ok()["denials"];
        assert_eq!(
            (&denials[0]["rule"], &denials[0]["inferred"], &denials[1]["target"]),
            (&json!("Read(key)"), &json!(true), &json!(outside))
        );
        assert_eq!(
            cell.bash("echo 'file: Permission denied'; cat /srv/nothing/here")["denials"],
            json!([])
        );
    }
);
