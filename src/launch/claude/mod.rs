//! `toolcell claude`: a plugin hands Claude Code's built-in Bash and file tools to a cell.
//!
//! Claude Code skips a plugin that fails, and would then run its tools on the host. So there are three
//! layers: the plugin (`route.js`), a hook that stops each call that the plugin has not announced, and a
//! shell that leads into the cell too.

mod calls;
mod desk;
mod hooks;
pub(super) mod messages;
mod plugin;
mod routes;
mod rule_flags;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use tokio::process::Command;
use toolcell_executor::{CellOptions, Error, Given, Mode, Rulebook, locations};

use self::desk::Desk;
use self::plugin::Plugin;
use super::arguments::{AgentArguments, ELSEWHERE, WORKTREE, own_flags};
use super::bridge::MARKS;
use super::socket::{Listener, failure_note};
use super::{Session, cannot_start, lasting_dir_in, listen, print_command, scratch_in};
use crate::cli::LaunchArguments;
use crate::output::warn;
use crate::sessions::Sessions;
use crate::stdio::StopSignals;

const PROGRAM: &str = "claude";
const NO_PLUGINS: &str = "Claude Code would load no plugin, so its tools would run on the host";
const TWO_MODES: &str =
    "the cell takes Claude Code's mode, so give either this or toolcell's --mode";
const REFUSED_FLAGS: [(&str, &str); 9] = [
    ("--bare", NO_PLUGINS),
    ("--safe-mode", NO_PLUGINS),
    ("--bg", ELSEWHERE),
    ("--background", ELSEWHERE),
    ("--cloud", ELSEWHERE),
    ("--remote", ELSEWHERE),
    ("--tmux", ELSEWHERE),
    ("--worktree", WORKTREE),
    ("-w", WORKTREE),
];
/// The folders of the user's that hooks and skills run scripts from.
const SHOWN_USER_DIRS: [&str; 4] = ["hooks", "skills", "plugins/cache", "plugins/marketplaces"];
/// From 30,000 on, notes included, Claude Code would show the model only the start of a result.
const BASH_OUTPUT_BYTES: &str = "24000";
/// With these and no input, Claude Code loads its plugins and ends, and calls no model.
const TRIAL: [&str; 10] = [
    "-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose",
    "--setting-sources", "", "--strict-mcp-config", "--no-session-persistence",
];
const TRIAL_PATIENCE: Duration = Duration::from_secs(60);
const TRIAL_MARGIN: Duration = Duration::from_secs(2);

pub async fn run(launch: LaunchArguments) -> Result<u8, Error> {
    let own_flags = own_flags(launch.arguments.len());
    let (mut arguments, mut options) =
        (AgentArguments(launch.arguments), launch.cell.into_options()?);
    arguments.refuse(&REFUSED_FLAGS)?;
    let sessions = Sessions::of(&options.workdir)?;
    let users_settings = plugin::read_settings(arguments.take(&["--settings"]).pop())?;
    options
        .more_settings
        .extend(users_settings.clone().map(|it| Given::Inline("claude --settings".into(), it)));
    let rule_flags = rule_flags::of(&arguments, &options.workdir);
    options
        .more_settings
        .extend(rule_flags.clone().map(|it| Given::Inline("claude's flags".into(), it)));
    adapt(&mut options);
    if let Some(dir) = launch.serve_parent {
        return serve_parent(&dir, options).await.map(|()| 0);
    }
    if let Some(mode) = options.mode {
        arguments.refuse(&[
            ("--permission-mode", TWO_MODES),
            ("--dangerously-skip-permissions", TWO_MODES),
        ])?;
        let name = if options.mode_is_auto { Mode::AUTO.into() } else { mode.to_string() };
        arguments.0.insert(0, format!("--permission-mode={name}").into());
    }
    let mut plugin =
        Plugin { users_settings, hooks_on_host: options.hooks_on_host, own_flags: None };

    if launch.print {
        Rulebook::load(&options)?;
        plugin.own_flags = Some(
            own_flags.into_iter().chain(rule_flags.map(|it| format!("--settings={it}"))).collect(),
        );
        let ours = plugin.write(&lasting_dir_in(&sessions, PROGRAM)?)?;
        print_command(&options.workdir, PROGRAM, &[ours.into(), arguments.0].concat());
        return Ok(0);
    }
    let scratch = scratch_in(&sessions)?;
    let (ours, listener) = (plugin.write(scratch.path())?, Listener::bind(scratch.path(), None)?);
    let session = Session::open(options).await?;
    session.warnings.iter().for_each(|warning| warn(warning));
    let desk = Arc::new(Desk::new(&session));
    let served = Arc::clone(&desk);
    let _serving = listen(listener, move |stream| Arc::clone(&served).serve(stream));
    let agent = check_routing(&desk, &ours[0], scratch.path()).await.map(|()| {
        let mut agent = command();
        agent.args(ours).args(arguments.0);
        agent
    });
    session.attend(agent).await
}

fn adapt(options: &mut CellOptions) {
    options.serves_claude_code = true;
    let user_dir = locations(&options.workdir).user_dir;
    let shown = SHOWN_USER_DIRS.iter().map(|name| user_dir.join(name)).filter(|dir| dir.is_dir());
    let shown = Vec::from_iter(shown.map(|dir| dir.to_string_lossy().into_owned()));
    let mut settings = json!({ "sandbox": { "filesystem": { "allowRead": shown } } });
    settings["env"]["BASH_MAX_OUTPUT_LENGTH"] = BASH_OUTPUT_BYTES.into();
    options.more_settings.push(Given::Inline("toolcell claude".into(), settings));
}

fn command() -> Command {
    let mut command = Command::new(PROGRAM);
    // The bridge goes by them, and an outer Claude Code may have set them.
    for name in MARKS {
        command.env_remove(name);
    }
    command
}

/// Fails unless this Claude Code runs the plugin.
async fn check_routing(desk: &Desk, plugin_flag: &OsString, dir: &Path) -> Result<(), Error> {
    let (mut pause, mut said) = (Duration::ZERO, String::new());
    // At the end of its input it waits only a moment for a plugin. On a busy machine that may not be
    // enough, so a second trial keeps the input open for longer than the first took.
    for _ in 0..2 {
        let started = Instant::now();
        said = run_trial(plugin_flag, dir, pause).await?;
        if desk.is_greeted.load(Ordering::Relaxed) {
            return Ok(());
        }
        pause = started.elapsed() * 2 + TRIAL_MARGIN;
    }
    Err(io::Error::other(format!(
        "this Claude Code did not load toolcell's plugin, so its tools would run on the host, and it was not started. \
         Version 2.1.358 is known to work; managed settings can forbid plugins. {said}"
    ))
    .into())
}

/// Ends the trial's input after `pause`, and returns what it has complained of.
async fn run_trial(plugin_flag: &OsString, dir: &Path, pause: Duration) -> Result<String, Error> {
    let mut trial = command();
    trial.arg(plugin_flag).args(TRIAL).current_dir(dir).kill_on_drop(true);
    trial.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let run = async {
        let mut trial = trial.spawn()?;
        let input = trial.stdin.take();
        let _ = tokio::time::timeout(pause, trial.wait()).await;
        drop(input);
        trial.wait_with_output().await
    };
    match tokio::time::timeout(TRIAL_PATIENCE, run).await {
        Ok(Ok(output)) => Ok(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        Ok(Err(error)) => Err(cannot_start(PROGRAM.as_ref(), &error)),
        Err(_) => Ok("It did not end in time.".into()),
    }
}

/// For an agent that was started as `--print` says, and whose plugin has started this process.
async fn serve_parent(dir: &Path, options: CellOptions) -> Result<(), Error> {
    let (agent, mut signals) = (std::os::unix::process::parent_id(), StopSignals::listen()?);
    rustix::process::set_parent_process_death_signal(Some(Signal::TERM))
        .map_err(io::Error::from)?;
    let note = failure_note(dir, agent);
    let _ = std::fs::remove_file(&note);
    let session = Session::open(options).await.inspect_err(|error| {
        // Without it, the bridges only time out.
        let _ = std::fs::write(&note, error.to_string());
    })?;
    let desk = Arc::new(Desk::new(&session));
    let _serving = listen(Listener::bind(dir, Some(agent))?, move |it| Arc::clone(&desk).serve(it));
    signals.next().await;
    session.cell.close().await;
    Ok(())
}
