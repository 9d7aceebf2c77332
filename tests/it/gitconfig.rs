//! git in a cell acts on the user's own config as it does on the host.

use crate::support::*;

in_both_isolations!(
    fn each_kind_of_conditional_include_picks_the_hosts_identity(world: &World, host: Host) {
        world
            .sh("git init -qb team/topic; git remote add origin https://example.invalid/team/a.git
            ln -s .. ~/up; mkdir ~/more; printf '[user]\\nemail = included' >~/more/identity");
        let top = world.work.parent().unwrap().display();
        let conditions = [
            (format!("gitdir:{top}/work/"), true),
            (format!("gitdir:{top}/w*/.git"), true),
            (format!("gitdir:{top}/wor"), false),
            (format!("gitdir:{top}/work"), false),
            (format!("gitdir:{top}/WORK/"), false),
            (format!("gitdir/i:{top}/WORK/"), true),
            ("gitdir:work/".into(), true),
            ("gitdir:ork/".into(), false),
            ("gitdir:./work/".into(), true),
            ("gitdir:./home/".into(), false),
            ("gitdir:~/".into(), false),
            ("onbranch:team/".into(), true),
            ("onbranch:t*".into(), false),
            ("hasconfig:remote.*.url:https://example.invalid/team/**".into(), true),
            ("hasconfig:remote.*.url:https://example.invalid/*".into(), false),
            ("unknown:**".into(), false),
        ];
        // As a link, since `./` means the folder of the real file.
        world.sh("ln -s ../gitconfig ~/.gitconfig");
        for (condition, holds) in conditions {
            let config = format!(
                "[user]\nemail = usual\n[includeIf \"{condition}\"]\npath = more/identity\n"
            );
            world.write("../gitconfig", config);
            let (show, expected) =
                ("git config user.email", if holds { "included\n" } else { "usual\n" });
            assert_eq!(world.sh(show), expected, "on the host: {condition}");
            assert_eq!(host.cell(world, json!({})).sh(show), expected, "{condition}");
        }
    }

    #[needs(GitLfs)]
    fn git_lfs_stores_pointers_and_checks_out_content(world: &World, host: Host) {
        // Debian sets it up for the whole system as well.
        let alone = "export GIT_CONFIG_NOSYSTEM=1; set -e";
        world.git_init();
        world.sh(&format!("{alone}; git lfs install --skip-repo"));
        let cell = host.cell(world, json!({}));
        cell.sh(&format!(
            "{alone}; git lfs track '*.bin'; echo large >a.bin; git add -A; git commit -qm a"
        ));
        assert_has(world.sh("git show HEAD:a.bin"), "oid sha256:");
        assert_eq!(cell.sh("rm a.bin; git checkout -q .; cat a.bin; git status -s"), "large\n");
        world.sh(&format!("{alone}; git lfs install --skip-repo --skip-smudge"));
        let skipping = format!("{alone}; rm a.bin; git checkout -q .; cat a.bin");
        assert_has(host.cell(world, json!({})).sh(&skipping), "oid sha256:");
    }

    fn commits_that_will_be_unsigned_are_warned_of(world: &World, host: Host) {
        let warnings = || host.cell(world, json!({})).opened["warnings"].to_string();
        world.git_init();
        assert_eq!(warnings(), "[]");
        world.write(world.home.join(".gitconfig"), "[commit]\ngpgSign\n");
        assert_has(warnings(), "git rebase --gpg-sign");
        world.sh("git config commit.gpgSign true");
        assert_has(warnings(), "commit with --no-gpg-sign");
        world.sh("git config commit.gpgSign false");
        assert_eq!(warnings(), "[]");
    }

    fn line_endings_are_committed_as_on_the_host(world: &World, host: Host) {
        world.git_init();
        world.sh("git config --global core.autocrlf input; printf 'a\\r\\n' >file");
        host.cell(world, json!({})).sh("git add file");
        assert_eq!(world.sh("git show :file"), "a\n");
    }
);
