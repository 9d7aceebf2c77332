//! Which of Claude Code's tools run where. One that is in no list is withheld from the model.

use std::path::{Component, Path, PathBuf};

use toolcell_executor::{locations, path_field_of};

use super::messages::ToolCall;

/// The cell answers these.
pub(super) const IN_CELL: [&str; 8] =
    ["Bash", "Read", "Write", "Edit", "MultiEdit", "NotebookEdit", "Glob", "Grep"];
/// These run no program of the model's choice, and touch none of the host's files but Claude Code's own.
pub(super) const ON_HOST: [&str; 37] = [
    "Agent", "Task", "SendMessage", "ListAgents", "SubagentHandback", "Skill", "ToolSearch",
    "AskUserQuestion", "EnterPlanMode", "ExitPlanMode", "TodoWrite", "TaskCreate", "TaskGet",
    "TaskList", "TaskUpdate", "TaskOutput", "TaskStop", "CronCreate", "CronDelete", "CronList",
    "ScheduleWakeup", "GetGoal", "SetGoal", "PauseGoal", "ReportFindings", "StructuredOutput",
    "SendUserMessage", "PushNotification", "EndConversation", "ListSkills", "SearchSkills",
    "WebFetch", "WebSearch", "WaitForMcpServers", "ListMcpResourcesTool", "ReadMcpResourceTool",
    "ReadMcpResourceDirTool",
];

/// Whether a call is about a plan, a memory or a saved output, which Claude Code keeps outside the cell.
/// Its own rules decide on those. No command can put a link there.
pub(super) fn is_about_own_file(call: &ToolCall, workdir: &Path) -> bool {
    let named = path_field_of(&call.tool).and_then(|field| call.input[field].as_str());
    let Some(path) = named.map(Path::new).filter(|it| it.is_absolute() && !it.starts_with(workdir))
    else {
        return false;
    };
    if path.components().any(|part| part == Component::ParentDir) {
        return false;
    }
    let user_dir = locations(workdir).user_dir;
    // Memory belongs to the repository, and transcripts to the folder that the session began in.
    let repository = workdir.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(workdir);
    let projects = [workdir, repository, &main_checkout_of(repository)].map(folder_name);
    let projects = projects.map(|name| user_dir.join("projects").join(name));
    let is_note = path.extension().is_some_and(|it| it == "md")
        && (path.starts_with(user_dir.join("plans"))
            || projects.iter().any(|dir| path.starts_with(dir.join("memory"))));
    let temporary =
        std::env::var_os("CLAUDE_CODE_TMPDIR").map_or_else(std::env::temp_dir, PathBuf::from);
    let temporary = temporary.join(format!("claude-{}", rustix::process::getuid().as_raw()));
    let is_in = |name: &str| path.iter().any(|part| part == name);
    let is_output = (path.starts_with(&projects[0]) && is_in("tool-results"))
        || (path.starts_with(temporary.join(folder_name(workdir))) && is_in("tasks"))
        || path.starts_with(temporary.join("bundled-skills"));
    match call.tool.as_str() {
        "Read" => is_note || (is_output && !path.is_symlink()),
        "Write" | "Edit" => is_note,
        _ => false,
    }
}

/// A linked worktree shares its memory with the checkout that it was made from.
fn main_checkout_of(repository: &Path) -> PathBuf {
    let pointer = Some(repository.join(".git")).filter(|it| it.is_file());
    let text = pointer.and_then(|it| std::fs::read_to_string(it).ok()).unwrap_or_default();
    let main = text.strip_prefix("gitdir: ").and_then(|rest| rest.split_once("/.git/worktrees/"));
    main.map_or(repository, |(main, _)| main.as_ref()).into()
}

/// Claude Code's name for a project's folder.
fn folder_name(dir: &Path) -> String {
    let units = Vec::from_iter(dir.to_string_lossy().encode_utf16());
    let plain = |unit| u8::try_from(unit).ok().filter(u8::is_ascii_alphanumeric);
    units.into_iter().map(|unit| plain(unit).map_or('-', char::from)).collect()
}
