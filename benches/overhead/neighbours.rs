//! What one client's large request costs another client of the same server.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Pid, Signal};
use serde_json::{Value, json};

use crate::client::BINARY;
use crate::measure::{memory_kb, report, timed};

const USUAL_CALLS: usize = 300;

struct Client(BufReader<UnixStream>);

fn line(method: &str, params: Value) -> String {
    format!("{}\n", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}))
}

fn opening(dir: &Path, deny: &[String]) -> String {
    let settings = json!({"permissions": {"deny": deny}});
    line("cell/open", json!({"workdir": dir, "mode": "acceptEdits", "settings": settings}))
}

fn call(name: &str, input: Value) -> String {
    line("tool/call", json!({"cell_id": "cell-1", "name": name, "input": input}))
}

impl Client {
    fn with_cell(socket: &Path, dir: &Path) -> Self {
        let stream = std::iter::repeat_with(|| {
            std::thread::sleep(Duration::from_millis(10));
            UnixStream::connect(socket)
        });
        let stream = stream.take(1000).find_map(Result::ok).expect("the server does not listen");
        let mut client = Self(BufReader::new(stream));
        client.exchange(&opening(dir, &["Bash(curl *)".into(), "Read(.env)".into()]));
        client
    }

    fn exchange(&mut self, request: &str) {
        self.0.get_mut().write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        self.0.read_line(&mut answer).unwrap();
        assert!(
            answer.contains(r#""result""#) && !answer.contains(r#""is_error":true"#),
            "{answer}"
        );
    }
}

pub fn run(dir: &Path) {
    let work = dir.join("work");
    std::fs::create_dir(&work).unwrap();
    let bash = |command: String| call("Bash", json!({"command": command}));
    let text = |bytes: usize| "some words on a line, as in any file...\n".repeat(bytes / 40);
    let rules: Vec<String> =
        (0..5000).flat_map(|n| [format!("Bash(tool{n} *)"), format!("Edit(**/{n}.key)")]).collect();
    for (name, request) in [
        // Bash itself would overflow its stack on a list this long, so it leaves first.
        ("1 MB of `: a;`", bash(format!("exit\n{}", ": a;".repeat(250_000)))),
        ("a 4 MB heredoc", bash(format!("cat >/dev/null <<'END'\n{}END", text(4_000_000)))),
        ("a 50 MB Write", call("Write", json!({"file_path": "big", "content": text(50_000_000)}))),
        ("10,000 rules", opening(&work, &rules)),
    ] {
        beside(dir, &work, name, &request);
    }
}

fn beside(dir: &Path, work: &Path, name: &str, request: &str) {
    let socket = dir.join("socket");
    let mut command = crate::plain_command(&BINARY);
    command.arg("serve").arg("--socket").arg(&socket).arg("--audit-log").arg(dir.join("log"));
    let mut server = command.spawn().unwrap();
    let [mut small, mut large] = [(); 2].map(|()| Client::with_cell(&socket, work));
    let small_call = call("Bash", json!({"command": "true"}));
    let mut time_a_call = || timed(|| small.exchange(&small_call));

    let mut usual: Vec<Duration> = (0..USUAL_CALLS).map(|_| time_a_call()).collect();
    usual.sort();
    let before_kb = memory_kb(server.id(), "status", "VmHWM");
    let worst = std::thread::scope(|scope| {
        let sending = scope.spawn(|| large.exchange(request));
        std::iter::from_fn(|| (!sending.is_finished()).then(&mut time_a_call)).max()
    });
    let times = [worst.unwrap_or_default(), usual[USUAL_CALLS / 2]];
    report(&format!("Worst call beside {name} / usual"), times, Some(50.0));
    let peak_kb = memory_kb(server.id(), "status", "VmHWM");
    println!(
        "{:<44}{:>7.3}x    ({before_kb} kB before, {peak_kb} kB at the peak)",
        "  The server's growth / the request",
        ((peak_kb - before_kb) << 10) as f64 / request.len() as f64
    );
    rustix::process::kill_process(Pid::from_child(&server), Signal::TERM).unwrap();
    server.wait().unwrap();
}
