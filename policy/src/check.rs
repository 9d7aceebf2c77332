//! The checks of `toolcell check`: all that loading a file finds, and advice beyond that.

use std::path::Path;

use serde_json::Value;

use crate::broken_tools::ToolStep;
use crate::files::Access;
use crate::locations::Locations;
use crate::problem::{Problem, ProblemKind};
use crate::rule::{Label, Rules};
use crate::secrets;
use crate::settings::json::{self, Json, Node};
use crate::settings::{self, Layer, Origin, Scope, SettingSource, Sources};

/// Comparing rules is quadratic, so longer lists are compared only in part.
const MAX_COMPARED_RULES: usize = 2000;

/// Everything that is wrong with a settings file or an `.mcp.json`, by line.
pub fn check_file(path: &Path, locations: &Locations) -> Vec<Problem> {
    let name = path.display().to_string();
    let root = match json::read(path) {
        Ok(Some(root)) => root,
        Ok(None) => return vec![json::missing(path)],
        Err(problem) => return vec![problem],
    };
    let mut problems = Vec::new();
    find_secrets(&name, "", &root, &mut problems);

    if path.file_name().is_none_or(|file| file != ".mcp.json") {
        let origin = Origin::of_file(scope_of(path, locations), path, locations);
        let layers = Layer::read(&origin, &root, locations);
        problems.extend(lack_of_denies(&name, &layers, &root));
        for layer in layers {
            problems.extend(advise(&layer));
            problems.extend(layer.problems.into_iter().chain(layer.hook_problems));
        }
    }
    problems.sort_by_key(|problem| problem.line);
    problems.dedup();
    problems
}

/// The rules of a settings file that stop any of `steps`. The project counts as trusted, and
/// `callOnly` counts from its other files and the user's too.
pub fn check_tools(path: &Path, locations: &Locations, steps: &[ToolStep]) -> Vec<Problem> {
    let files = vec![SettingSource::Local, SettingSource::Project, SettingSource::User];
    let sources = Sources { given: Vec::new(), files, trust_project: true };
    let checked = (scope_of(path, locations), path.to_owned());
    let policy = settings::load_with(locations, &sources, Some(checked));
    let name = path.display().to_string();
    policy.rules_that_break_from(steps, |source| source == name)
}

/// Whose a file is, as far as its place and its name tell.
fn scope_of(path: &Path, locations: &Locations) -> Scope {
    let real = crate::files::real_path(&locations.workdir.join(path));
    let is_drop_in = real.parent().is_some_and(|dir| dir.ends_with("managed-settings.d"));
    if is_drop_in || path.ends_with("managed-settings.json") {
        Scope::Managed
    } else if real.starts_with(&locations.user_dir) {
        Scope::User
    } else {
        Scope::Project
    }
}

fn find_secrets(file: &str, key: &str, node: &Node, problems: &mut Vec<Problem>) {
    match &node.value {
        Json::Text(text)
            if !secrets::find(text).is_empty()
                || (secrets::is_secret_name(key) && secrets::is_literal(text)) =>
        {
            let message = format!(
                "a secret is written out under {key:?}; refer to a variable instead, and replace the secret if it was shared"
            );
            problems.push(Problem::new(ProblemKind::Secret, file, node.line, message));
        }
        Json::List(items) => {
            // In a list of arguments, a flag names the value after it.
            let flags = [None].into_iter().chain(items.iter().map(|item| {
                item.text().filter(|text| text.starts_with("--") && !text.contains([' ', '=']))
            }));
            for (flag, item) in flags.zip(items) {
                find_secrets(file, flag.unwrap_or(key), item, problems);
            }
        }
        Json::Object(fields) => {
            fields.iter().for_each(|(key, value)| find_secrets(file, key, value, problems));
        }
        _ => {}
    }
}

/// The local file adds to the shared one, so it needs no deny list of its own.
fn lack_of_denies(file: &str, layers: &[Layer], root: &Node) -> Option<Problem> {
    let lacks_them = layers.iter().all(|Layer { restrictions, problems, .. }| {
        restrictions.deny.is_empty()
            && restrictions.unreadable.is_empty()
            && !problems.iter().any(|problem| problem.kind.stops_open())
    });
    let permissions = root.get("permissions");
    let line = permissions.and_then(|node| node.get("deny")).or(permissions).unwrap_or(root).line;
    let message = "the deny list is empty; `toolcell init` shows a starting point";
    (lacks_them && !file.ends_with(".local.json"))
        .then(|| Problem::new(ProblemKind::NoDenyRules, file, line, message))
}

fn advise(layer: &Layer) -> Vec<Problem> {
    let at = |kind, label: &Label, message: String| {
        Problem::new(kind, &label.source, label.line, message)
    };
    let allow = &layer.widenings.allow;
    let ask = &layer.restrictions.ask;
    let deny = &layer.restrictions.deny;
    let mut problems = Vec::new();
    if let Some(label) = allow.for_call("Bash", &Value::Null) {
        let message = format!("{} allows every command; list the ones that you use", label.text);
        problems.push(at(ProblemKind::AllowsEverything, label, message));
    }
    for (weaker, stronger, kind) in
        [(allow, deny, "deny"), (allow, ask, "ask"), (ask, deny, "deny")]
    {
        for (label, winner) in shadowed(weaker, stronger) {
            let message = format!(
                "{} never applies: the {kind} rule {} comes first",
                label.text, winner.text
            );
            problems.push(at(ProblemKind::Shadowed, label, message));
        }
    }
    problems
}

/// The rules of `weaker` that match nothing but what one of `stronger` matches.
fn shadowed<'a>(weaker: &'a Rules, stronger: &'a Rules) -> Vec<(&'a Label, &'a Label)> {
    let mut found = Vec::new();
    let mut add = |label: &'a Label, covering: Option<&'a Label>, tool: &str| {
        let winner = covering.or(stronger.for_call(tool, &Value::Null));
        found.extend(winner.map(|winner| (label, winner)));
    };
    for rule in weaker.commands.iter().take(MAX_COMPARED_RULES) {
        let mut others = stronger.commands.iter().take(MAX_COMPARED_RULES);
        let covering = others.find(|other| other.pattern.covers(&rule.pattern));
        add(&rule.label, covering.map(|other| &other.label), "Bash");
    }
    for (access, tool) in [(Access::Read, "Read"), (Access::Write, "Edit")] {
        for rule in weaker.paths(access).iter().take(MAX_COMPARED_RULES) {
            let covering = stronger.paths(access).iter().take(MAX_COMPARED_RULES).find(|other| {
                other.label.text == rule.label.text || other.pattern.covers(&rule.pattern)
            });
            add(&rule.label, covering.map(|other| &other.label), tool);
        }
    }
    for rule in weaker.calls.iter().take(MAX_COMPARED_RULES) {
        let mut others = stronger.calls.iter().take(MAX_COMPARED_RULES).map(|other| &other.label);
        let tool = rule.label.text.split('(').next().unwrap_or_default();
        add(&rule.label, others.find(|other| other.text == rule.label.text), tool);
    }
    found
}
