//! Any text as a command: no panic or hang, and nothing hides a denied command before or after it.

#![no_main]

use std::sync::LazyLock;

use serde_json::json;
use toolcell_policy::{Literal, Locations, Mode, Policy, Question, Sources, Verdict};

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let settings = json!({
        "permissions": { "allow": ["Bash(make *)"], "deny": ["Bash(curl *)", "Read(.env)"] },
        "sandbox": { "autoAllowBashIfSandboxed": false },
    });
    Policy::load(
        &Locations::new("/srv/repo".into(), "/home/user".into()),
        &Sources::given("fuzz", settings),
    )
    .unwrap()
});

fn decide(command: &str) -> Verdict {
    let input = json!({ "command": command });
    POLICY
        .decide(&Question {
            tool: "Bash",
            input: &input,
            mode: Mode::AcceptEdits,
            cwd: "/srv/repo".as_ref(),
            files: &Literal,
        })
        .verdict
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    decide(text);
    assert_eq!(decide(&format!("ls; curl x\n{text}")), Verdict::Deny);
    // A control character has the text cut up roughly.
    assert_eq!(decide(&format!("\r{text}\n;curl x")), Verdict::Deny);
});
