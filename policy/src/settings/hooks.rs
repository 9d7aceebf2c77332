//! The `hooks` setting. Running them is the executor's job.

use std::time::Duration;

use super::json::{Json, Node};
use super::keys;
use super::reader::Reader;
use crate::hook::{Hook, HookEvent, HookProgram, ToolMatcher};
use crate::problem::ProblemKind::{BrokenGrant, BrokenRestriction, Misleading, NotEnforced};
use crate::rule::{self, Label, Rules};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
const HOST_PROGRAM_KEYS: [&str; 8] = [
    "hooks", "statusLine", "subagentStatusLine", "fileSuggestion", "apiKeyHelper",
    "awsAuthRefresh", "awsCredentialExport", "otelHeadersHelper",
];

pub(super) fn read(reader: &mut Reader<'_>, root: &Node) -> Vec<Hook> {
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
            let mut names = matcher.split(['|', ',']);
            if names.any(|name| !name.contains(['.', '^', '$']) && is_a_rule(name)) {
                let message =
                    format!("the matcher {matcher:?} must name tools exactly; put a rule in `if`");
                reader.note(Misleading, group, message);
            }
            for handler in handlers {
                reader.check_keys(handler, &keys::HOOK);
                let hook = match read_handler(reader, event, group, handler) {
                    Ok(hook) => hook,
                    Err(cause) => {
                        let message = format!("a {} hook is invalid: {cause}", event.name());
                        reader.note(if_broken, handler, message);
                        continue;
                    }
                };
                if let HookProgram::Unsupported(kind) = &hook.program {
                    let effect = match event {
                        HookEvent::PreToolUse => "the calls that it matches are blocked",
                        _ => "it is skipped",
                    };
                    let message = format!("toolcell cannot run a {kind:?} hook, so {effect}");
                    reader.note(NotEnforced, handler, message);
                }
                hooks.push(hook);
            }
        }
    }
    hooks
}

/// All that Claude Code starts on the host by these settings: the hooks of every event, and the helpers
/// such as the status line. Nothing is checked, since toolcell only guards their scripts.
pub(super) fn programs_of_host(root: &Node) -> Vec<HookProgram> {
    let mut found = Vec::new();
    for node in HOST_PROGRAM_KEYS.iter().filter_map(|key| root.get(key)) {
        found.extend(node.text().map(|script| HookProgram::Shell(script.into())));
        gather_programs(node, &mut found);
    }
    found
}

/// The programs that any object in `node` names as its `command`.
pub(super) fn gather_programs(node: &Node, found: &mut Vec<HookProgram>) {
    let command = node.get("command").and_then(Node::text);
    found.extend(command.map(|command| match node.get("args") {
        Some(args) => HookProgram::Exec(
            [command].into_iter().chain(args.all_texts()).map(Into::into).collect(),
        ),
        None => HookProgram::Shell(command.into()),
    }));
    node.fields().iter().for_each(|(_, inner)| gather_programs(inner, found));
    if let Json::List(items) = &node.value {
        items.iter().for_each(|item| gather_programs(item, found));
    }
}

fn read_handler(
    &Reader { file: source, anchors, .. }: &Reader<'_>,
    event: HookEvent,
    group: &Node,
    handler: &Node,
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
