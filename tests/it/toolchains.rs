//! The user's toolchains work in a cell, and the rest of the home folder stays hidden.

use crate::support::*;

const SECRET: &str = "made-up-secret";

fn program(world: &World, path: &str) {
    let file = world.write(world.home.join(path), format!("#!/bin/sh\necho {path}\n"));
    world.sh(&format!("chmod +x {}", file.display()));
}

fn cell_with_env(world: &World, env: &[(&str, &str)], options: Value) -> Cell {
    let mut command = world.toolcell(&["serve"]);
    command.envs(
        env.iter().map(|(name, value)| (name, value.replace('~', world.home.to_str().unwrap()))),
    );
    Server::start(command, &world.work).open(options)
}

as_both!(
    #[needs(Namespaces)]
    fn doing_without_toolchains_does_not_bare_their_credentials(world: &World) {
        program(world, "cargo/bin/cargo");
        world.write(world.home.join("cargo/credentials.toml"), SECRET);
        let settings = json!({"sandbox": {"filesystem": {"allowRead": ["~/cargo"]}}});
        let options = json!({"toolchains": false, "settings": settings});
        let cell = cell_with_env(world, &[("PATH", "~/cargo/bin:/usr/bin:/bin")], options);
        assert_eq!(cell.sh("cargo; cat ~/cargo/credentials.toml"), "cargo/bin/cargo\n");
    }

    #[needs(Namespaces)]
    fn toolchains_are_shown_read_only_and_without_their_credentials(world: &World) {
        let programs = [
            ".rustup/toolchains/stable/bin/rustc", ".cargo/bin/cargo",
            ".pyenv/versions/3/bin/python", ".pyenv/shims/python",
            ".local/share/uv/python/3/bin/python", ".local/bin/uv", "conda/bin/conda",
            "conda/conda-meta/x", ".nvm/versions/node/20/bin/node", "sdk/go/bin/go",
            "sdk/go/pkg/tool/compile", "jdk/bin/java", "jdk/lib/modules",
            ".linuxbrew/Cellar/x/1/bin/x", "store/profile/bin/nix",
        ];
        programs.iter().for_each(|path| program(world, path));
        for file in [
            ".cargo/credentials.toml", "conda/.condarc", ".local/share/uv/credentials/x",
            ".local/share/keyrings/x", ".nvm/.npmrc", ".linuxbrew/var/db", ".ssh/id", ".netrc",
            ".git-credentials", ".pypirc", ".m2/settings.xml", ".npm/_logs/x", "notes/x",
        ] {
            world.write(world.home.join(file), SECRET);
        }
        world.sh("ln -s store/profile ~/.nix-profile");
        let path = "~/.cargo/bin:~/.pyenv/shims:~/.local/bin:~/conda/bin:~/sdk/go/bin:~/.nix-profile/bin:~:~/notes:/usr/bin:/bin";
        let env = [
            ("PATH", path),
            ("JAVA_HOME", "~/jdk"),
            ("UV_TOOL_DIR", "~"),
            ("SSL_CERT_DIR", "~/.ssh"),
        ];
        let cell = cell_with_env(world, &env, json!({}));
        for path in programs {
            assert_eq!(cell.sh(&format!("~/{path}")), format!("{path}\n"));
            cell.bash(&format!("echo >>~/{path}")).fails("Read-only file system");
        }
        assert_eq!(
            cell.sh(
                "nix; $JAVA_HOME/bin/java; touch ~/mine ~/.cargo/mine; grep -r made-up ~; true"
            ),
            "store/profile/bin/nix\njdk/bin/java\n"
        );
        assert_eq!(world.sh("grep -r made-up ~ | wc -l"), "13\n");
        cell_with_env(world, &env, json!({"toolchains": false}))
            .bash("~/.cargo/bin/cargo")
            .fails("No such file");
        let denied = cell_with_env(
            world,
            &env,
            json!({"settings": {"permissions": {"deny": ["Read(~/.pyenv/**)", "Read(~/jdk/lib/modules)"]}}}),
        );
        assert_eq!(
            denied.sh("cd; cat .pyenv/shims/* jdk/lib/* jdk/bin/* | grep echo"),
            "echo jdk/bin/java\n"
        );
    }

    fn a_link_that_a_command_left_does_not_widen_the_next_cell(world: &World) {
        world.write(world.home.join("private/bin/key"), SECRET);
        world.write(world.home.join("private/pyvenv.cfg"), "");
        world.write(world.home.join("other/venv/pyvenv.cfg"), "");
        world.sh("ln -s ~/private venv; ln -s ~/private cache; ln -s ~/private ~/other/venv/lib");
        let [venv, cache] =
            ["venv", "cache"].map(|name| world.work.join(name).display().to_string());
        let env = [
            ("VIRTUAL_ENV", &*venv),
            ("PATH", &format!("{venv}/bin:~/other/venv/bin:/usr/bin")),
            ("PIP_CACHE_DIR", &cache),
        ];
        assert_eq!(
            cell_with_env(world, &env, json!({})).sh("grep -Rs made-up . ~; echo $VIRTUAL_ENV"),
            format!("{venv}\n")
        );
        assert_has(
            cell_with_env(world, &[("VIRTUAL_ENV", "~/private")], json!({}))
                .sh("grep -Rs made-up ~; true"),
            SECRET,
        );
    }

    fn git_knows_the_user_and_package_managers_their_mirrors_but_none_a_token(world: &World) {
        for (file, text) in [
            (
                "dotfiles/gitconfig",
                "[user]\nname = \"A \\\"B\\\" C\"\n[include]\npath = ~/dotfiles/local\n[credential]\nhelper = !echo made-up\n",
            ),
            (
                "dotfiles/local",
                "[user]\nemail = a@example.invalid\n[http]\nextraHeader = made-up\n",
            ),
            (".config/git/ignore", "*.mine"),
            (
                ".npmrc",
                "registry=https://mirror.invalid/\n//mirror.invalid/:_authToken=made-up\n@a:registry=https://u:made-up@mirror.invalid/\n",
            ),
            (
                ".cargo/config.toml",
                "[registries.own]\nindex = 'sparse+https://mirror.invalid/'\ntoken = 'made-up'\n[env]\nKEY = 'made-up'\n",
            ),
        ] {
            world.write(world.home.join(file), text);
        }
        world.sh("ln -s dotfiles/gitconfig ~/.gitconfig; ln -s nowhere ~/.rustup; mkdir ~/.config/pip; ln -s nowhere ~/.config/pip/pip.conf; touch a.mine .env");
        let cell = world.cell_with(json!({"settings": {"permissions": {"deny": ["Read(.env)"]}}}));
        assert_eq!(cell.sh("git init -q; git add -A; git commit -q --allow-empty -m x; git log --stat --format='%an %ae'"), "A \"B\" C a@example.invalid\n");
        assert_eq!(
            cell.sh(
                "git config credential.helper; grep -rl mirror ~ | wc -l; grep -r made-up ~; true"
            ),
            "\n2\n"
        );
    }

    #[needs(Ssh)]
    fn ssh_accepts_its_config(world: &World) {
        assert_has(world.cell().sh("ssh -G example.invalid"), "hostname example.invalid");
        // Root's files belong to nobody in a cell, which ssh minds in an included one.
        world.write("../outside/ssh_config", "Include /etc/ssh/*.conf\n");
        let included = world.write("../outside/own.conf", "Port 2222\n");
        let _ = std::os::unix::fs::chown(included, Some(1), Some(1));
        let script = format!(
            "mount --bind ../outside /etc/ssh; {} run ssh -G example.invalid",
            world.installed_binary()
        );
        assert_has(
            world.sh(&format!("unshare --map-root-user --mount sh -c '{script}'")),
            "port 2222",
        );
    }

    #[needs(Namespaces)]
    fn a_bash_outside_bin_is_used(world: &World) {
        let script = format!(
            "mount -t tmpfs none /opt; mkdir /opt/bin; cp /bin/bash /opt/bin; mount --bind /bin/false /bin/bash; PATH=/opt/bin:$PATH exec {} serve",
            world.installed_binary()
        );
        let mut command = world.command("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", &script]);
        assert_eq!(
            Server::start(command, &world.work).open(json!({})).sh("readlink /proc/$$/exe"),
            "/opt/bin/bash\n"
        );
    }
);
