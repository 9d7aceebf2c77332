//! The simplest client: one request at a time.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_toolcell");

pub struct Server {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Server {
    pub fn start() -> Self {
        let mut child = crate::plain_command(BINARY)
            .arg("serve")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        Self { answers: BufReader::with_capacity(64 << 10, child.stdout.take().unwrap()), child }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let request =
            format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
        self.child.stdin.as_ref().unwrap().write_all(request.as_bytes()).unwrap();
        let mut line = String::new();
        self.answers.read_line(&mut line).unwrap();
        let mut response: Value = serde_json::from_str(&line).unwrap();
        assert!(response.get("error").is_none(), "{line}");
        response["result"].take()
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
