//! Any text as a rule, as an entry of the `sandbox` lists, and as whole settings: no panic, a deny
//! beats an allow, and no restriction is dropped in silence.
//!
//! The input's first line is that text, and the rest is the path, URL or host that it is tried on.

#![no_main]

use serde_json::{Value, json};
use toolcell_policy::{
    Decision, Destination, HookEvent, Literal, Locations, Mode, Policy, Question, Sources, Verdict,
};

const WORKDIR: &str = "/srv/repo";
const SOURCE: &str = "fuzz";

fn load(settings: Value) -> Option<Policy> {
    let mut locations = Locations::new(WORKDIR.into(), "/home/user".into());
    locations.managed_dir = "/nonexistent".into();
    Policy::load(&locations, &Sources::given(SOURCE, settings)).ok()
}

fn decide(policy: &Policy, tool: &str, subject: &str) -> Decision {
    let edits = json!([{ "old_string": "", "new_string": subject }]);
    let input = json!({ "command": "make", "file_path": subject, "url": subject, "edits": edits });
    let (mode, cwd) = (Mode::Default, WORKDIR.as_ref());
    let question = Question { tool, input: &input, mode, cwd, files: &Literal };
    policy.hooks_for_equivalents(HookEvent::PreToolUse, &question);
    policy.decide(&question)
}

fn as_a_rule(pattern: &str, subject: &str) {
    for tool in ["Bash", "Read", "Edit", "WebFetch"] {
        for rule in [pattern.to_owned(), format!("{tool}({pattern})")] {
            let settings = json!({ "permissions": { "allow": [rule], "deny": [rule] } });
            let Some(policy) = load(settings) else { continue };
            let decision = decide(&policy, tool, subject);
            // What an Edit rule allows may also be read, which its deny does not forbid.
            let may_read = tool == "Read" && rule.trim().starts_with("Edit(");
            assert!(decision.verdict != Verdict::Allow || decision.source != SOURCE || may_read);
        }
    }
}

fn as_a_filesystem_entry(entry: &Value, subject: &str) {
    let with = |list: &str| load(json!({ "sandbox": { "filesystem": { list: [entry] } } }));
    let paths = with("allow").map(|policy| policy.grants().to_vec()).unwrap_or_default();
    for policy in ["deny", "ask"].into_iter().filter_map(with) {
        let walls = policy.walls();
        let mut verdicts = [Verdict::Deny, Verdict::Ask].into_iter();
        assert!(
            verdicts.any(|it| walls.first_path_rule(it, toolcell_policy::Access::Write).is_some())
        );
        // What the entry would grant, it closes.
        assert!(paths.iter().all(|grant| walls.rule_on_write(&grant.path, true).is_some()));
        decide(&policy, "Read", subject);
    }
}

fn as_a_network_entry(entry: &Value, subject: &str) {
    let with = |lists: Value| load(json!({ "sandbox": { "network": lists } })).unwrap();
    let hosts = [subject, entry.as_str().unwrap_or_default()];
    for to in hosts.into_iter().filter_map(|host| Destination::new(host, 443)) {
        for list in ["deny", "ask"] {
            let policy = with(json!({ "allow": [entry], list: [entry] }));
            assert!(policy.network().on_host(&to).is_some());
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (pattern, subject) = text.split_once('\n').unwrap_or((text, "a/b"));
    let Ok(value) = serde_json::from_str::<Value>(pattern) else {
        as_a_rule(pattern, subject);
        as_a_filesystem_entry(&pattern.into(), subject);
        return as_a_network_entry(&pattern.into(), subject);
    };
    as_a_filesystem_entry(&value, subject);
    as_a_network_entry(&value, subject);
    if let Some(policy) = load(value) {
        assert_eq!(policy.excess_over(&policy), []);
        for tool in ["Bash", "Read", "MultiEdit"] {
            decide(&policy, tool, subject);
        }
    }
});
