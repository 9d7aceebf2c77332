use crate::support::*;

fn error_after(server: &Server, line: impl AsRef<[u8]>) -> (i64, String) {
    server.send_line(line);
    let error = &server.receive(|message| message.get("error").is_some())["error"];
    (error["code"].as_i64().unwrap(), error["data"]["kind"].as_str().unwrap().into())
}

as_both!(
    fn bad_messages_get_the_standard_errors(world: &World) {
        let server = world.server();
        let too_large = vec![b' '; (64 << 20) + 1];
        let too_deep = "[".repeat(100_000);
        for (line, code, kind) in [
            (&b"{not json"[..], -32700, "parse_error"),
            (b"\"\xff\"", -32700, "parse_error"),
            (too_deep.as_bytes(), -32700, "parse_error"),
            (b"7", -32600, "invalid_request"),
            (b"[]", -32600, "invalid_request"),
            (br#"{"id": 0, "method": "server/info"}"#, -32600, "invalid_request"),
            (br#"{"jsonrpc": "2.0", "id": 0, "method": "nope"}"#, -32601, "unknown_method"),
            (br#"{"jsonrpc": "2.0", "id": 0, "method": "cell/open", "params": [1]}"#, -32602, "invalid_params"),
            (br#"{"jsonrpc": "2.0", "id": 0, "method": "cell/close", "params": {"cell_id": "x"}}"#, -32602, "unknown_cell"),
            (&too_large, -32600, "message_too_large"),
        ] {
            assert_eq!(error_after(&server, line), (code, kind.into()));
            assert_eq!(server.request("server/info", json!({}))["protocol"], 1);
        }
    }

    fn bad_options_name_their_cause(world: &World) {
        let server = world.server();
        for (options, kind, cause) in [
            (json!({"workdir": world.work.join("missing")}), "invalid_workdir", "No such file"),
            (json!({"workdir": "relative"}), "invalid_workdir", "absolute"),
            (json!({"workdir": "/"}), "invalid_workdir", "overlaps"),
            (json!({"workdir": "/tmp/a\0b"}), "invalid_workdir", "NUL"),
            (json!({"mode": "planning"}), "invalid_params", "unknown mode"),
            (json!({"limits": {"memory_mb": "lots"}}), "invalid_params", "limits.memory_mb"),
            (json!({"limits": {"tmp_mb": 0}}), "invalid_params", "limits.tmp_mb"),
            (json!({"limts": {}}), "invalid_params", "limts"),
            (json!({"env": {"A=B": "c"}}), "invalid_params", "not a valid name"),
        ] {
            let error = server.error("cell/open", server.open_params(options));
            assert_eq!(error["data"]["kind"], kind, "{error}");
            assert_has(error["message"].as_str().unwrap(), cause);
        }
    }

    fn a_models_mistakes_are_results_that_it_can_read(world: &World) {
        let cell = world.cell();
        cell.call("Teleport", json!({})).fails("The tools are: Bash");
        cell.call("Bash", json!({"command": 7})).fails("command: invalid type");
        cell.call("Bash", json!({"command": "a\0b"})).fails("NUL");
        cell.call("Bash", json!({"command": "true", "timeout": -1})).fails("timeout");
        cell.call("Read", json!("file")).fails("JSON object");
        cell.call("Write", json!({"file_path": "a"})).fails("missing field `content`");
        cell.read("a\0b").fails("NUL");
    }

    fn every_listed_tool_has_a_schema_and_exists(world: &World) {
        let cell = world.cell();
        let listing = cell.server.request("tool/list", json!({}));
        assert_eq!(listing["tools"].as_array().unwrap().len(), 10);
        for tool in listing["tools"].as_array().unwrap() {
            let required = tool["input_schema"]["required"][0].as_str().unwrap();
            cell.call(tool["name"].as_str().unwrap(), json!({})).fails(required);
        }
    }

    fn a_batch_gets_one_answer_without_its_notifications(world: &World) {
        let server = world.server();
        server.send_line(
            json!([
                {"jsonrpc": "2.0", "id": "a", "method": "server/info"},
                {"jsonrpc": "2.0", "method": "server/info"},
                1,
            ])
            .to_string(),
        );
        let answers = server.receive(Value::is_array);
        assert_eq!(answers.as_array().unwrap().len(), 2);
        assert_eq!(
            (&answers[0]["id"], &answers[1]["error"]["code"]),
            (&json!("a"), &json!(-32600))
        );
    }

    fn calls_run_concurrently_within_and_across_cells(world: &World) {
        let server = world.server();
        let cells = [server.open(json!({})), server.open(json!({}))];
        let meet = |number| json!({"command": format!("touch {number}; until [ $(ls | wc -l) = 8 ]; do sleep 0.01; done; echo {number}")});
        let calls: Vec<u64> =
            (0..8).map(|number| cells[number % 2].start_call("Bash", meet(number))).collect();
        for (number, id) in calls.into_iter().enumerate() {
            assert_eq!(cells[0].finish_call(id).stdout(), format!("{number}\n"));
        }
    }

    fn output_streams_while_the_command_runs(world: &World) {
        let cell = world.cell();
        let command = r"printf 'a\xf0\x9f'; until [ -e go ]; do sleep 0.01; done; printf '\x98\x80'; echo e >&2";
        let id = cell.server.send(
            "tool/call",
            cell.params(json!({"name": "Bash", "input": {"command": command}, "stream": true})),
        );
        let first = cell.server.receive(|message| message["method"] == "tool/output");
        assert_eq!((&first["params"]["text"], &first["params"]["id"]), (&json!("a"), &json!(id)));
        world.write("go", "");
        assert_eq!(cell.finish_call(id).stdout(), "a😀");
        let mut rest: Vec<String> = cell
            .server
            .passed_over("tool/output")
            .iter()
            .map(|chunk| format!("{} {}", chunk["stream"], chunk["text"]))
            .collect();
        rest.sort();
        assert_eq!(rest, [r#""stderr" "e\n""#, r#""stdout" "😀""#]);
    }

    fn a_client_that_stops_reading_loses_nothing_and_costs_little(world: &World) {
        let (cell, name) = (world.cell(), unique_name());
        let input = json!({"command": format!("exec -a {name} yes"), "timeout": 2000});
        let id = cell.server.send(
            "tool/call",
            cell.params(json!({"name": "Bash", "input": input, "stream": true})),
        );
        eventually("it runs", || is_running(&name));
        let other = cell.start_call("Bash", json!({"command": "touch served"}));
        eventually("the timeout holds", || !is_running(&name));
        assert!(world.exists("served") && memory_kb(cell.server.pid(), "VmHWM") < 50 << 10);
        cell.finish_call(id).fails("Timed out");
        cell.finish_call(other).ok();
    }

    fn a_client_that_leaves_without_reading_does_not_hold_the_server(world: &World) {
        let cell = world.cell();
        cell.server.send(
            "tool/call",
            cell.params(
                json!({"name": "Bash", "input": {"command": "timeout 100 yes"}, "stream": true}),
            ),
        );
        cell.server.disconnect();
        eventually("the server exited", || cell.server.has_exited());
    }
);
