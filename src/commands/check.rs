//! `toolcell check`: a gate for settings files in CI.

use std::io;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use toolcell_executor::{Problem, check_file, check_project_tools, locations};

use crate::cli::CheckArguments;
use crate::output::{printable, printable_json, say};

const USUAL_FILES: [&str; 3] =
    [".claude/settings.json", ".claude/settings.local.json", ".mcp.json"];

pub fn run(arguments: CheckArguments) -> io::Result<u8> {
    let mut files = arguments.files;
    if files.is_empty() {
        files.extend(USUAL_FILES.map(PathBuf::from));
        files.retain(|file| file.symlink_metadata().is_ok());
    }
    let mut problems = Vec::new();
    for file in &files {
        let locations = locations(&project_of(file)?);
        let mut found = check_file(file, &locations);
        found.extend(check_project_tools(file, &locations));
        found.sort_by_key(|problem| problem.line);
        problems.extend(found);
    }
    let errors = problems.iter().filter(|problem| problem.kind.is_error()).count();
    let warnings = problems.len() - errors;
    let fails = errors > 0 || (arguments.strict && (warnings > 0 || files.is_empty()));

    if arguments.json {
        let described = |problem: &Problem| {
            let mut fields = json!(problem);
            fields["severity"] = severity(problem).into();
            fields
        };
        let problems: Vec<Value> = problems.iter().map(described).collect();
        say(printable_json(
            &json!({ "ok": !fails, "files": files.len(), "errors": errors, "warnings": warnings, "problems": problems }),
        ));
    } else {
        for problem in &problems {
            let Problem { file, line, message, .. } = problem;
            let (line, severity) = (line.unwrap_or(1), severity(problem));
            say(printable(&format!("{file}:{line}: {severity}: {message}")));
        }
        say(format_args!("files: {}, errors: {errors}, warnings: {warnings}", files.len()));
    }
    Ok(fails.into())
}

fn severity(problem: &Problem) -> &'static str {
    if problem.kind.is_error() { "error" } else { "warning" }
}

/// The folder that holds the file's `.claude`, or else the current one.
fn project_of(file: &Path) -> io::Result<PathBuf> {
    let absolute = std::path::absolute(file)?;
    let project = absolute.parent().filter(|dir| dir.ends_with(".claude")).and_then(Path::parent);
    project.and_then(|dir| dir.canonicalize().ok()).map_or_else(std::env::current_dir, Ok)
}
