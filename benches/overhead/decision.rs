//! The cost of a decision under 1,000 rules.

use std::path::Path;

use serde_json::json;
use toolcell_policy::{Literal, Locations, Mode, Policy, Question, Sources, Verdict};

use crate::measure::{compare, report, timed};

pub fn run(dir: &Path) {
    let rules = |count, rule: &str| {
        (0..count).map(|number: u32| rule.replace('N', &number.to_string())).collect::<Vec<_>>()
    };
    let settings = json!({
        "permissions": {
            "allow": ([rules(499, "Bash(cargo taskN *)"), vec!["Bash(cargo test *)".into()]].concat()),
            "ask": rules(100, "Bash(git commandN *)"),
            "deny": ([rules(280, "Bash(toolN:*)"), rules(20, "Bash(* --dangerN *)"), rules(100, "Read(**/*.secretN)")].concat()),
        },
        "sandbox": {"autoAllowBashIfSandboxed": false},
    });
    let policy = Policy::load(
        &Locations::new(dir.into(), "/home/user".into()),
        &Sources::given("bench", settings),
    )
    .unwrap();
    let decide = |command: &str| {
        let input = json!({"command": command});
        let question = Question {
            tool: "Bash",
            input: &input,
            mode: Mode::Default,
            cwd: dir,
            files: &Literal,
        };
        // In runs of 20, as a server makes them: the first after a spawn mostly measures cold caches.
        timed(|| (0..20).for_each(|_| assert_eq!(policy.decide(&question).verdict, Verdict::Allow)))
            / 20
    };
    let typical = "cargo test --lib parser 2>&1 | tail -n 20\n";
    report(
        "Decision under 1,000 rules / bare",
        compare(200, || decide(typical), crate::bare),
        Some(0.05),
    );
    let (long, short) = (typical.repeat(100), typical.repeat(10));
    report(
        "Decision on 100 lines / on 10 lines",
        compare(10, || decide(&long), || decide(&short)),
        None,
    );
}
