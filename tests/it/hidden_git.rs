//! git in a cell sees all that git outside sees, hidden files apart, and leaves the host's git undisturbed.

use std::os::unix::fs::MetadataExt;

use crate::support::*;

fn denying(world: &World, host: Host, rules: &[&str]) -> Cell {
    host.cell(world, json!({"settings": {"permissions": {"deny": rules}}}))
}

in_both_isolations!(
    fn a_change_of_the_same_size_and_time_is_seen(world: &World, host: Host) {
        world.git_init();
        world.sh("echo 0 >.env; echo 1 >a; echo 2 >b; echo 3 >c; touch -d 2001-01-01 a b c; git add -A; git commit -qm first
            git branch other; git switch -q other; echo 4 >c; git commit -qam other; git switch -q main; touch -d 2001-01-01 c; git status");
        let cell = denying(world, host, &["Read(.env)"]);
        cell.sh("mv a b; git add -A; git commit -qm moved");
        assert_eq!(world.sh("git show HEAD:b"), "1\n");
        cell.bash("echo 5 >edit; touch -r c edit; mv edit c; git checkout other")
            .fails("would be overwritten");
        assert_eq!(world.read("c"), "5\n");
    }

    fn only_the_hidden_file_is_left_out_and_no_namesake(world: &World, host: Host) {
        world.sh("mkdir -p secrets app nested/secrets; touch secrets/config.json app/config.json nested/secrets/config.json built.o");
        let cell = denying(world, host, &["Read(secrets/config.json)"]);
        assert_eq!(
            cell.sh("cd nested; git init -q; git add -A; git ls-files; cd ..; rm -rf nested"),
            "secrets/config.json\n"
        );
        // Without a template there is no info/exclude.
        assert_eq!(
            cell.sh("git init -q --template=; git add -A; git ls-files"),
            "app/config.json\nbuilt.o\n"
        );
        world.sh(
            "rm -rf .git; git init -q; echo '*.o' >.git/own; git config core.excludesFile .git/own",
        );
        assert_eq!(cell.sh("env -i $(type -P git) add -A; git ls-files"), "app/config.json\n");
        assert_eq!(
            cell.sh("git config --list | grep ^core"),
            world.sh("git config --list | grep ^core")
        );
        assert_eq!(cell.sh("cat .git/info/exclude"), world.read(".git/info/exclude"));
    }

    fn many_hidden_files_are_left_out_by_their_rule(world: &World, host: Host) {
        world.git_init();
        world.sh("mkdir -p a/b 'c d'; touch {a,a/b,'c d'}/{1..60}.key a/public.key {a,a/b}/{1..60}.pem a/b/{1..60}.x");
        let cell = denying(
            world,
            host,
            &["Read(*.key)", "Read(!public.key)", "Read(/a/[0-9]*.pem)", "Read(/*/b/*.x)"],
        );
        assert_eq!(
            cell.sh("git add -A; git ls-files | grep -v '^a/b/.*pem'; git ls-files | wc -l"),
            "a/public.key\n61\n"
        );
    }

    fn the_index_is_written_by_nothing_but_git(world: &World, host: Host) {
        world.git_init();
        world.sh(
            "echo a | tee .env >file; git add -A; git commit -qm first; touch -r .env .git/index",
        );
        let stamps = || {
            [".git", ".git/index"].map(|path| {
                world
                    .work
                    .join(path)
                    .metadata()
                    .map(|now| (now.ino(), now.ctime(), now.ctime_nsec()))
                    .unwrap()
            })
        };
        let (before, cell) = (stamps(), denying(world, host, &["Read(.env)"]));
        assert_eq!(
            cell.sh("true; git log --format=%s; git --no-optional-locks status --short"),
            "first\n"
        );
        assert_eq!(cell.sh("sha1sum <.git/index"), world.sh("sha1sum <.git/index"));
        cell.set_mode("plan");
        assert_eq!(cell.sh("git status --short; git diff"), "");
        assert_eq!(stamps(), before);
    }

    fn the_hosts_git_never_meets_a_lock_of_ours(world: &World, host: Host) {
        world.git_init();
        world.sh("echo a >.env; git add -A; git commit -qm first");
        let cell = denying(world, host, &["Read(.env)"]);
        std::thread::scope(|scope| {
            let adding = scope.spawn(|| {
                world.sh("set -e; for n in {1..100}; do echo $n >.env; git add -A; done")
            });
            while !adding.is_finished() {
                cell.sh("true");
            }
        });
    }

    fn an_index_among_the_files_is_committed_as_it_is(world: &World, host: Host) {
        world.git_init();
        world.sh("echo a >.env; git add -A; git commit -qm first; touch -r .env .git/index; mkdir fixture; cp -p .git/index .; cp -rp .git/{index,HEAD,objects,refs} fixture");
        denying(world, host, &["Read(.env)"]).sh("git add -A");
        world.sh("git show :index | cmp - index && git show :fixture/index | cmp - index");
    }

    fn a_stored_index_says_of_a_hidden_file_what_it_said_before(world: &World, host: Host) {
        world.git_init();
        world.sh("echo 0 >.env; echo a >file; git add -A; git commit -qm first");
        let cell = denying(world, host, &["Read(.env)"]);
        let commit =
            "echo b >>file; git add -A; git commit -qam next; git show --name-only --format=";
        let entry = || world.sh("git ls-files --debug .env");
        for (change, status) in [
            ("true", ""),
            ("touch -d 2001-01-01 .env; git status", ""),
            ("touch .env", ""),
            ("echo 1 >.env", " M .env\n"),
        ] {
            world.sh(change);
            let before = entry();
            assert_eq!(cell.sh(commit), "file\n", "{change}");
            assert_eq!(entry(), before, "{change}");
            assert_eq!(world.sh("git --no-optional-locks status --short"), status, "{change}");
        }
        cell.bash("git update-index --split-index");
        assert_eq!(world.sh("git status --short"), " M .env\n");
    }

    fn a_change_in_the_second_of_the_index_is_still_seen_by_the_host(world: &World, host: Host) {
        world.git_init();
        world.sh("git config core.trustctime false; echo 0 >.env; echo a >file; touch -d 2001-01-01 .env; git add -A
            git commit -qm first; echo 1 >.env; touch -d 2001-01-01 .env .git/index");
        denying(world, host, &["Read(.env)"]).sh("echo b >>file; git commit -qam next");
        assert_eq!(world.sh("git status --short"), " M .env\n");
    }

    fn the_host_still_sees_its_own_change_to_a_hidden_file(world: &World, host: Host) {
        world.git_init();
        world.sh("echo a | tee .env >file; git add -A; git commit -qm first; echo b >.env");
        denying(world, host, &["Read(.env)"])
            .sh("echo b >file; git commit -qm next file; git status");
        assert_eq!(world.sh("git status --short; echo a >.env; git status --short"), " M .env\n");
    }
);

as_both!(
    #[needs(Namespaces)]
    fn stand_ins_pass_for_unchanged_in_any_index(world: &World) {
        world.git_init();
        world.sh("echo a | tee .env target >file; touch empty.key; ln -s target link.key; git add -A; git commit -qm first; echo longer >.env; chmod +x .env");
        for writes in ["brokered", "direct"] {
            let deny = ["Read(.env)", "Read(*.key)"];
            let cell = world
                .cell_with(json!({"writes": writes, "settings": {"permissions": {"deny": deny}}}));
            assert_eq!(
                cell.sh("git read-tree HEAD; git status --short; git fsck --no-dangling"),
                ""
            );
            cell.sh("echo b >>file; git stash -qu; git stash pop -q; git commit -qam next");
            assert_eq!(
                world.sh("git show --name-only --format=; git status --short"),
                "file\n M .env\n"
            );
        }
    }
);
