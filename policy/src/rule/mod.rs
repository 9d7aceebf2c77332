//! The grammar of permission rules.

mod domain;
mod path;
mod path_rules;
mod wildcard;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::domain::{DomainPattern, host_of};
pub(crate) use self::path::{Anchors, PathPattern, escape, exact_line, unicode_forms};
pub(crate) use self::path_rules::PathRules;
pub(crate) use self::wildcard::{CommandPattern, Wildcard};
use crate::equivalent::{equivalents, with_implied_inputs};
use crate::file_tools::{access_of, tools_that};
use crate::files::Access;

const MAX_RULE_BYTES: usize = 16 << 10;
/// Inputs that `Tool(name:value)` cannot match: they have a syntax of their own.
const MAIN_INPUTS: [&str; 5] = ["command", "file_path", "path", "notebook_path", "url"];
/// For tools whose rules hold free text, only these names make `name:value` a parameter.
const BASH_INPUTS: &[&str] =
    &["timeout", "description", "run_in_background", "dangerouslyDisableSandbox", "pty"];
const FILE_TOOL_INPUTS: &[&str] = &[
    "offset", "limit", "pages", "allow_large", "content", "old_string", "new_string",
    "replace_all", "pattern", "glob", "type", "output_mode", "head_limit", "multiline", "context",
    "-A", "-B", "-C", "-i", "-n", "-o", "cell_id", "cell_type", "edit_mode", "new_source",
];

/// Why a rule cannot be parsed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RuleError {
    #[error("it is empty")]
    Empty,
    #[error("it is longer than 16 KiB, or holds a NUL")]
    Size,
    #[error("write it as Tool or Tool(pattern)")]
    Shape,
    #[error("it does not end in `)`; write it as Tool or Tool(pattern)")]
    Unclosed,
    #[error("it looks like several rules; give each its own entry")]
    Several,
    #[error("its parentheses are empty; write the tool's name alone to mean every call")]
    EmptyPattern,
    #[error("no tool has that name, and names are case-sensitive; did you mean {0}?")]
    Case(&'static str),
    #[error("in an allow rule, a name may hold `*` only after mcp__server__")]
    AllowGlob,
    #[error("an MCP tool or a name with `*` takes only name:value, and only in a deny or ask rule")]
    OnlyParameters,
    #[error("name:value does not work for {0}; write the pattern alone")]
    MainInput(String),
    #[error("only a relative path in a deny or ask rule can be negated with `!`")]
    Negation,
    #[error("{0}")]
    Path(&'static str),
    #[error("write WebFetch(domain:example.com), with an ASCII host name and nothing else")]
    Domain,
}

/// What a rule matches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Matcher {
    Call(CallPattern),
    Command(CommandPattern),
    Path(Access, PathPattern),
    /// `!pattern`.
    Exemption(Access, PathPattern),
}

/// A pattern that needs nothing but the call itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CallPattern {
    Tool(Wildcard),
    Parameter {
        tool: Wildcard,
        name: String,
        value: Wildcard,
    },
    Domain(DomainPattern),
    /// As in `Agent(Explore)` and `Skill(review *)`.
    Subject {
        tool: String,
        subject: CommandPattern,
    },
}

/// Splits `Tool(pattern)`. `Tool(*)` has no pattern.
pub(crate) fn split(text: &str) -> Result<(&str, Option<&str>), RuleError> {
    let text = text.trim();
    if text.is_empty() {
        return Err(RuleError::Empty);
    }
    if text.len() > MAX_RULE_BYTES || text.contains('\0') {
        return Err(RuleError::Size);
    }
    let (tool, pattern) = match text.split_once('(') {
        Some((tool, rest)) => {
            (tool, Some(rest.strip_suffix(')').ok_or(RuleError::Unclosed)?.trim()))
        }
        None => (text, None),
    };
    if tool.is_empty()
        || !tool.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.*".contains(&byte))
    {
        return Err(RuleError::Shape);
    }
    let known =
        || tools_that(Access::Read).chain(tools_that(Access::Write)).chain(["Bash", "WebFetch"]);
    // LS was a tool once, and is no slip for LSP.
    let is_slip_for = |name: &&str| {
        name.eq_ignore_ascii_case(tool)
            || (tool.len() > 2
                && !tool.contains('*')
                && strsim::damerau_levenshtein(name, tool) == 1)
    };
    if !known().any(|name| name == tool)
        && let Some(name) = known().find(is_slip_for)
    {
        return Err(RuleError::Case(name));
    }
    let starts_a_rule = |rest: &str| {
        rest.trim_start_matches([',', ' '])
            .split_once('(')
            .is_some_and(|(next, _)| known().any(|name| name == next))
    };
    if pattern.is_some_and(|pattern| pattern.split(')').skip(1).any(starts_a_rule)) {
        return Err(RuleError::Several);
    }
    match pattern {
        Some("") => Err(RuleError::EmptyPattern),
        _ => Ok((tool, pattern.filter(|pattern| *pattern != "*"))),
    }
}

/// The names that make `name:value` a parameter in a rule on Bash or a file tool.
pub(crate) fn inputs_of(tool: &str) -> &'static [&'static str] {
    if tool == "Bash" { BASH_INPUTS } else { FILE_TOOL_INPUTS }
}

/// A tool is the same under its older name.
pub(crate) fn newer_name(tool: &str) -> Option<&'static str> {
    match tool {
        "BashOutput" => Some("TaskOutput"),
        "KillShell" | "KillBash" => Some("TaskStop"),
        _ => None,
    }
}

/// `restricts` is set for deny and ask rules. One rule can have two readings, or none that counts.
pub(crate) fn parse(
    text: &str,
    restricts: bool,
    anchors: &Anchors<'_>,
) -> Result<Vec<Matcher>, RuleError> {
    let (tool, pattern) = split(text)?;
    let Some(pattern) = pattern else { return parse_name(tool, restricts) };
    let access = access_of(tool);
    let mut matchers =
        Vec::from_iter(parse_parameter(tool, pattern, restricts)?.map(Matcher::Call));
    let is_parameter = !matchers.is_empty();

    match (tool, access) {
        ("Bash", _) => matchers.push(Matcher::Command(CommandPattern::new(
            &pattern.replace("\\(", "(").replace("\\)", ")"),
        ))),
        (_, Some(_)) | ("WebFetch", _) if is_parameter => {}
        // Claude Code never consults a path on the other file tools, so it must allow nothing here.
        (_, Some(_)) if !restricts && tool != "Read" && tool != "Edit" => {}
        (_, Some(access)) => match pattern.strip_prefix('!') {
            None => {
                matchers
                    .push(Matcher::Path(access, PathPattern::parse(pattern, anchors, restricts)?));
                let others = unicode_forms(pattern).into_iter().skip(1).filter(|_| restricts);
                let others =
                    others.filter_map(|form| PathPattern::parse(&form, anchors, true).ok());
                matchers.extend(others.map(|pattern| Matcher::Path(access, pattern)));
            }
            Some("") => return Err(RuleError::Negation),
            Some(exempt) => {
                let pattern = Some(PathPattern::parse(exempt, anchors, true)?)
                    .filter(|pattern| restricts && pattern.is_relative());
                matchers.push(Matcher::Exemption(access, pattern.ok_or(RuleError::Negation)?));
            }
        },
        ("WebFetch", _) => {
            let domain =
                DomainPattern::parse(pattern.strip_prefix("domain:").ok_or(RuleError::Domain)?)?;
            matchers.push(Matcher::Call(CallPattern::Domain(domain)));
        }
        _ if tool.starts_with("mcp__") || tool.contains('*') => {
            if !is_parameter {
                return Err(RuleError::OnlyParameters);
            }
        }
        _ => matchers.push(Matcher::Call(CallPattern::Subject {
            tool: tool.into(),
            subject: CommandPattern::new(pattern),
        })),
    }
    Ok(matchers)
}

fn parse_name(tool: &str, restricts: bool) -> Result<Vec<Matcher>, RuleError> {
    let server_and_tool = tool.strip_prefix("mcp__").map(|rest| rest.split_once("__"));
    let has_literal_server = server_and_tool
        .flatten()
        .is_some_and(|(server, _)| !server.is_empty() && !server.contains('*'));
    if !restricts && tool.contains('*') && !has_literal_server {
        return Err(RuleError::AllowGlob);
    }
    let names: Vec<String> = match tool {
        "Read" => tools_that(Access::Read).map(String::from).collect(),
        "Edit" => tools_that(Access::Write).map(String::from).collect(),
        _ if server_and_tool == Some(None) => vec![tool.into(), format!("{tool}__*")],
        _ => [tool].into_iter().chain(newer_name(tool)).map(String::from).collect(),
    };
    Ok(names.iter().map(|name| Matcher::Call(CallPattern::Tool(Wildcard::new(name)))).collect())
}

fn parse_parameter(
    tool: &str,
    pattern: &str,
    restricts: bool,
) -> Result<Option<CallPattern>, RuleError> {
    let Some((name, value)) = pattern.split_once(':').filter(|_| restricts) else {
        return Ok(None);
    };
    // `Bash(command:*)` is about the shell's `command` builtin.
    if MAIN_INPUTS.contains(&name) && (tool, value) != ("Bash", "*") {
        return Err(RuleError::MainInput(name.into()));
    }
    let is_input = match tool {
        "WebFetch" => name == "prompt",
        _ if tool == "Bash" || access_of(tool).is_some() => inputs_of(tool).contains(&name),
        _ => {
            !name.is_empty()
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        }
    };
    let newer = newer_name(tool);
    let is_old_id = newer.is_some() && matches!(name, "bash_id" | "shell_id");
    Ok(is_input.then(|| CallPattern::Parameter {
        tool: Wildcard::new(newer.unwrap_or(tool)),
        name: if is_old_id { "task_id" } else { name }.into(),
        value: Wildcard::new(value.trim()),
    }))
}

impl CallPattern {
    pub fn matches(&self, called: &str, input: &Value) -> bool {
        match self {
            Self::Tool(tool) => tool.matches(called),
            Self::Parameter { tool, name, value } => {
                // Each step of a MultiEdit has its own inputs.
                let steps = input["edits"].as_array().filter(|_| called == "MultiEdit");
                let mut inputs = [input].into_iter().chain(steps.into_iter().flatten());
                tool.matches(called) && inputs.any(|input| matches_scalar(value, &input[name]))
            }
            Self::Domain(domain) => {
                let host = || input["url"].as_str().and_then(host_of);
                called == "WebFetch" && host().is_some_and(|host| domain.matches(&host))
            }
            Self::Subject { tool, subject } => {
                let mut subjects = ["subagent_type", "skill", "command", "query"]
                    .into_iter()
                    .filter_map(|name| input[name].as_str());
                tool == called && subjects.any(|text| subject.matches(text))
            }
        }
    }
}

fn matches_scalar(pattern: &Wildcard, value: &Value) -> bool {
    match value {
        Value::String(text) => pattern.matches(text),
        Value::Bool(flag) => pattern.matches(&flag.to_string()),
        // The second spells 5000.0 as 5000.
        Value::Number(number) => {
            pattern.matches(&number.to_string())
                || number.as_f64().is_some_and(|number| pattern.matches(&number.to_string()))
        }
        _ => false,
    }
}

/// A rule as its author wrote it, and where.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Label {
    pub text: String,
    pub source: String,
    pub line: Option<usize>,
    /// Of no use inside a cell, which is sent only the rules that bind its processes.
    #[serde(skip)]
    pub binds: Binds,
}

/// What a restriction holds for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Binds {
    /// Calls and processes, whatever the settings say: a built-in rule, or one of the `sandbox` lists.
    #[default]
    Always,
    /// Calls and processes: a permission rule, which `toolcell.callOnly` could list.
    ProcessesToo,
    /// Calls.
    CallsOnly,
}

impl Label {
    pub fn new(text: impl Into<String>, source: &str, line: Option<usize>) -> Self {
        Self { text: text.into(), source: source.into(), line, binds: Binds::Always }
    }

    pub fn binds_processes(&self) -> bool {
        self.binds != Binds::CallsOnly
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rule<P> {
    pub pattern: P,
    pub label: Label,
}

/// The rules of one verdict.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Rules {
    pub commands: Vec<Rule<CommandPattern>>,
    pub reads: PathRules,
    pub writes: PathRules,
    /// Of no use inside a cell, which sees processes and not calls.
    #[serde(skip)]
    pub calls: Vec<Rule<CallPattern>>,
}

impl Rules {
    pub fn paths(&self, access: Access) -> &PathRules {
        if access == Access::Read { &self.reads } else { &self.writes }
    }

    pub fn paths_mut(&mut self, access: Access) -> &mut Vec<Rule<PathPattern>> {
        if access == Access::Read { self.reads.list_mut() } else { self.writes.list_mut() }
    }

    pub fn add(&mut self, matcher: Matcher, label: &Label) {
        match matcher {
            Matcher::Call(pattern) => self.calls.push(Rule { pattern, label: label.clone() }),
            Matcher::Command(pattern) => self.commands.push(Rule { pattern, label: label.clone() }),
            Matcher::Path(access, pattern) => {
                self.paths_mut(access).push(Rule { pattern, label: label.clone() });
            }
            Matcher::Exemption(access, exemption) => {
                for Rule { pattern, .. } in self.paths_mut(access) {
                    if pattern.is_relative() && pattern.may_overlap(&exemption) {
                        pattern.exempt(exemption.clone());
                    }
                }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
            && self.commands.is_empty()
            && self.reads.is_empty()
            && self.writes.is_empty()
    }

    pub fn append(&mut self, other: Self) {
        self.commands.extend(other.commands);
        self.reads.list_mut().extend(Vec::from(other.reads));
        self.writes.list_mut().extend(Vec::from(other.writes));
        self.calls.extend(other.calls);
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        let paths = self.reads.iter().chain(self.writes.iter()).map(|rule| &rule.label);
        let commands = self.commands.iter().map(|rule| &rule.label);
        paths.chain(commands).chain(self.calls.iter().map(|rule| &rule.label))
    }

    pub fn labels_mut(&mut self) -> impl Iterator<Item = &mut Label> {
        let paths = self.reads.list_mut().iter_mut().chain(self.writes.list_mut());
        let commands = self.commands.iter_mut().map(|rule| &mut rule.label);
        let calls = self.calls.iter_mut().map(|rule| &mut rule.label);
        paths.map(|rule| &mut rule.label).chain(commands).chain(calls)
    }

    /// Drops the rules that `toolcell.callOnly` lists.
    pub fn keep_those_for_processes(&mut self) {
        self.commands.retain(|rule| rule.label.binds_processes());
        self.reads.list_mut().retain(|rule| rule.label.binds_processes());
        self.writes.list_mut().retain(|rule| rule.label.binds_processes());
        self.calls.retain(|rule| rule.label.binds_processes());
    }

    pub fn for_call(&self, tool: &str, input: &Value) -> Option<&Label> {
        self.calls.iter().find(|rule| rule.pattern.matches(tool, input)).map(|rule| &rule.label)
    }

    pub fn has_parameter_rules(&self) -> bool {
        self.calls.iter().any(|rule| matches!(rule.pattern, CallPattern::Parameter { .. }))
    }

    /// For a restriction, which also holds for the calls that do the same.
    pub fn for_call_or_equivalent(&self, tool: &str, input: &Value) -> Option<&Label> {
        if self.calls.is_empty() {
            return None;
        }
        self.for_call(tool, &with_implied_inputs(tool, input)).or_else(|| {
            equivalents(tool, input).find_map(|call| self.for_call(call.tool, &call.input))
        })
    }

    pub fn for_command(&self, command: &str) -> Option<&Label> {
        self.commands.iter().find(|rule| rule.pattern.matches(command)).map(|rule| &rule.label)
    }

    pub fn for_path(&self, access: Access, path: &std::path::Path, is_dir: bool) -> Option<&Label> {
        self.paths(access).first_match(path, is_dir).map(|rule| &rule.label)
    }
}
