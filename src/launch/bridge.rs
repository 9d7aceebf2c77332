//! `toolcell bridge`: what an agent starts to reach its cell. It decides nothing.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::claude::messages::{Ended, Request};
use super::socket;
use crate::cli::{BridgeArguments, BridgeRole};
use crate::output::complain;

/// With this status, a hook stops what it is about.
const BLOCKS: u8 = 2;
/// What Claude Code tells a hook. Its other variables hold tokens.
const HOOK_VARIABLES: [&str; 6] = [
    "CLAUDECODE", "CLAUDE_CODE_SESSION_ID", "CLAUDE_EFFORT", "CLAUDE_ENV_FILE",
    "CLAUDE_PLUGIN_DATA", "CLAUDE_PLUGIN_ROOT",
];
/// Claude Code sets the first for hooks and commands, and the second for hooks and MCP servers.
pub(super) const MARKS: [&str; 2] = ["CLAUDE_CODE_CHILD_SESSION", "CLAUDE_PROJECT_DIR"];

pub fn run(BridgeArguments { dir, role }: BridgeArguments) -> u8 {
    let is_gate = matches!(role, BridgeRole::Gate);
    let status = match role {
        BridgeRole::Pipe => pipe(&dir).map(|()| 0),
        BridgeRole::Gate => serde_json::from_reader(io::stdin().lock())
            .map_err(io::Error::from)
            .and_then(|event| relay(&dir, &Request::Gate(event))),
        BridgeRole::Hook { argv } => hook(&dir, argv),
        BridgeRole::Shell { hooks_on_host, script } => {
            match MARKS.map(|name| std::env::var_os(name).is_some()) {
                [true, true] if !hooks_on_host => {
                    hook(&dir, vec!["bash".into(), "-c".into(), script])
                }
                [_, true] => Err(Command::new("/bin/sh").args(["-c", &script]).exec()),
                [_, false] => relay(&dir, &Request::Shell { script }),
            }
        }
    };
    status.unwrap_or_else(|error| {
        complain(format_args!("the cell cannot be reached, so nothing was run: {error}"));
        if is_gate { BLOCKS } else { crate::CANNOT_START }
    })
}

fn pipe(dir: &Path) -> io::Result<()> {
    let mut stream = socket::connect(dir)?;
    let mut sending = stream.try_clone()?;
    std::thread::spawn(move || {
        // The other side then sees the end, and closes.
        let _ = copy(&mut io::stdin().lock(), &mut sending);
        sending.shutdown(Shutdown::Write)
    });
    copy(&mut stream, &mut io::stdout().lock())
}

/// Unlike `io::copy`, this holds back nothing, and locks no pipe while it waits.
fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count]).and_then(|()| to.flush())?;
    }
    Ok(())
}

fn hook(dir: &Path, argv: Vec<String>) -> io::Result<u8> {
    let values =
        HOOK_VARIABLES.iter().filter_map(|&name| Some((name.into(), std::env::var(name).ok()?)));
    let (env, stdin) = (BTreeMap::from_iter(values), io::read_to_string(io::stdin())?);
    relay(dir, &Request::Hook { argv, env, stdin })
}

/// Ends as the launcher says.
fn relay(dir: &Path, request: &Request) -> io::Result<u8> {
    let (mut stream, mut line) = (socket::connect(dir)?, String::new());
    stream.write_all(format!("{}\n", serde_json::to_string(request)?).as_bytes())?;
    BufReader::new(stream).read_line(&mut line)?;
    let Ended { stdout, stderr, status } = serde_json::from_str(&line)?;
    io::stdout().write_all(stdout.as_bytes())?;
    io::stderr().write_all(stderr.as_bytes())?;
    Ok(status)
}
