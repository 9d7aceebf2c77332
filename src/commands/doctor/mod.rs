//! `toolcell doctor`: proves each protection by trying it in a scratch cell.

mod gaps;
mod trials;

use serde::Serialize;
use serde_json::json;
use toolcell_executor::{Cell, Error, Isolation};

use self::trials::{Outcome, Targets, try_limit};
use crate::cli::{DoctorArguments, named};
use crate::output::{Colour, paint, printable, printable_json, say};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Holds,
    /// This host cannot give it, and cells say so.
    Gap,
    /// Cells promise it, and the trial says otherwise.
    Failed,
}

#[derive(Serialize)]
struct Finding {
    name: String,
    state: State,
    detail: Option<String>,
    fix: Option<&'static str>,
}

impl Finding {
    fn of(name: &str, outcome: Outcome) -> Self {
        let state = if outcome.is_ok() { State::Holds } else { State::Failed };
        Self { name: name.into(), state, detail: outcome.err(), fix: None }
    }

    fn gap(name: &str, detail: &str, fix: &'static str) -> Self {
        Self { name: name.into(), state: State::Gap, detail: Some(detail.into()), fix: Some(fix) }
    }
}

pub async fn run(arguments: DoctorArguments) -> Result<u8, Error> {
    let (targets, asked): (_, Isolation) =
        (Targets::new()?, named("--isolation", arguments.isolation)?);
    let (cell, findings) =
        match tokio::try_join!(targets.open(asked, true), targets.open(asked, false)) {
            Ok((cell, without_rules)) => {
                let findings = examine(&targets, &cell, &without_rules, asked).await?;
                without_rules.close().await;
                (Some(cell), findings)
            }
            Err(error) => {
                let fix = error.step().map(|step| step.fix());
                (None, vec![Finding { fix, ..Finding::of("open", Err(error.to_string())) }])
            }
        };
    let is_sound = findings.iter().all(|finding| finding.state != State::Failed);
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    let (isolation, limits_by) =
        cell.map(|cell| (json!(cell.isolation()), cell.limits_by())).unzip();
    if arguments.json {
        say(printable_json(
            &json!({ "ok": is_sound, "kernel": kernel, "isolation": isolation, "limits_by": limits_by, "checks": findings }),
        ));
    } else {
        let isolation = isolation.as_ref().and_then(|name| name.as_str()).unwrap_or("none");
        say(format_args!("Linux {kernel}, isolation: {isolation}\n"));
        show(&findings);
    }
    Ok((!is_sound).into())
}

async fn examine(
    targets: &Targets,
    cell: &Cell,
    without_rules: &Cell,
    asked: Isolation,
) -> Result<Vec<Finding>, Error> {
    let mut findings = Vec::new();
    for trial in targets.trials()? {
        findings.push(Finding::of(trial.name, targets.run(&trial, cell, without_rules).await));
    }
    for limit in ["memory", "processes"] {
        findings.push(Finding::of(&format!("{limit}_limit"), try_limit(cell, limit).await));
    }
    findings.push(Finding::of("no_survivors", targets.try_survivors(cell).await));
    findings.extend(cell.unenforced().iter().map(|name| {
        let (detail, fix) = gaps::describe(name, cell.isolation());
        Finding::gap(name, detail, fix.unwrap_or_else(|| gaps::namespaces_fix(asked)))
    }));
    let overshoots = "a watcher holds the limits, and can overshoot briefly";
    if cell.limits_by() != "cgroup" {
        findings.push(Finding::gap("exact_limits", overshoots, gaps::CGROUP_FIX));
    }
    Ok(findings)
}

/// Gaps that follow each other and have one fix share its line.
fn show(findings: &[Finding]) {
    for group in findings.chunk_by(|one, next| one.fix == next.fix) {
        for Finding { name, state, detail, .. } in group {
            let state = match state {
                State::Holds => paint(Colour::Green, "ok    "),
                State::Gap => paint(Colour::Yellow, "gap   "),
                State::Failed => paint(Colour::Red, "FAILED"),
            };
            let line = format!("{name:<25}{}", detail.as_deref().unwrap_or_default());
            say(format_args!("{state} {}", printable(line.trim_end())));
        }
        if let Some(fix) = group[0].fix {
            let scope = if group.len() > 1 { " for all of these" } else { "" };
            say(format_args!("       fix{scope}: {fix}"));
        }
    }
}
