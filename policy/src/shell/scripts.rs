//! The script files that a command runs.

use super::{Script, Word, unwrap_all};

const INTERPRETERS: [&str; 13] =
    ["sh", "bash", "zsh", "source", ".", "node", "bun", "deno", "tsx", "npx", "uv", "ruby", "perl"];

/// Whether a program, named without its folder, takes a script as its argument.
pub(crate) fn is_interpreter(program: &str) -> bool {
    INTERPRETERS.contains(&program) || program.starts_with("python")
}

/// The programs that `command` names by a path, and the scripts that it gives to an interpreter.
pub(crate) fn scripts_run_by(command: &str) -> Vec<String> {
    let mut scripts = Vec::new();
    Script::walk(command, |part| {
        for command in &part.commands {
            let Some((program, arguments)) = unwrap_all(&command.words).split_first() else {
                continue;
            };
            scripts.extend(program.text.contains('/').then(|| program.text.clone()));
            scripts.extend(script_among(arguments).filter(|_| is_interpreter(program.program())));
        }
    });
    scripts
}

fn script_among(arguments: &[Word]) -> Option<String> {
    let words = arguments.iter().map(|word| word.text.as_str());
    // After these comes code, or the name of a module.
    let mut before_code = words.take_while(|word| !["-c", "-e", "-m"].contains(word));
    before_code.find(|word| !word.starts_with('-') && *word != "run").map(String::from)
}
