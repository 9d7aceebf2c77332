use crate::support::*;

fn output(cell: &Cell, job: &Value, offset: &Value) -> Value {
    cell.request("job/output", json!({"job_id": job, "offset": offset, "wait_ms": 30000}))
}

as_both!(
    fn a_job_takes_input_gives_output_and_announces_its_end(world: &World) {
        let cell = world.cell();
        let job = cell.job("read -r line; echo \"got $line\" >&2; cat; exit 4");
        cell.request("job/input", json!({"job_id": job, "text": "one\n"}));
        let first = output(&cell, &job, &json!(0));
        assert_eq!((&first["output"], &first["running"]), (&json!("got one\n"), &json!(true)));
        assert_eq!(cell.request("job/list", json!({}))["jobs"][0]["job_id"], job);

        cell.request("job/input", json!({"job_id": job, "text": "two", "close": true}));
        let exited = cell.server.receive(|message| message["method"] == "job/exited");
        assert_eq!(
            (&exited["params"]["job_id"], &exited["params"]["exit_code"]),
            (&job, &json!(4))
        );
        let last = output(&cell, &job, &first["offset"]);
        assert_eq!(
            (&last["output"], &last["running"], &last["exit_code"]),
            (&json!("two"), &json!(false), &json!(4))
        );
        assert_has(cell.read(last["output_file"].as_str().unwrap()).text(), "got one");

        let late = cell.server.error("job/input", cell.params(json!({"job_id": job, "text": "x"})));
        assert_eq!(late["data"]["kind"], "job_input");
        assert_eq!(
            cell.server.error("job/stop", cell.params(json!({"job_id": "nope"})))["data"]["kind"],
            "unknown_job"
        );
    }

    fn stopping_a_job_ends_what_it_left_behind(world: &World) {
        let (cell, name) = (world.cell(), unique_name());
        let job = cell.job(&format!("setsid bash -c 'exec -a {name} sleep 300' &"));
        eventually("it runs", || is_running(&name));
        assert_eq!(cell.request("job/stop", json!({"job_id": job}))["running"], false);
        assert!(!is_running(&name));
    }

    #[needs(Procps)]
    fn a_server_answers_in_the_next_call_and_is_killed_from_a_third(world: &World) {
        let cell = world.cell();
        world.write("page", "served");
        cell.job("python3 -m http.server 8000 --bind 127.0.0.1");
        let fetch = "exec 3<>/dev/tcp/localhost/8000 && printf 'GET /page HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3";
        eventually("it answers", || cell.bash(fetch).stdout().ends_with("served"));
        // Tools such as lsof and fuser find a server through its descriptors.
        cell.sh("pid=$(pgrep -f http.server); ls -l /proc/$pid/fd | grep -q socket: && kill $pid");
        cell.server.receive(|message| message["method"] == "job/exited");
        cell.bash(fetch).fails("refused");
    }

    fn an_endless_job_stays_under_its_caps(world: &World) {
        let cell = world.cell();
        let job = cell.job("timeout 60 yes");
        eventually("it printed 100 MB", || {
            output(&cell, &job, &json!(100_000_000))["offset"].as_u64() > Some(100_000_000)
        });
        cell.request("job/stop", json!({"job_id": job}));
        let all = output(&cell, &job, &json!(0));
        let kept = all["output"].as_str().unwrap().len() as u64;
        assert_eq!(
            (kept, all["dropped_bytes"].as_u64().unwrap() + kept),
            (1 << 20, all["offset"].as_u64().unwrap())
        );
        assert_eq!(
            cell.sh(&format!("stat -c %s {}", all["output_file"])),
            format!("{}\n", 16 << 20)
        );
        assert!(memory_kb(cell.server.pid(), "VmHWM") < 50 << 10);
    }
);
