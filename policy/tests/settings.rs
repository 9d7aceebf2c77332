//! What each of Claude Code's settings comes to: it holds, the load fails, or a warning names it.

use std::path::Path;

use serde_json::{Value, json};
use toolcell_policy::{
    Destination, HookEvent, Literal, Locations, Mode, Policy, Problem, Question, SettingSource,
    Sources, Verdict,
};

use Verdict::{Allow, Ask, Deny};

const FILES: [(&str, &str); 3] = [
    ("managed", "etc/managed-settings.json"),
    ("user", "home/.claude/settings.json"),
    ("project", "work/.claude/settings.json"),
];

struct Loaded {
    policy: Policy,
    locations: Locations,
    _dir: tempfile::TempDir,
}

/// `all` has settings under any of `managed`, `given`, `project` and `user`. The project is trusted.
fn try_load(all: Value) -> Result<Loaded, Problem> {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize().unwrap();
    for (name, file) in FILES {
        let file = root.join(file);
        std::fs::create_dir_all(file.parent().unwrap()).unwrap();
        std::fs::write(file, all.get(name).map(Value::to_string).unwrap_or_default()).unwrap();
    }
    let mut locations = Locations::new(root.join("work"), root.join("home"));
    locations.managed_dir = root.join("etc");
    let sources = Sources {
        files: vec![SettingSource::User, SettingSource::Project],
        trust_project: true,
        ..Sources::given("given", all.get("given").cloned().unwrap_or(json!({})))
    };
    Ok(Loaded { policy: Policy::load(&locations, &sources)?, locations, _dir: dir })
}

#[track_caller]
fn load(all: Value) -> Loaded {
    try_load(all).unwrap()
}

#[track_caller]
fn given(settings: Value) -> Loaded {
    load(json!({"given": settings}))
}

fn filesystem(filesystem: Value) -> Value {
    json!({"sandbox": {"filesystem": filesystem}})
}

fn network(network: Value) -> Value {
    json!({"sandbox": {"network": network}})
}

impl Loaded {
    fn question<'a>(&'a self, tool: &'a str, input: &'a Value) -> Question<'a> {
        let cwd = &self.locations.workdir;
        Question { tool, input, mode: Mode::BypassPermissions, cwd, files: &Literal }
    }

    fn call(&self, tool: &str, input: Value) -> Verdict {
        self.policy.decide(&self.question(tool, &input)).verdict
    }

    /// The verdicts on reading a path and on writing it.
    fn file(&self, path: &str) -> [Verdict; 2] {
        ["Read", "Write"].map(|tool| self.call(tool, json!({"file_path": path})))
    }

    fn host(&self, host: &str) -> Verdict {
        let obstacle = self.policy.network().on_host(&Destination::new(host, 443).unwrap());
        obstacle.map_or(Allow, |obstacle| obstacle.verdict)
    }

    fn is_granted(&self, path: &str) -> bool {
        self.policy.grants().iter().any(|grant| grant.path == Path::new(path))
    }

    /// `part` must be in a warning. With none, there must be no warning.
    #[track_caller]
    fn warns(&self, part: &str) -> &Self {
        let all: String = self.policy.warnings().iter().map(|it| format!("{it}\n")).collect();
        assert!(
            all.contains(part) && all.is_empty() == part.is_empty(),
            "{part:?} against:\n{all}"
        );
        self
    }
}

#[test]
fn filesystem_entries_close_what_they_name_and_malformed_ones_close_more() {
    for (list, entry, verdicts, warning) in [
        ("deny", json!("a"), [Deny, Deny], ""),
        ("deny", json!({"path": ["b", "./a/**"]}), [Deny, Deny], ""),
        ("deny", json!({"path": "a", "access": "write"}), [Allow, Deny], ""),
        ("deny", json!({"path": "a", "access": "read"}), [Deny, Deny], "access is not valid"),
        ("deny", json!({"path": "a", "access": "write", "x": 1}), [Deny, Deny], "unknown field"),
        ("deny", json!({"paths": ["a"]}), [Deny, Deny], "unknown field"),
        ("ask", json!("a"), [Deny, Deny], ""),
        ("ask", json!({"path": "a", "access": "write", "yesLasts": "session"}), [Allow, Ask], ""),
        ("ask", json!({"path": "a", "access": "write", "yesLasts": 1}), [Deny, Deny], "yesLasts"),
        ("ask", json!(["a", 1]), [Deny, Deny], "names no path"),
    ] {
        let loaded = given(filesystem(json!({list: [entry], "allow": ["a"]})));
        assert_eq!(loaded.warns(warning).file("a/file"), verdicts, "{list} {entry}");
        assert_eq!(loaded.file("c/file"), [Allow, Allow]);
    }
    let reopened = given(filesystem(json!({"deny": ["a"], "allowRead": ["a/b"]})));
    assert_eq!(reopened.file("a/b/file"), [Allow, Deny]);
}

#[test]
fn a_filesystem_allow_grants_only_if_it_is_plain() {
    let loaded = given(filesystem(
        json!({"allow": ["/a", {"path": ["/b"]}, {"path": "/c", "access": "write"}]}),
    ));
    assert_eq!(["/a", "/b", "/c"].map(|path| loaded.is_granted(path)), [true, true, false]);
    assert!(loaded.warns("unknown field").policy.grants().iter().all(|grant| grant.writable));
}

#[test]
fn a_restriction_that_cannot_be_read_stops_the_load() {
    for settings in [
        filesystem(json!({"deny": [7]})),
        filesystem(json!({"deny": [""]})),
        filesystem(json!({"ask": [{"access": "write"}]})),
        filesystem(json!({"deny": "a"})),
        network(json!({"deny": "a.example"})),
        network(json!({"deniedDomains": ["a.example:0"]})),
        json!({"sandbox": {"credentials": {"preset": "strict"}}}),
        json!({"sandbox": {"allowUnsandboxedCommands": "no"}}),
        json!({"permissions": {"denyInsteadOfPrompting": "yes"}}),
        json!({"disableAutoMode": "yes"}),
        json!({"permissions.deny": "Bash"}),
        (0..100).map(|number| (format!("sandbox.key{number}"), true)).collect(),
        json!({"hooks": {"PreToolUse": [{"command": "true", "onFailure": "Block"}]}}),
    ] {
        assert!(try_load(json!({"given": settings})).is_err(), "{settings}");
    }
}

#[test]
fn any_network_entry_restricts_a_connection_that_is_not_read() {
    let host = "a.x.example";
    for (list, entry, verdict, warning) in [
        ("deny", json!(host), Deny, ""),
        ("deny", json!("a.x.example:*"), Deny, ""),
        ("deny", json!("a.x.example:22"), Allow, ""),
        (
            "deny",
            json!({"domain": [host], "path": ["/a", "/**"], "unless": [], "reason": "r"}),
            Deny,
            "",
        ),
        ("deny", json!({"domain": host, "access": "write"}), Deny, ""),
        ("deny", json!({"domain": host, "unless": ["/a"]}), Deny, ""),
        ("deny", json!({"domain": host, "unless": [{"when": "true"}]}), Deny, "part of its unless"),
        ("deny", json!({"domain": host, "path": "admin"}), Deny, "must start with /"),
        ("deny", json!("api-*.x.example"), Deny, "*.x.example"),
        ("deny", json!("https://a.x.example/admin"), Deny, "holds for all of"),
        ("ask", json!({"domain": host, "yesLasts": "session"}), Ask, ""),
        ("ask", json!({"domain": host, "path": "/a"}), Ask, ""),
        ("ask", json!({"domain": host, "when": "true"}), Ask, "holds for all of"),
        ("ask", json!({"domain": host, "access": "read"}), Deny, "access is not valid"),
    ] {
        let loaded = given(network(json!({list: [entry], "allow": ["*.x.example", "y.example"]})));
        assert_eq!(loaded.warns(warning).host(host), verdict, "{list} {entry}");
        assert_eq!(loaded.host("y.example"), Allow);
    }
    for entry in [json!(7), json!({"host": host})] {
        let loaded = given(network(json!({"deny": [entry], "allow": ["y.example"]})));
        assert_eq!(loaded.warns(r#"denies all of ["*"]"#).host("y.example"), Deny);
    }
}

#[test]
fn only_an_allow_for_a_whole_host_admits_a_connection_that_is_not_read() {
    for (entry, verdict, warning) in [
        (json!({"domain": ["a.example"], "path": "/"}), Allow, ""),
        (json!({"domain": "a.example", "access": "read"}), Ask, ""),
        (json!({"domain": "a.example", "path": "/a"}), Ask, ""),
        (json!({"domain": "a.example", "when": "true"}), Ask, "does not evaluate when"),
        (json!({"domain": "a.example", "unless": []}), Ask, "unknown field"),
    ] {
        assert_eq!(
            given(network(json!({"allow": [entry]}))).warns(warning).host("a.example"),
            verdict
        );
    }
    assert_eq!(given(network(json!({"allow": ["*.2.1"]}))).host("192.0.2.1"), Ask);
}

#[test]
fn no_ask_rule_leads_past_a_strict_list() {
    let loaded = load(json!({
        "user": network(json!({"strictAllowlist": true, "allowedDomains": ["*.example"], "ask": ["a.example"]})),
        "project": {"permissions": {"ask": ["WebFetch(domain:b.example)", "WebFetch(domain:c.invalid)"]}},
    }));
    assert_eq!(
        ["a.example", "b.example", "c.invalid"].map(|it| loaded.host(it)),
        [Deny, Ask, Deny]
    );
}

#[test]
fn a_trusted_project_cannot_widen_what_others_have_locked() {
    let project = json!({
        "permissions": {"allow": ["Edit(//by-rule/**)", "WebFetch(domain:b.example)"]},
        "sandbox": {
            "filesystem": {"allowWrite": ["/a"], "allow": ["/b"]},
            "network": {"allowedDomains": ["a.example"], "allow": ["c.example"], "allowUnixSockets": ["/s"]},
        },
        "toolcell": {"hostPorts": [1]},
    });
    let required = json!({"sandbox": {"allowUnsandboxedCommands": false}});
    let only_managed = network(json!({"allowManagedDomainsOnly": true}));
    let strict = network(json!({"strictAllowlist": true}));
    for (scope, settings, has_paths, has_hosts, warning) in [
        ("user", &required, true, true, ""),
        ("given", &required, false, false, "locks the sandbox"),
        ("managed", &required, false, false, "locks the sandbox"),
        ("managed", &only_managed, false, false, "admit only their own"),
        ("user", &only_managed, true, true, "only in managed settings"),
        ("user", &strict, true, false, "sets strictAllowlist"),
    ] {
        let loaded = load(json!({scope: settings, "project": project}));
        let openings = loaded.warns(warning).policy.openings();
        assert_eq!(["/a", "/b", "/by-rule"].map(|path| loaded.is_granted(path)), [has_paths; 3]);
        let hosts = ["a.example", "b.example", "c.example"].map(|host| loaded.host(host) == Allow);
        assert_eq!(hosts, [has_hosts; 3], "{scope} {settings}");
        assert_eq!(
            (openings.sockets.len() == 1, openings.host_ports.len() == 1),
            (has_paths, has_hosts)
        );
    }
}

#[test]
fn allow_read_reopens_only_what_its_file_has_a_say_in() {
    let (closing, opening) = (json!({"denyRead": ["/data"]}), json!({"allowRead": ["/data/a"]}));
    for (closer, opener, verdict) in [
        ("managed", "project", Deny),
        ("given", "project", Deny),
        ("given", "user", Deny),
        ("user", "project", Allow),
        ("managed", "user", Allow),
        ("project", "user", Allow),
    ] {
        let loaded =
            load(json!({closer: filesystem(closing.clone()), opener: filesystem(opening.clone())}));
        loaded.warns(if verdict == Deny { "cannot reopen" } else { "" });
        assert_eq!([loaded.file("/data/a/x")[0], loaded.file("/data/b")[0]], [verdict, Deny]);
    }
    let under_a_lock = load(json!({
        "managed": {"permissions": {"deny": ["Read(other)"]}},
        "user": filesystem(closing),
        "project": filesystem(opening),
    }));
    assert_eq!(under_a_lock.file("/data/a/x")[0], Deny);
}

#[test]
fn the_preset_hides_credential_stores_until_the_user_names_one() {
    let readable = |all: Value, warning: &str| {
        let loaded = load(all);
        let files = [
            ".aws/credentials", ".aws/config", ".ssh/id_rsa", ".ssh/id_rsa.pub",
            ".ssh/known_hosts", ".claude/.credentials.json",
        ];
        let is_readable =
            |file: &&str| loaded.warns(warning).file(&format!("~/{file}"))[0] == Allow;
        files.into_iter().filter(is_readable).collect::<Vec<_>>().join(" ")
    };
    let public = ".ssh/id_rsa.pub .ssh/known_hosts";
    let preset = |name: &str| json!({"sandbox": {"credentials": {"preset": name}}});
    let opening = |path: &str| filesystem(json!({"allowRead": [path]}));
    assert_eq!(readable(json!({}), ""), public);
    assert_eq!(readable(json!({"user": opening("~")}), ""), public);
    assert_eq!(
        readable(json!({"user": opening("~/.aws/config")}), ""),
        format!(".aws/config {public}")
    );
    assert_eq!(readable(json!({"user": opening("~/.ssh")}), ""), format!(".ssh/id_rsa {public}"));
    assert_eq!(readable(json!({"user": preset("none")}), "").split(' ').count(), 6);
    assert_eq!(
        readable(json!({"user": preset("none"), "managed": preset("standard")}), ""),
        public
    );
    assert_eq!(readable(json!({"project": preset("none")}), "cannot choose none"), public);
    assert_eq!(readable(json!({"project": opening("~/.aws")}), "cannot reopen"), public);
}

#[test]
fn what_toolcell_cannot_hold_is_named() {
    let hook = |handler: Value| json!({"hooks": {"PreToolUse": [{"hooks": [handler]}]}});
    let credential =
        |list: &str, entry: Value| json!({"sandbox": {"credentials": {list: [entry]}}});
    for (settings, warning) in [
        (json!({"policyHelper": {"path": "/bin/policy"}}), "does not run policyHelper"),
        (json!({"autoMode": {"hard_deny": ["Never deploy"]}}), "autoMode.hard_deny"),
        (json!({"allowManagedHooksOnly": true}), "only in managed settings"),
        (json!({"permissions": {"forbidNew": false}}), "permissions.forbidNew"),
        (json!({"sandbox": {"newWall": []}}), "sandbox.newWall"),
        (network(json!({"newList": ["a"]})), "sandbox.network.newList"),
        (network(json!({"covers": "everything"})), "does not act on covers"),
        (network(json!({"tlsTerminate": {"caPath": "a"}})), "tlsTerminate.caPath"),
        (json!({"sandbox": {"denyRead": ["a"]}}), "sandbox.filesystem.denyRead"),
        (json!({"defaultMode": "plan"}), "permissions.defaultMode"),
        (json!({"PreToolUse": []}), "hooks.PreToolUse"),
        (json!({"ignorePatterns": [".env"]}), "permissions.deny"),
        (json!({"permissions": {"workingDirectoriesExclude": ["/a"]}}), "does nothing without"),
        (credential("files", json!({"path": "*.key", "mode": "mask"})), "cannot mask"),
        (credential("envVars", json!({"name": "AWS_*", "mode": "deny"})), "no variable is named"),
        (hook(json!({"command": "true", "onFailur": "block"})), "did you mean \"onFailure\""),
        (hook(json!({"command": "true", "shell": "powershell"})), "are blocked"),
        (json!({"model": "x", "permissions": {"//": "a note"}}), ""),
        (
            json!({"sandbox": {"enabled": true, "limits": "all", "network": {"allowLocalBinding": true}}}),
            "",
        ),
    ] {
        given(settings).warns(warning);
    }
}

#[test]
fn a_key_with_dots_restricts_and_grants_nothing() {
    let loaded = given(json!({
        "permissions": {"deny": ["Read(a)"]},
        "permissions.deny": ["Read(b)"],
        "sandbox.filesystem.denyRead": ["c"],
        "sandbox": {"filesystem.denyRead": ["d"], "filesystem.allowWrite": ["/e"]},
        "permissions.defaultMode": "bypassPermissions",
    }));
    loaded.warns("Claude Code ignores \"permissions.deny\"");
    assert_eq!(
        ["a", "b", "c", "d", "e"].map(|path| loaded.file(path)[0]),
        [Deny, Deny, Deny, Deny, Allow]
    );
    assert!(!loaded.is_granted("/e") && loaded.policy.default_mode() == Mode::Default);
}

#[test]
fn a_mistyped_restriction_gets_its_right_spelling() {
    for (rule, advice) in [
        (r"Read(secrets\.env)", "write Read(secrets/.env)"),
        (r"Edit(.\secrets\**)", "write Edit(./secrets/**)"),
        (r#"Read(".env")"#, "write Read(.env)"),
        ("Read(“.env”)", "write Read(.env)"),
        ("Bash('rm *')", "write Bash(rm *)"),
        ("Read(.env) # secrets (all)", "write Read(.env)"),
        ("Bash(rm *) // risky (very)", "write Bash(rm *)"),
        ("Read(.env))", "write Read(.env)"),
        ("Read(.env # secrets)", "write Read(.env)"),
        ("Read(.env, *.key)", "write Read(.env) and Read(*.key)"),
        ("Read(.env *.key)", "write Read(.env) and Read(*.key)"),
        ("Bash(rm *, curl *)", "write Bash(rm *) and Bash(curl *)"),
        ("Read(.env:*)", "write Read(.env)"),
        ("Read(\u{200b}.env)", "write Read(.env)"),
        ("Read(file:///srv/key)", "write Read(//srv/key)"),
        ("Bash(git push:* --force)", "write Bash(git push *--force)"),
        ("Bash(git  push *)", "write Bash(git push *)"),
        ("Bash(runInBackground:true)", "write Bash(run_in_background:true)"),
        ("Edit(replace_all:True)", "write Edit(replace_all:true)"),
        (".env", "write Read(.env)"),
        ("curl", "write Bash(curl *)"),
        ("Shell(rm *)", "did you mean Bash"),
        ("mcp_server_tool", "two underscores"),
        (r"Read(.*\.env$)", "regular expression"),
        (r"Read(C:\Users\me)", "Windows"),
        ("Read(%USERPROFILE%/.ssh)", "variables"),
        ("Read(~root/.ssh)", "only ~/"),
    ] {
        given(json!({"permissions": {"deny": [rule]}})).warns(advice);
    }
    for (path, advice) in
        [(r"secrets\.env", r#"write "secrets/.env""#), ("Read(.env)", r#"write ".env""#)]
    {
        given(filesystem(json!({"denyRead": [path]}))).warns(advice);
    }
    let sound = [
        r"Read(a\[1\])", r"Read(*\.pem)", "Read(My Files/**)", "Read(copy (1).txt)",
        "Read(~$*.docx)", "Bash(curl * | sh)", r#"Bash(echo "a" "b")"#,
        "Bash(npm run test:* --watch)", "Bash(time:*)", "Bash(:(){ :|:& };:)",
        "Bash(echo $(date) $(id))", "Bash(pty:true)", "Agent(Explore)", "mcp__*",
    ];
    given(json!({"permissions": {"deny": sound}})).warns("");
}

#[test]
fn a_restriction_holds_however_an_accent_is_encoded() {
    let names = ["caf\u{e9}", "cafe\u{301}"];
    for written in names {
        let rule = json!({"permissions": {"deny": [format!("Read({written})")]}});
        for settings in [rule, filesystem(json!({"denyRead": [written]}))] {
            let loaded = given(settings);
            assert_eq!(names.map(|name| loaded.file(name)[0]), [Deny, Deny]);
            assert_eq!(loaded.file("cafe")[0], Allow);
        }
    }
}

#[test]
fn a_rule_on_an_input_holds_for_the_calls_that_do_the_same() {
    let edit = |old: &str, all: bool| json!({"file_path": "a", "old_string": old, "new_string": "b", "replace_all": all});
    let steps = |last: Value| json!({"file_path": "a", "edits": [edit("a", false), last]});
    let cell = |source: &str| json!({"notebook_path": "a", "new_source": source});
    let bash = |name: &str, value: Value| json!({"command": "make", name: value});
    for (rule, tool, denied, allowed) in [
        ("Edit(replace_all:true)", "MultiEdit", steps(edit("a", true)), steps(edit("a", false))),
        (
            "MultiEdit(replace_all:true)",
            "MultiEdit",
            steps(edit("a", true)),
            steps(edit("a", false)),
        ),
        ("Edit(new_string:*key*)", "NotebookEdit", cell("a key"), cell("text")),
        ("Write", "Edit", edit("", false), edit("a", false)),
        (
            "Bash(run_in_background:true)",
            "Bash",
            bash("pty", json!(true)),
            bash("pty", json!(false)),
        ),
        ("Bash(timeout:9000)", "Bash", bash("timeout", json!(9e3)), bash("timeout", json!(900))),
        ("Grep(context:*)", "Grep", json!({"-C": 3}), json!({})),
        ("KillShell(shell_id:1)", "TaskStop", json!({"task_id": "1"}), json!({"task_id": "2"})),
    ] {
        let loaded = given(json!({"permissions": {"deny": [rule]}}));
        assert_eq!(
            [denied, allowed].map(|input| loaded.call(tool, input)),
            [Deny, Allow],
            "{rule}"
        );
    }
}

#[test]
fn hooks_are_dropped_only_with_a_warning() {
    let hooked = json!({"hooks": {"PreToolUse": [{"command": "guard"}]}});
    let disabling = |is_on: bool| json!({"disableAllHooks": is_on});
    for (all, count, warning) in [
        (json!({"user": hooked, "project": disabling(true)}), 0, "sets disableAllHooks"),
        (json!({"managed": hooked, "given": disabling(true)}), 1, ""),
        (json!({"project": hooked, "given": disabling(false), "user": disabling(true)}), 1, ""),
        (
            json!({"user": hooked, "managed": {"strictPluginOnlyCustomization": ["hooks"]}}),
            0,
            "ignored hooks",
        ),
    ] {
        assert_eq!(load(all).warns(warning).policy.hooks().len(), count);
    }
    // The one that is waited for is not a repeat of the one that is not.
    let twice = given(
        json!({"hooks": {"PreToolUse": [{"command": "guard", "async": true}, {"command": "guard"}]}}),
    );
    let input = json!({"command": "make"});
    assert_eq!(
        twice.policy.hooks_for(HookEvent::PreToolUse, &twice.question("Bash", &input)).len(),
        2
    );
}
