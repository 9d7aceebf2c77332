//! Values that are named as secrets reach commands, and no result.

use crate::support::*;

const SECRET: &str = "made/up+secret-0123";

as_both!(
    fn a_secret_is_usable_and_shows_nowhere(world: &World) {
        let settings =
            json!({"permissions": {"ask": ["Bash(env *)"], "deny": ["Edit(/denied-*)"]}});
        let cell = world.cell_with(
            json!({"secrets": {"TOKEN": SECRET}, "approvals": true, "settings": settings}),
        );
        let mut seen = Vec::new();
        for script in [
            "echo $TOKEN | tee file; echo $TOKEN >&2",
            "printf %s ${TOKEN:0:9}; sleep 0.05; echo ${TOKEN:9}",
            "echo u:$TOKEN | base64",
            "python3 -c 'import os, urllib.parse as p; print(p.quote(os.environ[\"TOKEN\"]))'",
            "mkdir made; touch $TOKEN; mkdir denied-$TOKEN",
            "yes $TOKEN | head -c 100007",
        ] {
            let id = cell.server.send(
                "tool/call",
                cell.params(json!({"name": "Bash", "input": {"command": script}, "stream": true})),
            );
            seen.push(cell.server.result(id));
        }
        seen.push(cell.read(seen[5]["data"]["output_file"].as_str().unwrap()).clone());
        seen.extend([
            cell.read("file").clone(),
            cell.call("Grep", json!({"pattern": "made", "output_mode": "content"})).clone(),
        ]);
        let job = cell.job(&format!("echo {SECRET}"));
        seen.extend([
            cell.server.receive(|message| message["method"] == "job/exited"),
            cell.request("job/output", json!({"job_id": job})),
        ]);
        cell.start_call(
            "Bash",
            json!({"command": "python3 -c 'import os; os.system(\"env A=$TOKEN true\")'"}),
        );
        seen.extend([cell.question(), cell.server.passed_over("tool/output").into()]);
        for message in seen.iter().map(Value::to_string) {
            assert!(
                message.contains("[redacted:TOKEN]") && !message.contains("secret-0123"),
                "{message}"
            );
        }
        assert_eq!(world.read("file"), format!("{SECRET}\n"));
        cell.write("file", "[redacted:TOKEN]\n").fails("would destroy the real value");
        assert_eq!(
            world.cell_with(json!({"env": {"TOKEN": SECRET}})).sh("printf %s $TOKEN"),
            SECRET
        );
    }

    fn run_redacts_pipes_and_files(world: &World) {
        let run = format!("TOKEN={SECRET} {} run", world.installed_binary());
        let script = "sh -c 'echo $TOKEN; echo $TOKEN >&2; printf made'";
        assert_eq!(
            world.sh(&format!("{run} --secret TOKEN {script} 2>../outside/log | cat")),
            "[redacted:TOKEN]\nmade"
        );
        assert!(world.read("../outside/log").ends_with("[redacted:TOKEN]\n"));
        assert_eq!(
            world.sh(&format!(
                "{run} --settings '{{\"toolcell\": {{\"secretEnv\": [\"TOKEN\"]}}}}' printenv TOKEN"
            )),
            "[redacted:TOKEN]\n"
        );
        assert_has(world.sh(&format!("! {run} --secret PIN=1 true 2>&1")), "too short to redact");
    }
);
