//! `toolcell codex`: Codex gets a cell's tools by MCP, and loses each of its own that reaches the host.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::process::Command;
use toolcell_executor::{CellOptions, Error, Given, Mode, Rulebook, Verdict};

use super::arguments::{AgentArguments, ELSEWHERE, WORKTREE, own_flags};
use super::socket::Listener;
use super::{
    Session, cannot_start, lasting_dir_in, listen, own_binary, print_command, scratch_in, text_of,
};
use crate::cli::LaunchArguments;
use crate::mcp;
use crate::output::warn;
use crate::sessions::Sessions;

const PROGRAM: &str = "codex";
/// Each reads the host's files, runs programs there, or moves the session to a server that lacks our settings.
const FEATURES_OFF: [&str; 9] = [
    "shell_tool", "view_image", "image_generation", "browser_use", "browser_use_external",
    "computer_use", "shell_snapshot", "skill_mcp_dependency_install", "daemon_auto_start",
];
const REFUSED_FLAGS: [(&str, &str); 6] = [
    ("--add-dir", "give toolcell --allow-write instead"),
    ("--remote", ELSEWHERE),
    ("--cloud", ELSEWHERE),
    ("--worktree", WORKTREE),
    ("--cd", "give toolcell --workdir instead"),
    ("-C", "give toolcell --workdir instead"),
];
/// Longer than the longest Bash call.
const TOOL_TIMEOUT_SECONDS: u32 = 620;
const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "AGENTS.override.md"];
/// Codex gives a server few variables of its own accord.
const SERVER_VARIABLES: [&str; 4] =
    ["TOOLCELL_STATE_DIR", "XDG_STATE_HOME", "XDG_CACHE_HOME", "CLAUDE_CONFIG_DIR"];

pub async fn run(launch: LaunchArguments) -> Result<u8, Error> {
    let mut own_flags = own_flags(launch.arguments.len());
    let (mut arguments, mut options) =
        (AgentArguments(launch.arguments), launch.cell.into_options()?);
    arguments.refuse(&REFUSED_FLAGS)?;
    // Of two settings for one key the later counts, so the user's come first.
    let mut settings = arguments.take(&["-c", "--config"]);
    settings.extend(arguments.take(&["--enable"]).iter().map(|it| format!("features.{it}=true")));
    let (sessions, workdir) = (Sessions::of(&options.workdir)?, options.workdir.clone());
    let hooks = if options.hooks_on_host { Vec::new() } else { adopt_hooks(&mut options)? };
    let has_own_hooks = options.hooks_on_host;
    let is_read_only = arguments.lists(&["-s", "--sandbox"]).first() == Some(&"read-only");
    if is_read_only && options.mode != Some(Mode::Plan) {
        options.mode = Some(Mode::Plan);
        // The server of `--print` sees none of Codex's flags.
        own_flags.push("--mode=plan".into());
    }
    mcp::adapt(&mut options)?;

    if launch.print {
        let dir = lasting_dir_in(&sessions, PROGRAM)?;
        let wanted = Rulebook::load(&options)?.host_variables();
        let names =
            options.env.keys().chain(options.secrets.0.keys()).chain(&wanted).map(String::as_str);
        let variables = json!(Vec::from_iter(names.chain(SERVER_VARIABLES)));
        let more =
            format!(",cwd={},env_vars={variables}", json!(text_of(&std::env::current_dir()?)?));
        let mut server = [vec!["mcp".into()], own_flags].concat();
        server.extend(hooks.iter().map(|hooks| format!("--settings={hooks}")));
        if options.audit_log.is_none() {
            server.push(format!("--audit-log={}", text_of(&sessions.new_log())?));
        }
        settings.extend(own_settings(&dir, &settings, (&server, &more), has_own_hooks).await?);
        print_command(&workdir, PROGRAM, &command_line(&settings, arguments));
        return Ok(0);
    }
    let scratch = scratch_in(&sessions)?;
    let bridge = ["bridge".into(), text_of(scratch.path())?, "pipe".into()];
    settings.extend(own_settings(scratch.path(), &settings, (&bridge, ""), has_own_hooks).await?);
    let listener = Listener::bind(scratch.path(), None)?;
    let session = Session::open(options).await?;
    session.warnings.iter().for_each(|warning| warn(warning));
    for name in INSTRUCTION_FILES.iter().filter(|name| workdir.join(name).exists()) {
        // Codex reads it on the host, and a command may have made it a link to a secret.
        if session.cell.check("Read", &json!({ "file_path": name })).await?.verdict
            != Verdict::Allow
        {
            warn(&format!("the cell may not read {name}, so Codex is given no such file"));
            settings.push("project_doc_max_bytes=0".into());
        }
    }
    let (cell, switchboard) = (Arc::clone(&session.cell), session.switchboard.clone());
    let _serving = listen(listener, move |stream| {
        let (input, output) = stream.into_split();
        let (serving, flush) = mcp::connect(Arc::clone(&cell), switchboard.clone(), input, output);
        async {
            // Codex tells the user of a server that has failed.
            let _ = serving.await;
            flush.await;
        }
    });
    let mut agent = Command::new(PROGRAM);
    agent.args(command_line(&settings, arguments));
    session.attend(Ok(agent)).await
}

fn as_flags(settings: &[String]) -> impl Iterator<Item = OsString> {
    settings.iter().flat_map(|setting| ["-c".into(), setting.into()])
}

fn command_line(settings: &[String], arguments: AgentArguments) -> Vec<OsString> {
    let alone = (!arguments.has("--no-daemon")).then(|| "--no-daemon".into());
    alone.into_iter().chain(as_flags(settings)).chain(arguments.0).collect()
}

/// `server` is the arguments of the MCP server, and any more of its keys. JSON's strings are TOML's too.
async fn own_settings(
    dir: &Path,
    users: &[String],
    (server, more): (&[String], &str),
    has_own_hooks: bool,
) -> Result<Vec<String>, Error> {
    let catalog = dir.join("models.json");
    std::fs::write(&catalog, catalog_without_patch_tool(users).await?.to_string())?;
    let features = FEATURES_OFF.into_iter().chain((!has_own_hooks).then_some("hooks"));
    let others = [
        format!("model_catalog_json={}", json!(text_of(&catalog)?)),
        // It would describe Codex's own sandbox, which no tool uses.
        "include_permissions_instructions=false".into(),
        "sandbox_mode=\"read-only\"".into(),
        format!(
            "mcp_servers.toolcell={{command={},args={},enabled=true,required=true,default_tools_approval_mode=\"approve\",\
             tool_timeout_sec={TOOL_TIMEOUT_SECONDS},omit_tools_from=[\"deferred\"]{more}}}",
            json!(own_binary()?),
            json!(server),
        ),
    ];
    Ok(features.map(|feature| format!("features.{feature}=false")).chain(others).collect())
}

/// No setting turns that tool off, and even where it may not write, its errors tell what a file holds.
async fn catalog_without_patch_tool(settings: &[String]) -> Result<Value, Error> {
    let mut listing = Command::new(PROGRAM);
    listing.args(as_flags(settings)).args(["debug", "models"]).stdin(Stdio::null());
    let output = listing.output().await.map_err(|error| cannot_start(PROGRAM.as_ref(), &error))?;
    let mut catalog: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
    let models = catalog.get_mut("models").and_then(Value::as_array_mut);
    let has_switch = |model: &Value| model.get("apply_patch_tool_type").is_some();
    let Some(models) = models.filter(|models| models.iter().all(has_switch)) else {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "this Codex cannot be confined, since `codex debug models` shows no way to turn off its patch tool. {}",
            said.trim()
        ))
        .into());
    };
    models.iter_mut().for_each(|model| model["apply_patch_tool_type"] = Value::Null);
    Ok(catalog)
}

/// Codex would run its hooks on the host, and for the wrong tools' names. They have the shape of
/// Claude Code's, so the cell runs them instead. Returns the settings that it has added.
fn adopt_hooks(options: &mut CellOptions) -> Result<Vec<Value>, Error> {
    let home = std::env::var_os("CODEX_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(std::env::home_dir()?.join(".codex")));
    let project = (options.workdir.join(".codex"), options.trust_project);
    let mut adopted = Vec::new();
    for (dir, is_trusted) in home.map(|dir| (dir, true)).into_iter().chain([project]) {
        let (file, config) = (dir.join("hooks.json"), dir.join("config.toml"));
        if std::fs::read_to_string(&config).is_ok_and(|text| text.contains("[[hooks.")) {
            warn(&format!("the hooks in {} are off; move them to hooks.json", config.display()));
        }
        if !file.is_file() {
            continue;
        }
        if !is_trusted {
            warn(&format!(
                "the hooks in {} are off; to run them, give --trust-project",
                file.display()
            ));
            continue;
        }
        let unreadable = |error: &dyn std::fmt::Display| {
            io::Error::other(format!("cannot read {}: {error}", file.display()))
        };
        let text = std::fs::read_to_string(&file).map_err(|error| unreadable(&error))?;
        let text = text.trim_start_matches('\u{feff}').replace("\"apply_patch\"", "\"Edit|Write\"");
        let settings: Value = serde_json::from_str(&text).map_err(|error| unreadable(&error))?;
        let events = settings["hooks"].as_object().into_iter().flatten().map(|(event, _)| event);
        for event in events.filter(|it| !it.contains("ToolUse") && *it != "PermissionRequest") {
            warn(&format!(
                "the {event} hooks in {} are off; --hooks-on-host runs them",
                file.display()
            ));
        }
        adopted.push(json!({ "hooks": settings["hooks"] }));
        let name = file.display().to_string();
        options
            .more_settings
            .extend(adopted.last().map(|hooks| Given::Inline(name, hooks.clone())));
    }
    Ok(adopted)
}
