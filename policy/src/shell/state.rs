//! Whether a command could change the shell that runs it.

use super::{Script, Simple};

/// Bash's builtins but `echo`, `pwd`, `true` and `false`, and the keywords that parse as a program.
const RUN_BY_THE_SHELL: &str = ". : [ [[ alias bg bind break builtin caller cd command compgen \
    complete compopt continue coproc declare dirs disown enable eval exec exit export fc fg getopts \
    hash help history jobs kill let local logout mapfile popd printf pushd read readarray readonly \
    return set shift shopt source suspend test time times trap type typeset ulimit umask unalias \
    unset wait";

/// False only if a command surely leaves its shell's folder and variables as they are. The shell
/// must start with no function or alias.
pub fn may_change_shell(text: &str) -> bool {
    // `{NAME}>file` assigns to NAME, and the grammar does not know it.
    if text.contains("}>") || text.contains("}<") {
        return true;
    }
    Script::understood(text).is_none_or(|script| !script.commands.iter().all(only_starts_a_program))
}

/// With no program, assignments are the shell's own.
fn only_starts_a_program(command: &Simple) -> bool {
    command.words.first().is_some_and(|name| {
        name.is_fixed() && !RUN_BY_THE_SHELL.split(' ').any(|builtin| builtin == name.text)
    })
}
