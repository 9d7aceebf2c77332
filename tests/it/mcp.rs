//! `toolcell mcp`, in both revisions. `python/tests` drives it with the official SDK too.

use crate::support::*;

struct Client {
    server: Server,
    /// Set in the revision that has no handshake.
    meta: Option<Value>,
}

fn after_handshake(server: Server, revision: &str, capabilities: &Value) -> Server {
    let info = json!({"name": "test", "version": "1"});
    let params =
        json!({"protocolVersion": revision, "capabilities": capabilities, "clientInfo": info});
    assert_eq!(server.request("initialize", params)["protocolVersion"], revision);
    server.send_line(r#"{"jsonrpc": "2.0", "method": "notifications/initialized"}"#);
    server
}

/// The id and the error code of each answer in the next batch, in the order of their ids.
fn next_batch(server: &Server) -> Vec<String> {
    let answers = server.receive(Value::is_array);
    let outline = |answer: &Value| format!("{} {}", answer["id"], answer["error"]["code"]);
    let mut outlines: Vec<String> = answers.as_array().unwrap().iter().map(outline).collect();
    outlines.sort();
    outlines
}

impl Client {
    fn both(world: &World, arguments: &[&str], capabilities: Value) -> [Self; 2] {
        let start = || Server::start(world.toolcell(&[&["mcp"], arguments].concat()), &world.work);
        let old = after_handshake(start(), "2025-06-18", &capabilities);
        let info = json!({"name": "test", "version": "1"});
        let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": capabilities, "io.modelcontextprotocol/clientInfo": info});
        let new = Self { server: start(), meta: Some(meta) };
        assert_has(
            new.server.result(new.send("server/discover", json!({}))).to_string(),
            "2026-07-28",
        );
        [Self { server: old, meta: None }, new]
    }

    fn send(&self, method: &str, mut params: Value) -> u64 {
        self.meta
            .iter()
            .flat_map(|meta| meta.as_object().unwrap())
            .for_each(|(key, value)| params["_meta"][key] = value.clone());
        self.server.send(method, params)
    }

    fn call(&self, name: &str, arguments: Value) -> Value {
        self.server.result(self.send("tools/call", json!({"name": name, "arguments": arguments})))
    }

    /// Returns the question's text and the result.
    fn bash_answering(&self, command: &str, answer: Value) -> (String, Value) {
        let mut params = json!({"name": "Bash", "arguments": {"command": command}});
        let id = self.send("tools/call", params.clone());
        if self.meta.is_none() {
            let question = self.server.receive(|message| message["method"] == "elicitation/create");
            self.server.send_line(
                json!({"jsonrpc": "2.0", "id": question["id"], "result": answer}).to_string(),
            );
            return (question["params"]["message"].to_string(), self.server.result(id));
        }
        let asked = self.server.result(id);
        assert_eq!(asked["resultType"], "input_required");
        (params["requestState"], params["inputResponses"]) =
            (asked["requestState"].clone(), json!({"permission": answer}));
        let mut other = params.clone();
        other["arguments"]["command"] = json!("true");
        assert_eq!(self.server.response(self.send("tools/call", other))["error"]["code"], -32602);
        let result = self.server.result(self.send("tools/call", params.clone()));
        assert_eq!(self.server.response(self.send("tools/call", params))["error"]["code"], -32602);
        (asked["inputRequests"]["permission"]["params"]["message"].to_string(), result)
    }
}

as_both!(
    fn the_tools_are_listed_and_run_under_the_rules(world: &World) {
        image::RgbImage::new(1, 1).save(world.work.join("picture.png")).unwrap();
        for client in Client::both(world, &["--deny", "Glob", "--ask", "Bash(uname *)"], json!({}))
        {
            let tools = client.server.result(client.send("tools/list", json!({})))["tools"].take();
            let hints: Vec<_> = tools
                .as_array()
                .unwrap()
                .iter()
                .map(|tool| {
                    format!(
                        "{} {}",
                        tool["name"].as_str().unwrap(),
                        tool["annotations"]["readOnlyHint"]
                    )
                })
                .collect();
            assert_eq!(
                hints.join(", "),
                "Bash false, Read true, Write false, Edit false, MultiEdit false, Grep true, NotebookEdit false, TaskOutput true, TaskStop false"
            );
            let written = client.call("Write", json!({"file_path": "file", "content": "text"}));
            assert_eq!(
                (&written["isError"], &written["_meta"]["toolcell"]["changes"][0]["kind"]),
                (&json!(false), &json!("created"))
            );
            assert_eq!(
                client.call("Bash", json!({"command": "cat file; rm file"}))["content"][0]["text"],
                "text"
            );
            assert_eq!(
                client.call("Read", json!({"file_path": "picture.png"}))["content"][0]["mimeType"],
                "image/png"
            );
            assert_has(
                client.call("Bash", json!({"command": "uname -s"})).to_string(),
                "nobody to ask",
            );
            assert_eq!(client.call("Read", json!({}))["isError"], true);
            assert_eq!(
                client.server.response(client.send("tools/call", json!({"name": "SetMode"})))["error"]
                    ["code"],
                -32602
            );
        }
    }

    fn a_question_in_the_middle_of_a_command_is_elicited_and_nothing_runs_twice(world: &World) {
        for client in
            Client::both(world, &["--ask", "Bash(uname *)"], json!({"elicitation": {"form": {}}}))
        {
            for (answer, is_allowed) in [
                (json!({"action": "accept", "content": {"allow": true}}), true),
                (json!({"action": "accept", "content": {"allow": false}}), false),
                (json!({"action": "decline"}), false),
            ] {
                world.write("script", "echo once >>log; uname -s");
                let (question, result) = client
                    .bash_answering("python3 -c 'import os; os.system(\"sh script\")'", answer);
                assert_has(question, "uname -s");
                assert_eq!(
                    (result.to_string().contains("Linux"), world.sh("cat log; rm log")),
                    (is_allowed, "once\n".into())
                );
            }
        }
    }

    fn a_call_reports_progress_and_can_be_cancelled(world: &World) {
        for client in Client::both(world, &[], json!({})) {
            let name = unique_name();
            let arguments = json!({"command": format!("echo halfway; exec -a {name} sleep 100")});
            let id = client.send(
                "tools/call",
                json!({"name": "Bash", "arguments": arguments, "_meta": {"progressToken": "p"}}),
            );
            let progress =
                client.server.receive(|message| message["method"] == "notifications/progress");
            assert_eq!(
                (&progress["params"]["progressToken"], &progress["params"]["message"]),
                (&json!("p"), &json!("halfway"))
            );
            eventually("it runs", || is_running(&name));
            client.server.send_line(json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}}).to_string());
            eventually("it is gone", || !is_running(&name));

            client.send("tools/call", json!({"name": "Bash", "arguments": arguments}));
            eventually("it runs again", || is_running(&name));
            client.server.disconnect();
            eventually("all is gone", || client.server.has_exited() && !is_running(&name));
        }
    }

    fn a_form_that_is_accepted_with_its_defaults_is_a_no(world: &World) {
        let [client, _] = Client::both(world, &["--ask", "Bash"], json!({"elicitation": {}}));
        let id =
            client.send("tools/call", json!({"name": "Bash", "arguments": {"command": ">ran"}}));
        let question = client.server.receive(|message| message["method"] == "elicitation/create");
        let default = &question["params"]["requestedSchema"]["properties"]["allow"]["default"];
        let answer = json!({"action": "accept", "content": {"allow": default}});
        client.server.send_line(
            json!({"jsonrpc": "2.0", "id": question["id"], "result": answer}).to_string(),
        );
        assert_has(client.server.result(id).to_string(), "the user refused");
        assert!(!world.exists("ran"));
    }

    fn a_line_that_is_no_request_gets_an_error_and_the_next_is_served(world: &World) {
        for client in Client::both(world, &[], json!({})) {
            let with_params = |params: &str| {
                format!(r#"{{"jsonrpc": "2.0", "id": "a", "method": "ping", "params": {params}}}"#)
            };
            for (line, id, code) in [
                (b"not json".to_vec(), json!(null), -32700),
                (b"\"\xff\"".to_vec(), json!(null), -32700),
                (br#"{"jsonrpc": "2.0", "id": 7, "meth"#.to_vec(), json!(null), -32700),
                (with_params(r#"{"half": "\ud83d"}"#).into(), json!("a"), -32700),
                (with_params(&"1".repeat(65 << 20)).into(), json!("a"), -32600),
                (b"42".to_vec(), json!(null), -32600),
                (br#"{"jsonrpc": "2.0", "id": "b"}"#.to_vec(), json!("b"), -32600),
                (format!("[{}]", with_params("{}")).into(), json!(null), -32600),
            ] {
                client.server.send_line(line);
                let answer = client.server.receive(|_| true);
                assert_eq!((answer.get("id"), &answer["error"]["code"]), (Some(&id), &json!(code)));
            }
            let refusal = client.call("Bash", json!({"command": ":".repeat((4 << 20) + 1)}));
            assert_has(refusal.to_string(), "at most 4 MiB");
            assert_eq!(client.call("Bash", json!({"command": "true"}))["isError"], false);
        }
    }

    fn a_batch_is_answered_as_one_in_the_revision_that_has_them(world: &World) {
        let server = Server::start(world.toolcell(&["mcp"]), &world.work);
        let server = after_handshake(server, "2025-03-26", &json!({}));
        let bash = |id: &str, command: &str| {
            let params = json!({"name": "Bash", "arguments": {"command": command}});
            json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params})
        };
        let cancel = |id: &str| json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}});
        let unknown = json!({"jsonrpc": "2.0", "id": "c", "method": "no/such"});
        server.send_line(json!([cancel("nothing")]).to_string());
        server.send_line(json!([bash("a", ">ran"), bash("a", ">twice"), unknown, 1]).to_string());
        assert_eq!(
            next_batch(&server),
            [r#""a" -32600"#, r#""a" null"#, r#""c" -32601"#, "null -32600"]
        );
        assert_eq!(world.sh("ls"), "ran\n");

        server.send_line(json!([bash("d", "true"), bash("e", "sleep 100")]).to_string());
        server.send_line(cancel("e").to_string());
        assert_eq!(next_batch(&server), [r#""d" null"#]);
        server.send_line("[]");
        assert_eq!(server.receive(|_| true)["error"]["code"], -32600);
    }
);
