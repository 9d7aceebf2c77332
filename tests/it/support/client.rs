use std::io::{BufRead, BufReader, Write};
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};

use super::{Value, assert_has, json, patience};

/// A running `toolcell serve`. Its output is read only while a test waits for a message.
#[derive(Clone)]
pub struct Server(Arc<Process>);

struct Process {
    child: Mutex<Child>,
    stdin: Mutex<Option<ChildStdin>>,
    inbox: Mutex<(Receiver<Value>, Vec<Value>)>,
    next_id: AtomicU64,
    workdir: PathBuf,
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut().unwrap_or_else(|poisoned| poisoned.into_inner());
        let _ = child.kill();
        let _ = child.wait();
    }
}

impl Server {
    pub fn start(mut command: Command, workdir: &Path) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (sender, messages) = sync_channel(0);
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        std::thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(serde_json::from_str(&line).unwrap()))
        });
        Self(Arc::new(Process {
            stdin: Mutex::new(child.stdin.take()),
            child: Mutex::new(child),
            inbox: Mutex::new((messages, Vec::new())),
            next_id: AtomicU64::new(1),
            workdir: workdir.into(),
        }))
    }

    pub fn pid(&self) -> u32 {
        self.0.child.lock().unwrap().id()
    }

    pub fn disconnect(&self) {
        self.0.stdin.lock().unwrap().take();
    }

    pub fn has_exited(&self) -> bool {
        self.0.child.lock().unwrap().try_wait().unwrap().is_some()
    }

    pub fn send_line(&self, line: impl AsRef<[u8]>) {
        self.0
            .stdin
            .lock()
            .unwrap()
            .as_ref()
            .unwrap()
            .write_all(&[line.as_ref(), b"\n"].concat())
            .unwrap();
    }

    pub fn send(&self, method: &str, params: Value) -> u64 {
        let id = self.0.next_id.fetch_add(1, Ordering::Relaxed);
        self.send_line(
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string(),
        );
        id
    }

    pub fn cancel(&self, id: u64) {
        self.send_line(
            json!({"jsonrpc": "2.0", "method": "$/cancelRequest", "params": {"id": id}})
                .to_string(),
        );
    }

    /// The first message that is wanted. Others are kept for later.
    #[track_caller]
    pub fn receive(&self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let (messages, kept) = &mut *self.0.inbox.lock().unwrap();
        if let Some(position) = kept.iter().position(&is_wanted) {
            return kept.remove(position);
        }
        loop {
            let message = messages.recv_timeout(patience()).expect("the server did not answer");
            if is_wanted(&message) {
                return message;
            }
            kept.push(message);
        }
    }

    /// The params of the notifications that were passed over so far.
    pub fn passed_over(&self, method: &str) -> Vec<Value> {
        let (_, kept) = &mut *self.0.inbox.lock().unwrap();
        kept.extract_if(.., |message| message["method"] == method)
            .map(|message| message["params"].clone())
            .collect()
    }

    #[track_caller]
    pub fn response(&self, id: u64) -> Value {
        self.receive(|message| message["id"] == id && message.get("method").is_none())
    }

    #[track_caller]
    pub fn result(&self, id: u64) -> Value {
        let mut response = self.response(id);
        assert!(response.get("error").is_none(), "{response}");
        response["result"].take()
    }

    #[track_caller]
    pub fn request(&self, method: &str, params: Value) -> Value {
        self.result(self.send(method, params))
    }

    #[track_caller]
    pub fn error(&self, method: &str, params: Value) -> Value {
        let mut response = self.response(self.send(method, params));
        assert!(response.get("error").is_some(), "{response}");
        response["error"].take()
    }

    /// `options` over the test's working directory and `bypassPermissions`.
    pub fn open_params(&self, options: Value) -> Value {
        merged(json!({"workdir": self.0.workdir, "mode": "bypassPermissions"}), options)
    }

    #[track_caller]
    pub fn open(&self, options: Value) -> Cell {
        Cell { opened: self.request("cell/open", self.open_params(options)), server: self.clone() }
    }
}

fn merged(mut base: Value, extra: Value) -> Value {
    let Value::Object(extra) = extra else { panic!("not an object") };
    base.as_object_mut().unwrap().extend(extra);
    base
}

pub struct Cell {
    pub server: Server,
    /// The result of `cell/open`.
    pub opened: Value,
}

impl Cell {
    pub fn params(&self, params: Value) -> Value {
        merged(json!({"cell_id": self.opened["cell_id"]}), params)
    }

    #[track_caller]
    pub fn request(&self, method: &str, params: Value) -> Value {
        self.server.request(method, self.params(params))
    }

    pub fn start_call(&self, name: &str, input: Value) -> u64 {
        self.server.send("tool/call", self.params(json!({"name": name, "input": input})))
    }

    #[track_caller]
    pub fn finish_call(&self, id: u64) -> Reply {
        Reply(self.server.result(id))
    }

    #[track_caller]
    pub fn call(&self, name: &str, input: Value) -> Reply {
        self.finish_call(self.start_call(name, input))
    }

    #[track_caller]
    pub fn bash(&self, command: &str) -> Reply {
        self.call("Bash", json!({"command": command}))
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn sh(&self, command: &str) -> String {
        self.bash(command).ok().stdout().into()
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> Reply {
        self.call("Read", json!({"file_path": path.as_ref()}))
    }

    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>, content: &str) -> Reply {
        self.call("Write", json!({"file_path": path.as_ref(), "content": content}))
    }

    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) -> Reply {
        self.call("Edit", json!({"file_path": path, "old_string": old, "new_string": new}))
    }

    /// The next `permission/request`.
    pub fn question(&self) -> Value {
        self.server.receive(|message| message["method"] == "permission/request")
    }

    pub fn answer(&self, question: &Value, answer: Value) {
        self.server.send_line(
            json!({"jsonrpc": "2.0", "id": question["id"], "result": answer}).to_string(),
        );
    }

    /// Makes a call that must ask once.
    pub fn call_answering(&self, name: &str, input: Value, answer: Value) -> Reply {
        let id = self.start_call(name, input);
        self.answer(&self.question(), answer);
        self.finish_call(id)
    }

    /// Starts a background job, and returns its id.
    #[track_caller]
    pub fn job(&self, command: &str) -> Value {
        self.call("Bash", json!({"command": command, "run_in_background": true})).ok()["data"]["job_id"].clone()
    }

    #[track_caller]
    pub fn set_mode(&self, mode: &str) -> Value {
        self.request("cell/set_mode", json!({"mode": mode}))
    }

    /// Shows that commands run in a PID namespace of their own, so that `kill -1` is safe.
    #[track_caller]
    pub fn prove_inside(&self) {
        let ours = std::fs::read_link("/proc/self/ns/pid").unwrap();
        let theirs = self.sh("readlink /proc/self/ns/pid");
        assert!(theirs.starts_with("pid:[") && theirs.trim() != ours.to_str().unwrap());
        assert_has(self.sh("cat /proc/1/cmdline"), "toolcell-cell");
    }
}

/// The result of a tool call.
pub struct Reply(Value);

impl Deref for Reply {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl Reply {
    pub fn text(&self) -> &str {
        self["content"][0]["text"].as_str().unwrap()
    }

    pub fn stdout(&self) -> &str {
        self["data"]["stdout"].as_str().unwrap()
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self["is_error"], false, "{}", self.0);
        self
    }

    /// The call must have failed, with `reason` in its text.
    #[track_caller]
    pub fn fails(self, reason: &str) -> Self {
        assert_eq!(self["is_error"], true, "{}", self.0);
        assert_has(self.text(), reason);
        self
    }
}
