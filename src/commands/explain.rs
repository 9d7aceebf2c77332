//! `toolcell explain`: the decision on one call, and why.

use serde_json::{Value, json};
use toolcell_executor::{Binding, Error, Rulebook, path_field_of};

use crate::cli::ExplainArguments;
use crate::output::{printable, printable_json, say, warn};

pub fn run(arguments: ExplainArguments) -> Result<u8, Error> {
    let rules = Rulebook::load(&arguments.policy.into_options()?)?;
    for warning in &rules.warnings() {
        warn(warning);
    }
    let decision = rules.explain(&arguments.tool, &input_of(&arguments.tool, &arguments.input));
    let binding = rules.binding_of(&decision);
    let exemptions = match &binding {
        Some(Binding::Processes(exemptions)) => &exemptions[..],
        _ => &[],
    };
    let mut fields = json!(decision);
    fields["binds_processes"] =
        binding.as_ref().map(|it| matches!(it, Binding::Processes(_))).into();
    fields["exemptions"] = json!(exemptions);
    if arguments.json {
        say(printable_json(&fields));
        return Ok(0);
    }
    say(fields["decision"].as_str().unwrap_or_default());
    for (name, text) in [
        ("reason", &decision.reason),
        ("rule", &decision.rule),
        ("source", &decision.source),
        ("hint", &decision.hint),
    ] {
        if !text.is_empty() {
            say(format_args!("  {name:<7}{}", printable(text)));
        }
    }
    if let Some(binding) = &binding {
        say(format_args!("  binds  {binding}"));
    }
    for exemption in exemptions {
        say(format_args!("  but    {exemption}"));
    }
    Ok(0)
}

/// A JSON object is the whole input; anything else is the tool's main field.
fn input_of(tool: &str, text: &str) -> Value {
    let key = path_field_of(tool).unwrap_or(if tool == "WebFetch" { "url" } else { "command" });
    serde_json::from_str(text).ok().filter(Value::is_object).unwrap_or_else(|| json!({ key: text }))
}
