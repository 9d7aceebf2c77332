//! Any text as a rule: no panic, and as a deny it beats the same rule as an allow.

#![no_main]

use serde_json::json;
use toolcell_policy::{Literal, Locations, Mode, Policy, Question, Sources, Verdict};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (pattern, subject) = text.split_once('\n').unwrap_or((text, "a/b"));
    let locations = Locations::new("/srv/repo".into(), "/home/user".into());
    let input = json!({ "command": "make", "file_path": subject, "url": subject });
    for tool in ["Bash", "Read", "Edit", "WebFetch"] {
        for rule in [pattern.to_owned(), format!("{tool}({pattern})")] {
            let settings = json!({ "permissions": { "allow": [rule], "deny": [rule] } });
            let Ok(policy) = Policy::load(&locations, &Sources::given("fuzz", settings)) else {
                continue;
            };
            let question = Question {
                tool,
                input: &input,
                mode: Mode::Default,
                cwd: &locations.workdir,
                files: &Literal,
            };
            let decision = policy.decide(&question);
            // What an Edit rule allows may also be read, which its deny does not forbid.
            let may_read = tool == "Read" && rule.trim().starts_with("Edit(");
            assert!(decision.verdict != Verdict::Allow || decision.source != "fuzz" || may_read);
        }
    }
});
