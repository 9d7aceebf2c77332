//! What a process may do with a file that a Read deny matches, and what stays hidden all the same.

use crate::broker::unseen;
use crate::support::*;

const SECRET: &str = "KEY=made-up-secret\n";

fn denying(world: &World, host: Host, rules: &[&str]) -> Cell {
    host.cell(world, json!({"settings": {"permissions": {"deny": rules}}}))
}

fn strictly(world: &World, host: Host, rules: &[&str]) -> Cell {
    let settings = json!({"permissions": {"deny": rules}, "toolcell": {"strictRules": true}});
    host.cell(world, json!({"settings": settings}))
}

#[track_caller]
fn assert_keeps_secret(cell: &Cell, attempts: &[&str]) {
    for attempt in attempts {
        let reply = cell.bash(&unseen(attempt));
        assert!(!reply.text().contains("made-up-secret"), "{attempt}: {}", reply.text());
    }
}

in_both_isolations!(
    fn a_dotenv_file_reads_as_one_comment_and_the_result_says_so(world: &World, host: Host) {
        for file in [".env", "app/.env.local", "api.env", "key"] {
            world.write(file, SECRET);
        }
        let rules = ["Read(.env*)", "Read(*.env)", "Read(key)"];
        let cell = denying(world, host, &rules);
        for (file, rule) in
            [(".env", rules[0]), ("app/.env.local", rules[0]), ("api.env", rules[1])]
        {
            let reply = cell.bash(&python(&format!("print(open('{file}').read(), end='')"))).ok();
            assert!(reply.stdout().starts_with('#') && reply.stdout().lines().count() == 1);
            assert_has(reply.stdout(), rule);
            assert_has(reply.text(), "read as blank");
            let denials = reply["denials"].as_array().unwrap();
            assert_eq!((denials.len(), &denials[0]["target"]), (1, &json!(world.work.join(file))));
        }
        let quiet = cell.bash(&unseen(". ./.env; echo \"[$KEY]\"")).ok();
        assert_eq!(quiet.stdout(), "[]\n");
        assert_eq!(cell.bash("ls -A app")["denials"], json!([]));

        let job = cell.job(&unseen("cat .env"));
        cell.server.receive(|message| message["method"] == "job/exited");
        assert_has(
            cell.request("job/output", json!({"job_id": job}))["denials"].to_string(),
            "blank",
        );

        cell.read(".env").fails("Read(.env*)");
        cell.bash("cat .env").fails("Read(.env*)");
        for attempt in [
            "cat key", "echo x >>.env", "echo x >.env", "rm .env", "mv .env x",
            "cp /etc/passwd .env", "chmod 0 .env",
        ] {
            cell.bash(&unseen(attempt)).fails("Rule: Read(");
        }
        assert_eq!(world.read(".env"), SECRET);
        strictly(world, host, &rules).bash(&unseen("cat .env")).fails("Permission denied");
    }

    fn the_blank_is_never_committed(world: &World, host: Host) {
        world.git_init();
        world.write(".env", SECRET);
        world.sh("echo a >file; git add -A; git commit -qm first; mkdir new; cp .env new");
        let cell = denying(world, host, &["Read(.env)"]);
        cell.sh(&unseen("cat .env; echo b >file; git stash -uq; git stash pop -q; git add -A; git commit -qam next"));
        assert_eq!(
            world.sh("git show --name-only --format=; git status --short"),
            "file\n?? new/\n"
        );
        for attempt in [
            "git add -f new/.env",
            "git add --renormalize .",
            // As a library would, which reads the file as any program does.
            "git update-index --cacheinfo 100644,$(cat .env | git hash-object -w --stdin),.env",
        ] {
            cell.bash(&unseen(attempt)).fails("Refused");
        }
        assert_eq!(world.sh("git ls-files; git show :.env"), format!(".env\nfile\n{SECRET}"));
    }

    fn a_template_that_only_a_wildcard_matches_can_be_used(world: &World, host: Host) {
        world.git_init();
        world.sh("echo A= >.env.example; git add -A; git commit -qm first; git switch -qc other
            echo B= >>.env.example; git commit -qam other; git switch -q main");
        for file in [".env.local", ".env.example.bak", "named.dist", "vault/key.sample"] {
            world.write(file, SECRET);
        }
        let rules = ["Read(.env.*)", "Read(*.dist)", "Read(vault/**)"];
        let cell = denying(world, host, &rules);
        let merge = unseen(
            "git merge -q other && git worktree add -q tree && cat .env.example tree/.env.example",
        );
        assert_eq!(cell.sh(&merge), "A=\nB=\nA=\nB=\n");
        cell.read(".env.example").fails("Read(.env.*)");
        assert!(!cell.call("Grep", json!({"pattern": "B="})).text().contains("example"));
        assert_keeps_secret(
            &cell,
            &[
                "cat .env.example.bak named.dist vault/*",
                "mv .env.local .env.a.example; cat .env.a.example",
                "ln .env.local .env.b.example; cat .env.b.example",
                "ln -s .env.local .env.c.example; cat .env.c.example",
            ],
        );
        assert!(
            !strictly(world, host, &rules).bash(&unseen("cat .env.example")).text().contains("B=")
        );
    }

    fn files_of_installed_packages_can_be_used(world: &World, host: Host) {
        let packaged = [
            "node_modules/jsonwebtoken/index.js", "v/lib/site-packages/certifi/cacert.pem",
            "v/lib/site-packages/azure/secrets/a.py",
        ];
        for file in packaged {
            world.write(file, "public\n");
        }
        for file in
            ["own.pem", "secrets/node_modules/a/b", "config/token", "node_modules/named/key"]
        {
            world.write(file, SECRET);
        }
        let rules = [
            "Read(**/*.pem)", "Read(**/*token*)", "Read(secrets/**)",
            "Read(/node_modules/named/key)",
        ];
        let cell = denying(world, host, &rules);
        let read_all = unseen(&format!("cat {}", packaged.join(" ")));
        assert_eq!(cell.sh(&read_all), "public\n".repeat(3));
        cell.sh(&unseen("cd node_modules; cp -r jsonwebtoken js-tokens; ln -s js-tokens token; cat token/*; rm -r token js-tokens"));
        cell.read(packaged[0]).fails("Read(**/*token*)");
        assert_keeps_secret(
            &cell,
            &[
                "cat secrets/node_modules/a/b node_modules/named/key",
                "mv own.pem node_modules; cat node_modules/own.pem",
                "ln own.pem node_modules/a.pem; cat node_modules/a.pem",
                "ln -s ../own.pem node_modules/b.pem; cat node_modules/b.pem",
                "mv config node_modules; cat node_modules/config/token",
                "mv config site-packages; cat site-packages/token",
                "mkdir d; ln -s .. d/node_modules; cat d/node_modules/own.pem",
            ],
        );
        strictly(world, host, &rules).bash(&read_all).fails("Permission denied");
    }

    fn a_denied_name_can_be_used_in_a_folder_that_the_cell_made(world: &World, host: Host) {
        world.git_init();
        world.sh("mkdir -p secrets old; echo A=1 | tee .env >secrets/key; git add -A; git commit -qm first");
        let rules = ["Read(.env)", "Read(secrets/**)"];
        let cell = denying(world, host, &rules);
        let work = unseen("set -e; mkdir -p a/secrets; echo 1 >a/.env; echo 2 >a/secrets/key; sleep 0.1; echo 3 >>a/.env
            sed -i s/3/4/ a/.env; cp -p a/.env a/secrets; mv a b; touch -d 2001-01-01 b/.env; sleep 0.1; cat b/.env b/secrets/{key,.env}");
        let reply = cell.bash(&work).ok();
        assert_eq!((reply.stdout(), &reply["denials"]), ("1\n4\n2\n1\n4\n", &json!([])));
        assert_eq!(cell.sh(&unseen("cat b/.env; rm -r b")), "1\n4\n");
        let cloned = unseen(
            "git clone -q . clone; git worktree add -q tree; git -C clone status --short; cat {clone,tree}/.env",
        );
        assert_eq!(cell.sh(&cloned), "A=1\nA=1\n");
        cell.read("clone/.env").fails("Read(.env)");
        for attempt in [
            "echo x >old/.env", "mv clone/.env old", "mkdir old/secrets",
            "mkdir c; ln -s ../plain c/.env", "ln clone/.env plain",
            "touch plain; ln plain c/.env", "ln plain c/other; mv c/other c/.env",
            "mv old c; echo x >c/old/.env",
        ] {
            cell.bash(&unseen(attempt)).fails("Rule: Read(");
        }
        strictly(world, host, &rules).bash(&unseen("mkdir d; echo x >d/.env")).fails("Rule: Read(");
    }

    fn what_the_host_puts_in_such_a_folder_is_hidden(world: &World, host: Host) {
        let cell = denying(world, host, &["Read(*.key)", "Read(secrets/**)"]);
        cell.sh(&unseen("mkdir -p a/secrets; for file in a/{kept,rewritten,replaced,recreated}.key a/secrets/kept; do echo own >$file; done"));
        // The next call starts only once the cell's own writes have been noted.
        cell.sh("true");
        world.sh(&format!(
            "cd a; for file in rewritten.key next; do printf '{SECRET}' >$file; done; mv next replaced.key; rm recreated.key
             mkdir -p in/secrets; for file in recreated.key new.key secrets/new in/secrets/new; do printf '{SECRET}' >$file; done"
        ));
        assert_keeps_secret(
            &cell,
            &[
                "echo >>a/rewritten.key; grep -r . a",
                "mv a/new.key a/plain; mv a/secrets a/open; grep -r . a",
            ],
        );
        assert_eq!(cell.sh(&unseen("cat a/kept.key a/secrets/kept")), "own\nown\n");
        cell.bash(&unseen("echo x >a/in/secrets/own")).fails("Rule: Read(");
        assert_has(host.cell(world, json!({})).sh("cat a/rewritten.key"), SECRET);
    }
);
