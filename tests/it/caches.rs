//! Package caches and the kept home: they last for a project, and the host's own never change.

use crate::network::{allowing, server_behind};
use crate::support::*;

pub fn close(cell: Cell) {
    cell.request("cell/close", json!({}));
}

pub fn hosts_files(world: &World) -> String {
    world.sh("cd; find . -path ./.cache/toolcell -prune -o -path ./.rustup -prune -o -type f -printf '%p %s %T@\\n' | sort")
}

/// `build` must print 42. It runs in a cell, from that cell's cache in another, and from the host's in a third.
fn builds_from_cache(
    world: &World,
    host: Host,
    path: &[&std::path::Path],
    build: &str,
    offline: &str,
) {
    let site = Site::start(world);
    let server = server_behind(world, &site, path);
    let (before, first) = (hosts_files(world), host.open(&server, allowing(&["packages.invalid"])));
    assert_eq!(first.sh(build), "42\n");
    close(first);
    assert_has(site.requests(), "answer");
    let second = host.open(&server, json!({}));
    assert_eq!(second.sh(&format!("{offline}; {build}")), "42\n");
    close(second);
    assert_eq!((site.requests(), hosts_files(world)), (String::new(), before));

    let dirs: String = path.iter().map(|dir| format!("{}:", dir.display())).collect();
    let trust = ["SSL_CERT_FILE", "PIP_CERT", "NPM_CONFIG_CAFILE", "CARGO_HTTP_CAINFO"]
        .map(|name| format!("{name}={}", site.authority.display()));
    world.sh(&format!(
        "export PATH={dirs}$PATH https_proxy=http://127.0.0.1:{} {}; {build}",
        site.port,
        trust.join(" ")
    ));
    let before = (site.requests(), hosts_files(world)).1;
    assert_eq!(
        host.open(&server, json!({"caches": "private"})).sh(&format!("{offline}; {build}")),
        "42\n"
    );
    assert_eq!((site.requests(), hosts_files(world)), (String::new(), before));
    assert_eq!(
        host.open(&server, json!({"caches": "none"})).bash(&format!("{offline}; {build}"))["is_error"],
        true
    );
}

in_both_isolations!(
    #[needs(OpenSsl)]
    fn cargo_builds_from_cache(world: &World, host: Host) {
        world.write(world.home.join(".cargo/config.toml"), "[source.crates-io]\nreplace-with = 'own'\n[source.own]\nregistry = 'sparse+https://packages.invalid/cargo/'");
        world.write(
            "Cargo.toml",
            "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nanswer = '1'",
        );
        world.write("src/main.rs", "fn main() { println!(\"{}\", answer::VALUE) }");
        builds_from_cache(
            world,
            host,
            &[&install_rust(world)],
            "rm -rf target; cargo run -q",
            "export CARGO_NET_OFFLINE=true",
        );
    }

    #[needs(OpenSsl, Pip)]
    fn pip_installs_from_cache(world: &World, host: Host) {
        let install = "python3 -m pip install -q --disable-pip-version-check --retries 0 --target lib https://packages.invalid/answer-1.0-py3-none-any.whl";
        builds_from_cache(
            world,
            host,
            &[],
            &format!(
                "rm -rf lib; {install} && cd lib && python3 -c 'import answer; print(answer.VALUE)'"
            ),
            ":",
        );
    }

    #[needs(OpenSsl, Uv)]
    fn uv_installs_from_cache(world: &World, host: Host) {
        let install =
            "uv venv -q && uv pip install -q --index-url https://packages.invalid/simple answer";
        let build = format!(
            "rm -rf .venv; {install} && .venv/bin/python -Bc 'import answer; print(answer.VALUE)'"
        );
        builds_from_cache(world, host, &[&install_uv(world)], &build, "export UV_OFFLINE=1");
    }

    #[needs(Node, OpenSsl)]
    fn npm_installs_from_cache(world: &World, host: Host) {
        world.write(world.home.join(".npmrc"), "registry=https://packages.invalid/npm/");
        world.write("package.json", r#"{"dependencies": {"answer": "1"}}"#);
        let build = "rm -rf node_modules; npm install --fetch-retries 0 --loglevel error --no-audit --no-update-notifier >&2 && node -p 'require(\"answer\").VALUE'";
        builds_from_cache(world, host, &[], build, "export npm_config_offline=true");
    }
);

as_both!(
    #[needs(Namespaces)]
    fn a_cache_can_be_changed_at_will_and_only_its_project_sees_that(world: &World) {
        world.write(world.home.join(".cache/pip/old/deep/file"), "host");
        world.write(world.home.join(".cache/pip/gone"), "host");
        let (before, list) = (hosts_files(world), "cd ~/.cache/pip; grep -r . | sort");
        let first = world.cell();
        first.sh("cd ~/.cache/pip; python3 -c 'import os; os.rename(\"old\", \"new\")'; echo +cell >>new/deep/file; rm gone");
        // Two cells at once never share an upper layer.
        let beside = world.cell();
        assert_eq!(beside.sh(list), "gone:host\nold/deep/file:host\n");
        beside.sh("echo beside >~/.cache/pip/other");
        close(first);
        assert_eq!(world.cell().sh(list), "new/deep/file:host+cell\n");
        assert_eq!(
            world.cell_with(json!({"workdir": world.outside})).sh(list),
            "gone:host\nold/deep/file:host\n"
        );
        assert_eq!(hosts_files(world), before);
    }

    #[needs(Namespaces)]
    fn each_tools_cache_starts_as_the_hosts_and_lasts(world: &World) {
        let caches = ".cache/pre-commit .cache/ms-playwright .cache/puppeteer .cache/Cypress \
            .local/share/pnpm/store .cache/pnpm .bun/install/cache .cache/pypoetry";
        let for_each = |script: &str| format!("set -e; for dir in {caches}; do {script}; done");
        world.sh(&for_each("mkdir -p ~/$dir/old; echo host | tee ~/$dir/old/file >~/$dir/top"));
        let before = hosts_files(world);
        let first = world.cell();
        first.sh(&for_each("cd ~/$dir; mkdir new; echo cell | tee -a old/file top >new/file"));
        close(first);
        assert_eq!(
            world.cell().sh(&for_each("cd ~/$dir; echo $(cat old/file top new/file)")),
            "host cell host cell cell\n".repeat(8)
        );
        assert_eq!(hosts_files(world), before);
    }

    #[needs(Namespaces)]
    fn profiles_and_patches_beside_the_downloads_stay_unseen(world: &World) {
        let write =
            |path: &str, text: &str| world.write(world.home.join(".cache").join(path), text);
        write("ms-playwright/chromium-1/chrome", "browser\n");
        write("pre-commit/db.db", "first\n");
        write("ms-playwright/mcp-chrome/Cookies", "made-up");
        write("pre-commit/patch1-1", "made-up");
        let cell = world.cell();
        write("ms-playwright/mcp-firefox/Cookies", "made-up");
        write("pre-commit/patch2-2", "made-up");
        let everything = "grep -rh . ~/.cache/ms-playwright ~/.cache/pre-commit";
        assert_eq!(cell.sh(everything), "browser\nfirst\n");
        cell.sh(&format!("ln -sf {}/victim ~/.cache/pre-commit/db.db", world.work.display()));
        close(cell);
        write("pre-commit/db.db", "second\n");
        assert_eq!(world.cell().sh(everything), "browser\nsecond\n");
        assert!(!world.work.join("victim").exists());
    }

    #[needs(Namespaces)]
    fn what_cannot_be_overlaid_or_may_not_be_read_gives_a_private_cache(world: &World) {
        world.write(world.home.join(".cache/pip/file"), "host");
        assert_eq!(world.cell().sh("cat ~/.cache/pip/*"), "host");
        let denied = world
            .cell_with(json!({"settings": {"permissions": {"deny": ["Read(~/.cache/pip/f*)"]}}}));
        assert_eq!(denied.sh("ls ~/.cache/pip"), "");
        // A folder with a mount inside is refused as a lower layer, as all are where overlays are.
        let run = format!("{} run --workdir ../outside sh -c", world.installed_binary());
        let script = format!(
            "mount --bind /dev/null ~/.cache/pip/file; {run} 'ls ~/.cache/pip; echo kept >~/.cache/pip/own' 2>&1; {run} 'cat ~/.cache/pip/own'"
        );
        let output =
            world.sh(&format!("unshare --map-root-user --mount sh <<'END'\n{script}\nEND"));
        assert!(
            output.contains("the pip cache starts empty") && output.ends_with("kept\n"),
            "{output}"
        );
    }

    fn a_store_within_the_cells_reach_is_not_used(world: &World) {
        let cell = world.cell_with(json!({"workdir": world.home}));
        assert_has(cell.opened["warnings"].to_string(), "will not outlast the cell");
        assert!(!world.home.join(".cache").exists());
        let error = cell.server.error(
            "cell/open",
            cell.server.open_params(json!({"workdir": world.home, "keep_home": true})),
        );
        assert_has(error.to_string(), "TOOLCELL_CACHE_DIR");
    }

    #[needs(Namespaces)]
    fn a_kept_home_lasts_and_a_link_in_it_misleads_no_mount(world: &World) {
        let project = world.write(world.home.join("code/project/file"), "").with_file_name("");
        let options = json!({"workdir": project, "keep_home": true});
        world
            .cell_with(options.clone())
            .sh("echo kept >~/.state; git config --global user.name Kept");
        let cell = world.cell_with(options.clone());
        assert_eq!(cell.sh("cat ~/.state; git config user.name"), "kept\nKept\n");
        assert!(!world.home.join(".state").exists());
        world.cell_with(json!({"workdir": project})).bash("cat ~/.state").fails("No such file");
        world
            .cell_with(json!({"workdir": project, "keep_home": true, "writes": "direct"}))
            .sh("cd; mv code old; ln -s /tmp code");
        assert_eq!(
            cell.server.error("cell/open", cell.server.open_params(options))["data"]["step"],
            "kept_home"
        );
    }

    #[needs(Namespaces)]
    fn the_cache_command_shows_and_clears(world: &World) {
        world.write(world.home.join(".cache/pip/file"), "host");
        let toolcell = world.installed_binary();
        let stored = || {
            serde_json::from_str::<Value>(&world.sh(&format!("{toolcell} cache --json"))).unwrap()["projects"].take()
        };
        let cell = world.cell_with(json!({"keep_home": true}));
        cell.sh("mkdir ~/.cache/pip/d; head -c 1M /dev/urandom | tee ~/state >~/.cache/pip/d/big; chmod 500 ~/.cache/pip/d; sync");
        assert_eq!(
            (&stored()[0]["workdir"], &stored()[0]["cache_bytes"]),
            (&json!(world.work), &json!(1 << 20))
        );
        assert_has(world.sh(&format!("{toolcell} cache")), "1.0 MB");
        assert_has(world.sh(&format!("! {toolcell} cache clear 2>&1")), "a cell is using them");
        close(cell);
        world.sh(&format!("{toolcell} cache clear"));
        assert!(
            stored()[0]["cache_bytes"] == 0 && stored()[0]["home_bytes"].as_u64() > Some(1 << 20)
        );
        world.sh(&format!("{toolcell} cache clear --all --home"));
        assert_eq!((stored(), world.sh("cat ~/.cache/pip/*")), (json!([]), "host".into()));
    }
);

in_both_isolations!(
    fn the_store_drops_the_oldest_caches_and_no_home(world: &World, host: Host) {
        let mut serve = world.toolcell(&["serve"]);
        serve.env("TOOLCELL_CACHE_MB", "7");
        let server = Server::start(serve, &world.work);
        let open = |name: &str, keep_home: bool| {
            let workdir = world.write(format!("{name}/file"), "").with_file_name("");
            host.open(&server, json!({"workdir": workdir, "keep_home": keep_home}))
        };
        let fill = |name| {
            let cell = open(name, false);
            cell.sh("head -c 2M /dev/zero >~/.cache/pip/big");
            close(cell);
        };
        let is_kept = |name| open(name, false).sh("ls ~/.cache/pip") == "big\n";
        let with_home = open("home", true);
        with_home.sh("head -c 9M /dev/zero >~/state");
        close(with_home);
        fill("busy");
        let busy = open("busy", false);
        ["home", "old"].into_iter().for_each(fill);
        // As the released version left it.
        world.sh("rm ~/.cache/toolcell/*/size");
        fill("new");
        close(busy);
        assert_eq!(["busy", "home", "old", "new"].map(is_kept), [true, false, true, true]);
        assert_eq!(open("home", true).sh("wc -c <~/state"), format!("{}\n", 9 << 20));

        let mut run = world.toolcell(&["run", "--isolation", host.isolation(), "sh", "-c"]);
        run.arg("head -c 8M /dev/zero >~/.cache/pip/big").env("TOOLCELL_CACHE_MB", "7");
        assert!(run.status().unwrap().success());
        assert!(!is_kept("."));

        let output =
            world.toolcell(&["run", "true"]).env("TOOLCELL_CACHE_MB", "7G").output().unwrap();
        assert_has(String::from_utf8_lossy(&output.stderr), "TOOLCELL_CACHE_MB");
    }

    fn pnpm_and_poetry_find_their_caches_at_one_path_in_every_cell(world: &World, host: Host) {
        world.write("pnpm-lock.yaml", "");
        let dirs = "$(cut -d'\"' -f2 ~/.config/pnpm/rc) ${POETRY_CACHE_DIR:-~/.cache/pypoetry}";
        let first = host.cell(world, json!({}));
        let is_warned = first.opened["warnings"].to_string().contains("the pnpm cache is not at");
        assert_eq!(is_warned, first.opened["isolation"] == "landlock");
        let paths = first.sh(&format!("for dir in {dirs}; do echo $dir | tee $dir/path; done"));
        close(first);
        let second = host.cell(world, json!({}));
        assert_eq!(second.sh(&format!("for dir in {dirs}; do cat $dir/path; done")), paths);
        assert_eq!(second.sh(&format!("printf '%s\\n' {dirs}")), paths);
    }
);
