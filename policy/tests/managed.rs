//! Managed settings, which the binary reads only from the machine's own `/etc`.

use serde_json::{Value, json};
use toolcell_policy::{Literal, Locations, Mode, Policy, Question, Sources, Verdict};

fn under(managed: Value, given: Value) -> Policy {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("managed-settings.json"), managed.to_string()).unwrap();
    let mut locations = Locations::new("/srv/repo".into(), "/home/user".into());
    locations.managed_dir = dir.path().into();
    Policy::load(&locations, &Sources::given("given", given)).unwrap()
}

fn edit(policy: &Policy, path: &str) -> Verdict {
    let input = json!({"file_path": path});
    policy
        .decide(&Question {
            tool: "Edit",
            input: &input,
            mode: Mode::Default,
            cwd: "/srv/repo".as_ref(),
            files: &Literal,
        })
        .verdict
}

#[test]
fn managed_scalars_and_denies_win() {
    let managed = json!({"permissions": {"defaultMode": "plan", "deny": ["Edit(/a)"], "disableBypassPermissionsMode": "disable"}});
    let policy = under(
        managed,
        json!({"permissions": {"defaultMode": "acceptEdits", "allow": ["Edit"], "deny": ["Edit(!a)"]}}),
    );
    assert_eq!(
        (policy.default_mode(), edit(&policy, "a"), edit(&policy, "b")),
        (Mode::Plan, Verdict::Deny, Verdict::Allow)
    );
    assert!(policy.forbids(Mode::BypassPermissions).is_some());
}

#[test]
fn the_managed_only_switches_count_only_there() {
    let switches = json!({
        "allowManagedPermissionRulesOnly": true,
        "allowManagedHooksOnly": true,
        "sandbox": {"filesystem": {"allowManagedReadPathsOnly": true}},
    });
    let mut given = json!({
        "permissions": {"allow": ["Edit"], "deny": ["Edit(/a)"]},
        "hooks": {"PostToolUse": [{"command": "true"}]},
        "sandbox": {"filesystem": {"allowRead": ["/data"]}},
    });
    let policy = under(switches, given.clone());
    assert_eq!((edit(&policy, "a"), edit(&policy, "b")), (Verdict::Deny, Verdict::Ask));
    assert!(policy.hooks().is_empty() && policy.grants().is_empty());
    assert!(
        policy.warnings()[0]
            .message
            .starts_with("ignored permissions.allow, hooks, sandbox.filesystem.allowRead")
    );

    given["allowManagedPermissionRulesOnly"] = true.into();
    let policy = under(json!({}), given);
    assert_eq!(
        (edit(&policy, "b"), policy.hooks().len(), policy.grants().len()),
        (Verdict::Allow, 1, 1)
    );
}

#[test]
fn a_drop_in_folder_that_cannot_be_listed_stops_the_load() {
    let dir = tempfile::tempdir().unwrap();
    let mut locations = Locations::new("/work/project".into(), "/home/user".into());
    locations.managed_dir = dir.path().into();
    assert!(Policy::load(&locations, &Sources::default()).is_ok());

    // A link to itself, which root cannot list either.
    let drop_ins = dir.path().join("managed-settings.d");
    std::os::unix::fs::symlink(&drop_ins, &drop_ins).unwrap();
    let problem = Policy::load(&locations, &Sources::default()).map(drop).unwrap_err();
    assert_eq!(problem.file, drop_ins.display().to_string());
    assert!(problem.message.contains("cannot list it"), "{problem}");
}
