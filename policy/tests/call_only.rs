//! Whose `toolcell.callOnly` counts for whose rules.

use serde_json::{Value, json};
use toolcell_policy::{Given, Locations, Policy, SettingSource, Sources};

const RULE: &str = "Bash(uname *)";
const PLACES: [&str; 5] = ["managed", "server", "client", "project", "user"];

/// Each of `settings` is put in one of [`PLACES`]. Those in one place must have different keys.
fn load(settings: &[(&str, Value)], trust_project: bool) -> Policy {
    let dir = tempfile::tempdir().unwrap();
    let at = |place: &str| {
        let here = settings.iter().filter(|(name, _)| *name == place);
        Value::Object(here.flat_map(|(_, value)| value.as_object().unwrap().clone()).collect())
    };
    for (place, file) in [
        ("managed", "managed-settings.json"),
        ("project", "project/.claude/settings.json"),
        ("user", "user/.claude/settings.json"),
    ] {
        std::fs::create_dir_all(dir.path().join(file).parent().unwrap()).unwrap();
        std::fs::write(dir.path().join(file), at(place).to_string()).unwrap();
    }
    let mut locations = Locations::new(dir.path().join("project"), dir.path().join("user"));
    locations.managed_dir = dir.path().into();
    let given = ["server", "client"].map(|name| Given::Inline(name.into(), at(name))).into();
    let files = vec![SettingSource::Project, SettingSource::User];
    Policy::load(&locations, &Sources { given, files, trust_project }).unwrap()
}

fn denying() -> Value {
    json!({"permissions": {"deny": [RULE]}})
}

fn listing(entry: &str) -> Value {
    json!({"toolcell": {"callOnly": [entry]}})
}

fn binds_processes(policy: &Policy) -> bool {
    assert_eq!(policy.walls().first_command_rule(), Some(RULE));
    policy.walls_for_processes().first_command_rule().is_some()
}

fn warnings(policy: &Policy) -> String {
    policy.warnings().iter().map(ToString::to_string).collect()
}

#[test]
fn nobody_loosens_the_rules_of_someone_above() {
    for (owner, may_loosen) in [
        ("managed", "managed"),
        ("server", "managed server"),
        ("client", "managed server client"),
        ("user", "managed server client user"),
        ("project", "managed server client user project"),
    ] {
        for place in PLACES {
            let policy = load(&[(owner, denying()), (place, listing(RULE))], true);
            let holds = !may_loosen.contains(place);
            assert_eq!(binds_processes(&policy), holds, "{place} over {owner}");
            assert_eq!(warnings(&policy).contains("cannot loosen"), holds, "{place} over {owner}");
        }
    }
}

#[test]
fn an_entry_that_does_nothing_is_named() {
    let strict = json!({"toolcell": {"strictRules": true}});
    let locked = json!({"sandbox": {"allowUnsandboxedCommands": false}});
    for (more, is_trusted, why) in [
        (vec![("project", listing(RULE))], false, "not trusted"),
        (vec![("project", listing(RULE)), ("server", locked)], true, "locks the sandbox"),
        (vec![("managed", listing(RULE)), ("project", strict)], false, "sets strictRules"),
        (vec![("server", listing("Bash(uname:*)"))], true, "written just so"),
    ] {
        let policy = load(&[vec![("project", denying())], more].concat(), is_trusted);
        assert!(binds_processes(&policy), "{why}");
        assert!(warnings(&policy).contains(why), "{}", warnings(&policy));
    }
}

#[test]
fn a_copy_of_a_higher_rule_loosens_only_the_copy() {
    let settings = [("server", denying()), ("client", denying()), ("client", listing(RULE))];
    assert!(binds_processes(&load(&settings, true)));
}

#[test]
fn generated_leaves_the_sandbox_lists_and_higher_rules() {
    let hides_build = |settings: &[(&str, Value)]| {
        let policy = load(&[settings, &[("client", listing("generated"))]].concat(), true);
        assert_eq!(warnings(&policy), "");
        let path = policy.working_dirs()[0].join("build/a");
        policy.walls_for_processes().rule_on_write(&path, false).is_some()
    };
    let rules = json!({"permissions": {"deny": ["Read(build/**)"], "ask": ["Edit(/build)"]}});
    assert!(!hides_build(&[("client", rules.clone())]));
    assert!(hides_build(&[("server", rules)]));
    for list in ["denyRead", "denyWrite"] {
        assert!(hides_build(&[("client", json!({"sandbox": {"filesystem": {list: ["build"]}}}))]));
    }
}
