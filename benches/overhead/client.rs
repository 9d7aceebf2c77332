//! The simplest client.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

/// `TOOLCELL_BENCH_BINARY` names another one, to compare two builds.
pub static BINARY: LazyLock<String> = LazyLock::new(|| {
    std::env::var("TOOLCELL_BENCH_BINARY").unwrap_or(env!("CARGO_BIN_EXE_toolcell").into())
});

pub struct Server {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Server {
    pub fn start() -> Self {
        Self::start_as(&["serve"])
    }

    pub fn start_as(arguments: &[&str]) -> Self {
        let mut child = crate::plain_command(&BINARY)
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { answers: BufReader::with_capacity(64 << 10, child.stdout.take().unwrap()), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn send(&self, id: usize, method: &str, params: Value) {
        let request = format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        );
        self.send_line(&request);
    }

    pub fn send_line(&self, line: &str) {
        self.child.stdin.as_ref().unwrap().write_all(line.as_bytes()).unwrap();
    }

    /// The next answer, past any notification.
    pub fn receive(&mut self) -> Value {
        let mut messages = self
            .answers
            .by_ref()
            .lines()
            .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        let response = messages.find(|message| message.get("id").is_some()).unwrap();
        assert!(response.get("error").is_none(), "{response}");
        response
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        self.send(1, method, params);
        self.receive()["result"].take()
    }

    /// Makes `calls` Bash calls, with one always in flight in each of `cells`.
    pub fn keep_busy(&mut self, cells: &[Value], command: &str, calls: usize) {
        let call = |server: &Self, lane: usize| {
            server.send(
                lane,
                "tool/call",
                json!({"cell_id": cells[lane], "name": "Bash", "input": {"command": command}}),
            );
        };
        for lane in 0..cells.len() {
            call(self, lane);
        }
        for left in (0..calls).rev() {
            let response = self.receive();
            assert_eq!(response["result"]["is_error"], false);
            if left >= cells.len() {
                call(self, response["id"].as_u64().unwrap() as usize);
            }
        }
    }

    /// Returns the cell's id.
    pub fn open(&mut self, workdir: &Path) -> Value {
        self.open_with(workdir, json!({}))
    }

    pub fn open_with(&mut self, workdir: &Path, mut params: Value) -> Value {
        params["workdir"] = json!(workdir);
        self.request("cell/open", params)["cell_id"].take()
    }

    /// Returns the `data` of a call that must succeed.
    pub fn call(&mut self, cell: &Value, name: &str, input: Value) -> Value {
        let mut result =
            self.request("tool/call", json!({"cell_id": cell, "name": name, "input": input}));
        assert_eq!(result["is_error"], false, "{result}");
        result["data"].take()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // `wait` closes standard input, which tells the server to finish.
        self.child.wait().unwrap();
    }
}
