//! The raw methods: a program by its arguments, and files as bytes.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::support::*;

fn bytes(text: &Value) -> Vec<u8> {
    STANDARD.decode(text.as_str().unwrap()).unwrap()
}

fn put(path: &str, data: impl AsRef<[u8]>) -> Value {
    json!({"path": path, "data": STANDARD.encode(data)})
}

fn with(mut params: Value, name: &str, value: impl Into<Value>) -> Value {
    params[name] = value.into();
    params
}

/// The error's `data`.
#[track_caller]
fn failure(cell: &Cell, method: &str, params: Value) -> Value {
    cell.server.error(method, cell.params(params))["data"].clone()
}

in_both_isolations!(
    fn bytes_pass_unchanged_and_errors_keep_their_errno(world: &World, host: Host) {
        let cell = host.cell(world, json!({}));
        let all = Vec::from_iter(0..=255);
        cell.sh("mkdir elsewhere; cd elsewhere");
        let write = with(with(put("a/b", &all), "parents", true), "mode", 0o640);
        assert_eq!(cell.request("file/write", write)["size"], 256);
        assert_eq!(
            cell.request("file/write", with(put("a/b", "\r\n"), "append", true))["size"],
            258
        );
        let piece = cell.request("file/read", json!({"path": "a/b", "offset": 254, "length": 3}));
        assert_eq!((bytes(&piece["data"]), &piece["size"]), (vec![254, 255, b'\r'], &json!(258)));
        let info = cell.request("file/stat", json!({"path": "a/b"}));
        assert_eq!([&info["kind"], &info["mode"]], [&json!("file"), &json!(0o640)]);

        world.sh("ln -s /etc a/link; touch a/$'\\xe9'; mkfifo a/pipe");
        let entries = cell.request("file/list", json!({"path": "a"}))["entries"].clone();
        let entries =
            entries.as_array().unwrap().iter().map(|it| format!("{} {}", it["name"], it["kind"]));
        assert_eq!(
            Vec::from_iter(entries).join(",").replace('"', ""),
            r"\\xE9 file,b file,link symlink,pipe other"
        );
        for (method, params, errno) in [
            ("file/read", json!({"path": "missing"}), libc::ENOENT),
            ("file/read", json!({"path": "a"}), libc::EISDIR),
            ("file/read", json!({"path": "a/pipe"}), libc::EINVAL),
            ("file/write", put("missing/file", ""), libc::ENOENT),
            ("file/list", json!({"path": "a/b"}), libc::ENOTDIR),
            ("file/mkdir", json!({"path": "a"}), libc::EEXIST),
            ("file/remove", json!({"path": "a"}), libc::ENOTEMPTY),
            ("process/run", json!({"argv": ["no-such-program"]}), libc::ENOENT),
            ("process/run", json!({"argv": ["true"], "cwd": "a/b"}), libc::ENOTDIR),
        ] {
            assert_eq!(
                failure(&cell, method, params.clone()),
                json!({"kind": "io_failed", "errno": errno}),
                "{params}"
            );
        }
        for (method, params) in [
            ("file/write", json!({"path": "a/b", "data": "!"})),
            ("file/write", json!({"path": "a/b"})),
            ("file/write", json!({"path": "a/b", "data": null})),
            ("file/write", with(put("a/b", ""), "apend", true)),
            ("file/read", json!({"path": "a/b", "length": 1_u64 << 40})),
            ("file/remove", json!({"path": "", "recursive": true})),
            ("process/run", json!({"argv": []})),
            ("process/run", json!({"argv": ["a\0b"]})),
        ] {
            assert_eq!(
                failure(&cell, method, params.clone())["kind"],
                "invalid_params",
                "{params}"
            );
        }
        for path in ["a/link", r"a/\xE9"] {
            cell.request("file/remove", json!({"path": path}));
        }
        cell.request("file/mkdir", json!({"path": "a/c/d", "recursive": true}));
        assert_eq!(world.sh("wc -c <a/b; ls a a/c"), "258\na:\nb\nc\npipe\n\na/c:\nd\n");

        let script = r#"cat; printf '%s %s %s' "$1" "$X" "${PWD##*/}" >&2; touch new; exit 3"#;
        let request = json!({"argv": ["sh", "-c", script, "sh", "$(id) *"], "cwd": "a", "env": {"X": "y"}, "stdin": STANDARD.encode(&all)});
        let ran = cell.request("process/run", request);
        assert_eq!((bytes(&ran["stdout"]), bytes(&ran["stderr"])), (all, b"$(id) * y a".into()));
        assert_eq!([&ran["exit_code"], &ran["changes"][0]["kind"]], [&json!(3), &json!("created")]);
        let flood = cell.request(
            "process/run",
            json!({"argv": ["yes"], "timeout_ms": 200, "max_output_bytes": 4}),
        );
        assert_eq!(
            (bytes(&flood["stdout"]), &flood["limit"], &flood["truncated"]),
            (b"y\ny\n".into(), &json!("timeout"), &json!(true))
        );
    }

    fn rules_plan_mode_history_and_the_log_hold(world: &World, host: Host) {
        world.sh("mkdir -p dir/kept; echo hidden >.env; touch dir/kept/file dir/loose; ln -s .env link; touch ../outside/file");
        let deny = ["Read(.env)", "Edit(dir/kept/**)", "Bash(uname *)"];
        let server = Server::start(
            host.toolcell(world, &["serve", "--audit-log", "../outside/audit"]),
            &world.work,
        );
        let cell = host
            .open(&server, json!({"settings": {"permissions": {"deny": deny}}, "history": true}));
        let attempts = [
            ("file/read", json!({"path": "link"}), deny[0]),
            ("file/stat", json!({"path": ".env"}), deny[0]),
            ("file/write", with(put("dir/kept/file", "x"), "append", true), deny[1]),
            ("file/mkdir", json!({"path": "dir/kept/new"}), deny[1]),
            ("file/remove", json!({"path": "dir", "recursive": true}), deny[1]),
            ("process/run", json!({"argv": ["/usr/bin/uname", "-s"], "env": {"A": "b"}}), deny[2]),
        ];
        for (method, params, rule) in &attempts {
            let data = failure(&cell, method, params.clone());
            assert_eq!([&data["kind"], &data["denials"][0]["rule"]], ["refused", rule], "{params}");
        }
        for method in ["file/read", "file/stat", "file/remove"] {
            assert_eq!(
                failure(&cell, method, json!({"path": "../outside/file"}))["kind"],
                "refused"
            );
        }
        let ran = cell.request("process/run", json!({"argv": ["sh", "-c", "p=uname; $p -s"]}));
        assert!(
            ran["denials"][0]["rule"] == deny[2] && ran["notes"][0].to_string().contains("Refused"),
            "{ran}"
        );

        world.sh("ln -s /usr/bin/uname alias");
        let disguised = cell.request("process/run", json!({"argv": ["./alias", "-s"]}));
        assert_eq!(disguised["denials"][0]["rule"], deny[2]);

        cell.request("file/write", put("new", "first"));
        cell.request("file/write", put("new", "second"));
        cell.request("history/undo", json!({}));
        cell.set_mode("plan");
        assert_eq!(failure(&cell, "file/write", put("new", ""))["kind"], "refused");
        assert_eq!(world.read("new"), "first");
        assert_has(
            world.sh(&format!("{} log --refused ../outside/audit", world.installed_binary())),
            "refused   file/stat .env",
        );

        let free = host.cell(world, json!({}));
        attempts.into_iter().for_each(|(method, params, _)| drop(free.request(method, params)));
    }
);

as_both!(
    fn hooks_and_secrets_hold(world: &World) {
        let hook = |matcher, script: &str| json!({"matcher": matcher, "hooks": [{"type": "command", "command": script}]});
        let replace = r#"! grep -q private || echo '{"hookSpecificOutput": {"hookEventName": "PostToolUse", "updatedToolOutput": "withheld"}}'"#;
        let hooks = json!({
            "PreToolUse": [hook("Write|Bash", "! grep -q forbidden || exit 2")],
            "PostToolUse": [hook("Read|Bash", replace)],
        });
        let cell = world
            .cell_with(json!({"settings": {"hooks": hooks}, "secrets": {"KEY": "made-up-key"}}));
        let late = [&[0xff; 100_000][..], b"forbidden"].concat();
        assert_eq!(failure(&cell, "file/write", put("file", late))["kind"], "refused");
        assert_eq!(
            failure(&cell, "process/run", json!({"argv": ["echo", "forbidden"]}))["kind"],
            "refused"
        );
        cell.request("file/write", put("file", "private"));
        assert_eq!(failure(&cell, "file/read", json!({"path": "file"}))["kind"], "refused");
        assert_eq!(
            bytes(&cell.request("process/run", json!({"argv": ["cat", "file"]}))["stdout"]),
            b"withheld"
        );

        world.write("file", "a made-up-key b");
        let piece = |offset| {
            bytes(
                &cell.request("file/read", json!({"path": "file", "offset": offset, "length": 5}))
                    ["data"],
            )
        };
        assert_eq!([0, 5, 10].map(piece).concat(), b"a [redacted:KEY] b");
        assert_eq!(
            bytes(&cell.request("process/run", json!({"argv": ["cat", "file"]}))["stdout"]),
            b"a [redacted:KEY] b"
        );
        cell.server.error("file/write", cell.params(put("file", "a [redacted:KEY] c")));
        assert_eq!(world.read("file"), "a made-up-key b");
    }

    fn a_yes_to_removing_a_folder_lifts_no_guard_in_it(world: &World) {
        world.sh("mkdir sub; echo true >sub/hook.sh");
        let hooks =
            json!({"Stop": [{"hooks": [{"type": "command", "command": "sh sub/hook.sh"}]}]});
        let cell = world
            .cell_with(json!({"mode": "default", "approvals": true, "settings": {"hooks": hooks}}));
        let id =
            cell.server.send("file/remove", cell.params(json!({"path": "sub", "recursive": true})));
        cell.answer(&cell.question(), json!({"decision": "allow"}));
        cell.answer(&cell.question(), json!({"decision": "deny"}));
        assert_eq!(cell.server.response(id)["error"]["data"]["kind"], "refused");
        assert!(world.exists("sub/hook.sh"));
    }
);
