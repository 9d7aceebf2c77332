//! The files of a rebase or a cherry-pick that is under way. `git rebase --continue` on the host acts on them.

use std::collections::HashSet;

use super::config::parse_git_entries;

/// Is set in every cell, and not on the host.
pub const IN_CELL_VARIABLE: &str = "TOOLCELL_CELL";

/// `new`, with each `exec` line that `old` lacks made to fail outside a cell. `git rebase --exec` then
/// works in the cell, and leaves nothing that the host would run.
pub fn rebase_todo_for_host(old: &[u8], new: &[u8]) -> Vec<u8> {
    let check = format!(": \"${{{IN_CELL_VARIABLE}:?this runs only in a cell}}\"; ");
    let lines = |todo| <[u8]>::split_inclusive(todo, |&byte| byte == b'\n');
    let known: HashSet<&[u8]> = lines(old).filter_map(command_of).collect();
    let mut todo = Vec::with_capacity(new.len());
    for line in lines(new) {
        match command_of(line) {
            Some(command) if !known.contains(command) && !command.starts_with(check.as_bytes()) => {
                todo.extend([b"exec ", check.as_bytes(), command, b"\n"].concat());
            }
            _ => todo.extend(line),
        }
    }
    todo
}

/// What an `exec` line runs. This errs on the side of finding one.
fn command_of(line: &[u8]) -> Option<&[u8]> {
    let line = line.trim_ascii_start();
    let rest = line.strip_prefix(b"exec").or_else(|| line.strip_prefix(b"x"))?;
    // Only what git strips too, or two commands could pass for one.
    let rest = rest.strip_suffix(b"\n").unwrap_or(rest);
    let start = rest.iter().position(|byte| !b" \t".contains(byte)).filter(|&start| start > 0)?;
    Some(&rest[start..])
}

/// git runs the program `git-merge-NAME`, and with a slash in it that is a path.
pub fn is_harmless_git_strategy(name: &[u8]) -> bool {
    !name.contains(&b'/')
}

/// For `sequencer/opts`, where a cherry-pick keeps its strategy.
pub fn is_harmless_sequencer_options(content: &[u8]) -> bool {
    parse_git_entries(content).is_some_and(|entries| {
        entries.iter().all(|entry| {
            let value = entry.value.as_deref().unwrap_or_default();
            entry.is_one_of("options.*")
                && (!entry.is_one_of("options.strategy") || is_harmless_git_strategy(value))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_commands_are_tied_to_the_cell_and_only_once() {
        let old = b"pick 1 x\nexec make test\n";
        let new = b"pick 1 x\nx make test\n \tx\tplanted\r\n# exec comment\nexec last";
        let tied = rebase_todo_for_host(old, new);
        let text = String::from_utf8(tied.clone()).unwrap();
        let is_tied: Vec<bool> = text.lines().map(|line| line.contains(IN_CELL_VARIABLE)).collect();
        assert_eq!(is_tied, [false, false, true, false, true]);
        assert_eq!(
            rebase_todo_for_host(b"", &rebase_todo_for_host(b"", new)),
            rebase_todo_for_host(b"", new)
        );
    }
}
