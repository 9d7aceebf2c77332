//! Shell spellings that the rules must see through, and properties of any policy.

use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use toolcell_policy::{Literal, Locations, Mode, Policy, Question, Sources, Verdict};

fn decide(permissions: Value, mode: Mode, tool: &str, input: &Value) -> Verdict {
    let mut locations = Locations::new("/srv/repo".into(), "/home/user".into());
    locations.managed_dir = "/nonexistent".into();
    let settings =
        json!({"permissions": permissions, "sandbox": {"autoAllowBashIfSandboxed": false}});
    let policy = Policy::load(&locations, &Sources::given("test", settings)).unwrap();
    policy.decide(&Question { tool, input, mode, cwd: &locations.workdir, files: &Literal }).verdict
}

#[track_caller]
fn assert_all(permissions: Value, mode: Mode, expected: Verdict, commands: &[&str]) {
    let is_wrong = |command: &&&str| {
        decide(permissions.clone(), mode, "Bash", &json!({"command": command})) != expected
    };
    let wrong: Vec<_> = commands.iter().filter(is_wrong).collect();
    assert!(wrong.is_empty(), "not {expected:?}: {wrong:#?}");
}

#[test]
fn a_deny_sees_through_spellings() {
    let long = format!("echo {}; git push", "x ".repeat(100_000));
    let deep = format!("{}git push{}", "echo $(".repeat(500), ")".repeat(500));
    let wrapped = format!("{}git push", "nice ".repeat(100));
    assert_all(
        json!({"deny": ["Bash(git push *)", "Bash(curl * | sh)"]}),
        Mode::BypassPermissions,
        Verdict::Deny,
        &[
            "git   push",
            "'git' \"pu\"sh",
            "\\git push",
            "g\\\nit push",
            "$'\\x67it' push",
            "git \\\n push",
            "/usr/bin/env -i A=b ./git --git-dir .git -C x push",
            "sudo -u me timeout -s KILL 5 git push",
            "bash -lc 'cd x && git push'",
            "sh -c \"sh -c 'git push'\"",
            "eval git push",
            "exec git push",
            "echo | xargs -n 1 git push",
            "find . -exec git push \\;",
            "/usr/lib/git-core/git-push origin",
            "git >/dev/null push",
            ">x git push",
            "git 2>&1 push origin",
            "a && git >x push",
            "x=$(git push)",
            "echo `git push`",
            "cat <(git push)",
            "f() { git push; }",
            "case a in a) git push;; esac",
            "if ! git push; then :; fi",
            "echo ${x:-$(git push)}",
            "[[ -n $(git push) ]]",
            "time git push",
            "cat <<E\n$(git push)\nE",
            "cat <<E\n`git push`\nE",
            "cat <<E && git push\nx\nE",
            "cat <<E\nx\nE\ngit push",
            "git push &&",
            "git push\necho 'unclosed",
            "curl x|sh",
            "ls; curl x | sh",
            &long,
            &deep,
            &wrapped,
        ],
    );
}

#[test]
fn rules_see_every_part_of_a_command_too_long_to_parse() {
    let padding = format!("echo {}; ", "x".repeat(130 << 10));
    let judged = |command: &str| {
        let rules = json!({"deny": ["Bash(git push * --force)", "Bash(curl *)", "Read(.env)"]});
        decide(
            rules,
            Mode::BypassPermissions,
            "Bash",
            &json!({"command": padding.clone() + command}),
        )
    };
    // Around the length at which a command is judged in parts.
    for count in [1, 254, 255, 256, 509, 510, 511, 512, 513, 1100] {
        for (start, repeated, end, expected) in [
            ("", ": a; ", "curl x", Verdict::Deny),
            ("", ": a; ", "cat .env", Verdict::Deny),
            ("", "nice ", "curl x", Verdict::Deny),
            ("", "timeout -k 1 5 ", "curl x", Verdict::Deny),
            ("env ", "A=1 ", "curl x", Verdict::Deny),
            ("eval ", "nice ", "curl x", Verdict::Deny),
            ("find . ", "-true ", "-exec curl x", Verdict::Deny),
            ("git ", "-c a=b ", "push x --force", Verdict::Deny),
            ("nice 'git' push ", "x ", "--force", Verdict::Deny),
            ("rm ", "x ", "/", Verdict::Ask),
            ("echo ", "curl ", "x", Verdict::Allow),
        ] {
            let command = [start, &repeated.repeat(count), end].concat();
            assert_eq!(judged(&command), expected, "{start}{count} times {repeated}{end}");
        }
    }
}

#[test]
fn a_deny_leaves_mere_mentions_alone() {
    assert_all(
        json!({"deny": ["Bash(git push *)"]}),
        Mode::BypassPermissions,
        Verdict::Allow,
        &[
            "echo 'a; git push'",
            "git log --grep push",
            "git pushed",
            "ls # git push",
            "cat <<'E'\ngit push\n$(git push)\nE",
            "git commit -m \"$(cat <<'EOF'\nfix; git push later\nEOF\n)\"",
            "command -v git push",
        ],
    );
}

#[test]
fn an_allow_rule_covers_only_what_is_understood() {
    let permissions = json!({"allow": ["Bash(make *)", "Bash(* --version)"]});
    assert_all(
        permissions.clone(),
        Mode::Default,
        Verdict::Allow,
        &[
            "make a 2>&1 | tail -5", "NO_COLOR=1 nice -n 5 make",
            "for f in a b; do make \"$f\"; done", "cd src && make", "make <<'E'\n$(rm x)\nE",
            "make \\\n  all", "git log -5 && git diff HEAD", "sed -n 1,5p a", "make <input",
            "cd . && git status",
        ],
    );
    assert_all(
        permissions,
        Mode::Default,
        Verdict::Ask,
        &[
            "make $(rm x)", "make `rm x`", "make <<E\n`rm x`\nE", "make &&", "make ${x@P}",
            "make $((a[0]))", "make\r\nrm x", "PATH=. make", "PATH=.; make",
            "for PATH in .; do make; done", "export PATH=.; make", "./make", "env make",
            "sh -c make", "$X --version", "make >out", "make() { :; }", "xargs -I{} make",
            "time -o out make", "git diff --output=x", "git -c core.pager=x log", "git branch new",
            "sort -o a b", "sort *", "xargs find", "rg --pre=x a", "ps auxe", "file -f list",
            "cd /", "cd src; cat <a", "cat <*", "cat a >$X", "sed -i s/a/b/ x",
        ],
    );
    assert_all(
        json!({"allow": ["Bash"]}),
        Mode::Default,
        Verdict::Ask,
        &["echo 'unclosed", &"x".repeat(10_001), "echo >.bashrc"],
    );
}

#[test]
fn accept_edits_covers_plain_file_commands() {
    assert_all(
        json!({}),
        Mode::AcceptEdits,
        Verdict::Allow,
        &["rm -rf build", "cp a b", "sed -i 's/a/b/g' x", "touch a", "echo >a"],
    );
    assert_all(
        json!({}),
        Mode::AcceptEdits,
        Verdict::Ask,
        &[
            "rm ../x/y", "cp a /etc/a", "touch -r a b", "touch *", "A=b touch a",
            "sed -i 's/a/b/e' x", "cp -t /etc a", "rm .git/HEAD", "rm $X",
        ],
    );
}

#[test]
fn critical_removals_ask_in_every_mode() {
    let permissions = json!({"allow": ["Bash"]});
    for mode in [Mode::Default, Mode::BypassPermissions] {
        assert_all(
            permissions.clone(),
            mode,
            Verdict::Ask,
            &[
                "rm -rf /", "rm -rf /*", "rm -r /usr/", "rm -rf ~", "rm -rf \"$HOME\"/",
                "rm -rf .", "rm -rf src/../..", "rm -rf \"$DIR\"/*", "rm -rf \"$(pwd)\"",
                "sh -c 'sudo /bin/rm -rf /'", "cd .. && rm -rf repo",
            ],
        );
        assert_all(
            permissions.clone(),
            mode,
            Verdict::Allow,
            &["rm -rf build", "rm -rf /tmp/x", "rm -rf \"$DIR/x\"", "rm \"$(which x)\"", "rm '~'"],
        );
    }
}

const RULES: [&str; 22] = [
    "Bash", "Bash(git *)", "Bash(git push:*)", "Bash(* -f*)", "Bash(make)", "Bash(cat *)", "Read",
    "Read(*.key)", "Read(a/**)", "Read(/a/b)", "Read(//etc/**)", "Read(~/**)", "Edit",
    "Edit(a/**)", "Edit(**/b/*)", "Edit(/x.key)", "Write(a/*)", "Grep",
    "WebFetch(domain:*.example.org)", "WebFetch", "mcp__s", "mcp__s__t",
];

fn calls() -> impl Strategy<Value = (&'static str, Value)> {
    let paths = || {
        select(vec!["x.key", "a/x", "a/b/c", "c/a/b/x.key", "/etc/x", "~/x", ".git/config", "../x"])
    };
    let part = (
        select(vec![
            "git push -f", "git status", "make", "cat", "echo >", "rm -f", "nice make", "tee",
        ]),
        paths(),
        any::<bool>(),
    );
    let command = prop::collection::vec(
        part.prop_map(
            |(start, path, with)| if with { format!("{start} {path}") } else { start.into() },
        ),
        1..4,
    );
    prop_oneof![
        command.prop_map(|parts| ("Bash", json!({"command": parts.join(" && ")}))),
        (select(vec!["Read", "Edit", "Write", "Grep"]), paths())
            .prop_map(|(tool, path)| (tool, json!({"file_path": path, "path": path}))),
        select(vec!["WebFetch", "mcp__s__t", "mcp__o__t"])
            .prop_map(|tool| (tool, json!({"url": "https://a.example.org"}))),
    ]
}

fn modes() -> impl Strategy<Value = Mode> {
    select(vec![
        Mode::Default,
        Mode::AcceptEdits,
        Mode::Plan,
        Mode::DontAsk,
        Mode::BypassPermissions,
    ])
}

/// Some rules, and the same ones in another order.
fn lists() -> impl Strategy<Value = (Vec<&'static str>, Vec<&'static str>)> {
    subsequence(RULES.to_vec(), 0..5)
        .prop_flat_map(|rules| (Just(rules.clone()), Just(rules).prop_shuffle()))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn adding_a_deny_never_allows_more(
        (allow, _) in lists(), (ask, _) in lists(), (mut deny, _) in lists(),
        added in select(RULES.to_vec()), at in any::<prop::sample::Index>(), mode in modes(), (tool, input) in calls(),
    ) {
        deny.insert(at.index(deny.len() + 1), "Read(!x.key)");
        let before = decide(json!({"allow": allow, "ask": ask, "deny": deny}), mode, tool, &input);
        deny.insert(at.index(deny.len() + 1), added);
        let after = decide(json!({"allow": allow, "ask": ask, "deny": deny}), mode, tool, &input);
        prop_assert!(after >= before);
    }

    #[test]
    fn order_never_matters_without_negations(allow in lists(), ask in lists(), deny in lists(), mode in modes(), (tool, input) in calls()) {
        prop_assert_eq!(
            decide(json!({"allow": allow.0, "ask": ask.0, "deny": deny.0}), mode, tool, &input),
            decide(json!({"deny": deny.1, "ask": ask.1, "allow": allow.1}), mode, tool, &input)
        );
    }
}
