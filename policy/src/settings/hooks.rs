//! The `hooks` setting. Running them is the executor's job.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Locations;
use super::json::{Json, Node};
use super::keys;
use super::reader::Reader;
use crate::problem::ProblemKind::{BrokenGrant, BrokenRestriction, Misleading, NotEnforced};
use crate::rule::{self, Anchors, Label, Rules};
use crate::shell::{Script, is_interpreter, unwrap_all};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// The moments of a call at which hooks run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookEvent {
    /// Before the decision.
    PreToolUse,
    /// Before the user is asked.
    PermissionRequest,
    /// After a call that succeeded.
    PostToolUse,
    /// After a call that failed.
    PostToolUseFailure,
}

impl HookEvent {
    const ALL: [Self; 4] =
        [Self::PreToolUse, Self::PermissionRequest, Self::PostToolUse, Self::PostToolUseFailure];

    /// Its name in settings and in a hook's input.
    pub fn name(self) -> &'static str {
        match self {
            Self::PreToolUse => "PreToolUse",
            Self::PermissionRequest => "PermissionRequest",
            Self::PostToolUse => "PostToolUse",
            Self::PostToolUseFailure => "PostToolUseFailure",
        }
    }
}

/// What a hook runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HookProgram {
    /// A script for a shell.
    Shell(String),
    /// A program and its arguments, with no shell.
    Exec(Vec<String>),
    /// A handler of this type, which toolcell cannot run.
    Unsupported(String),
}

#[derive(Clone, Debug)]
enum ToolMatcher {
    Any,
    Names(Vec<String>),
    Regex(regress::Regex),
}

/// One handler of one event.
#[derive(Clone, Debug)]
pub struct Hook {
    /// When it runs.
    pub event: HookEvent,
    /// What it runs.
    pub program: HookProgram,
    /// How long it may take.
    pub timeout: Duration,
    /// Whether the call goes on without waiting for it.
    pub is_async: bool,
    /// Whether the model is told if it then exits with 2.
    pub wakes_model: bool,
    /// Whether any status but 0 blocks, and not only 2.
    pub blocks_on_failure: bool,
    /// The file that defines it.
    pub source: String,
    matcher: ToolMatcher,
    /// Its `if` rule.
    pub(crate) condition: Option<Rules>,
}

impl Hook {
    pub(crate) fn matches_tool(&self, tool: &str) -> bool {
        match &self.matcher {
            ToolMatcher::Any => true,
            ToolMatcher::Names(names) => names.iter().any(|name| name == tool),
            ToolMatcher::Regex(regex) => regex.find(tool).is_some(),
        }
    }

    /// Whether running one makes running the other needless.
    pub(crate) fn acts_like(&self, other: &Self) -> bool {
        let manner =
            |hook: &Self| (hook.event, hook.is_async, hook.wakes_model, hook.blocks_on_failure);
        self.program == other.program && manner(self) == manner(other)
    }

    /// The existing files that it runs, as far as its text tells.
    pub(crate) fn scripts(&self, locations: &Locations) -> Vec<PathBuf> {
        let commands: Vec<Vec<String>> = match &self.program {
            HookProgram::Shell(text) => {
                let mut commands = Vec::new();
                Script::walk(text, |part| {
                    commands.extend(part.commands.iter().map(|command| {
                        unwrap_all(&command.words).iter().map(|word| word.text.clone()).collect()
                    }));
                });
                commands
            }
            HookProgram::Exec(argv) => vec![argv.clone()],
            HookProgram::Unsupported(_) => Vec::new(),
        };
        let existing = |word: &String| {
            let starts = [
                ("$CLAUDE_PROJECT_DIR/", &locations.workdir),
                ("${CLAUDE_PROJECT_DIR}/", &locations.workdir),
                ("~/", &locations.home),
                ("$HOME/", &locations.home),
                ("${HOME}/", &locations.home),
            ];
            let expanded =
                starts.iter().find_map(|(start, dir)| Some(dir.join(word.strip_prefix(start)?)));
            Some(crate::files::normalize(&expanded.unwrap_or_else(|| locations.workdir.join(word))))
                .filter(|path| path.is_file())
        };
        let mut scripts = Vec::new();
        for (program, arguments) in commands.iter().filter_map(|words| words.split_first()) {
            let name =
                Path::new(program).file_name().and_then(|name| name.to_str()).unwrap_or_default();
            scripts.extend(existing(program).filter(|_| program.contains('/')));
            if is_interpreter(name) || program == "." {
                scripts.extend(arguments.iter().find_map(existing));
            }
        }
        scripts
    }
}

pub(super) fn read(reader: &mut Reader<'_>, root: &Node, anchors: &Anchors<'_>) -> Vec<Hook> {
    let Some(events) = reader.section(root, "hooks") else { return Vec::new() };
    reader.check_keys(events, &keys::HOOKS);
    let mut hooks = Vec::new();
    for event in HookEvent::ALL {
        // Only these two can stop a call, so only their loss would drop a restriction.
        let if_broken = if matches!(event, HookEvent::PreToolUse | HookEvent::PermissionRequest) {
            BrokenRestriction
        } else {
            BrokenGrant
        };
        for group in reader.list(events, event.name(), if_broken) {
            // In the flat form, the group is its own handler.
            let handlers = if group.get("hooks").is_some() {
                reader.check_keys(group, &keys::HOOK);
                reader.list(group, "hooks", if_broken)
            } else {
                std::slice::from_ref(group)
            };
            let matcher = group.get("matcher").and_then(Node::text).unwrap_or_default();
            let is_a_rule = |name: &str| {
                matches!(
                    rule::split(name),
                    Err(rule::RuleError::Case(_))
                        | Ok(("Bash" | "Read" | "Edit" | "Write", Some(_)))
                )
            };
            if matcher
                .split(['|', ','])
                .any(|name| !name.contains(['.', '^', '$']) && is_a_rule(name))
            {
                reader.note(
                    Misleading,
                    group,
                    format!("the matcher {matcher:?} must name tools exactly; put a rule in `if`"),
                );
            }
            for handler in handlers {
                reader.check_keys(handler, &keys::HOOK);
                match read_handler(event, group, handler, reader.file, anchors) {
                    Ok(hook) => {
                        if let HookProgram::Unsupported(kind) = &hook.program {
                            let effect = if event == HookEvent::PreToolUse {
                                "the calls that it matches are blocked"
                            } else {
                                "it is skipped"
                            };
                            reader.note(
                                NotEnforced,
                                handler,
                                format!("toolcell cannot run a {kind:?} hook, so {effect}"),
                            );
                        }
                        hooks.push(hook);
                    }
                    Err(cause) => reader.note(
                        if_broken,
                        handler,
                        format!("a {} hook is invalid: {cause}", event.name()),
                    ),
                }
            }
        }
    }
    hooks
}

fn read_handler(
    event: HookEvent,
    group: &Node,
    handler: &Node,
    source: &str,
    anchors: &Anchors<'_>,
) -> Result<Hook, String> {
    let text = |node: &'_ Node, key| {
        node.get(key)
            .map(|value| value.text().map(String::from).ok_or(format!("{key} must be a string")))
            .transpose()
    };
    let command = text(handler, "command")?
        .filter(|command| !command.contains('\0'))
        .ok_or("it needs a command");
    let program = match (text(handler, "type")?, handler.get("args").map(|args| &args.value)) {
        (Some(kind), _) if kind != "command" => HookProgram::Unsupported(kind),
        (_, None) => match text(handler, "shell")? {
            Some(shell) if shell != "bash" => HookProgram::Unsupported(shell),
            _ => HookProgram::Shell(command?),
        },
        (_, Some(Json::List(arguments))) => {
            let arguments = arguments
                .iter()
                .map(|argument| argument.text().map(String::from).ok_or("args must be strings"));
            HookProgram::Exec([command].into_iter().chain(arguments).collect::<Result<_, _>>()?)
        }
        _ => return Err("args must be a list".into()),
    };
    let timeout = match handler.get("timeout").map(|timeout| &timeout.value) {
        None => DEFAULT_TIMEOUT,
        Some(Json::Number(seconds)) if *seconds > 0.0 => {
            Duration::try_from_secs_f64(*seconds).unwrap_or(Duration::MAX)
        }
        Some(_) => return Err("timeout must be a number of seconds above 0".into()),
    };
    let condition = text(handler, "if")?.map(|text| {
        let mut rules = Rules::default();
        let label = Label::new(text, source, handler.line);
        let matchers = rule::parse(&label.text, true, anchors)
            .map_err(|error| format!("cannot parse its `if` rule: {error}"))?;
        for matcher in matchers {
            rules.add(matcher, &label);
        }
        Ok::<_, String>(rules)
    });
    let is_on = |key| matches!(handler.get(key), Some(Node { value: Json::Bool(true), .. }));
    let blocks_on_failure = match text(handler, "onFailure")?.as_deref() {
        None | Some("continue") => false,
        Some("block") => true,
        Some(_) => return Err("onFailure must be \"block\" or \"continue\"".into()),
    };
    Ok(Hook {
        event,
        program,
        timeout,
        is_async: is_on("async") || is_on("asyncRewake"),
        wakes_model: is_on("asyncRewake"),
        blocks_on_failure,
        source: source.into(),
        matcher: parse_matcher(&text(group, "matcher")?.unwrap_or_default())?,
        condition: condition.transpose()?,
    })
}

fn parse_matcher(matcher: &str) -> Result<ToolMatcher, String> {
    if matches!(matcher.trim(), "" | "*") {
        Ok(ToolMatcher::Any)
    } else if matcher.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" _-,|".contains(&byte)) {
        let names = matcher.split(['|', ',']).map(str::trim);
        let names = names.flat_map(|name| [name].into_iter().chain(rule::newer_name(name)));
        Ok(ToolMatcher::Names(names.map(String::from).collect()))
    } else if matcher.len() > 1000 {
        Err("its matcher is longer than 1,000 characters".into())
    } else {
        regress::Regex::new(matcher)
            .map(ToolMatcher::Regex)
            .map_err(|error| format!("its matcher is not a regular expression: {error}"))
    }
}
