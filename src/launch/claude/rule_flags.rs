//! Claude Code's own flags that the cell must know of, since they would otherwise bind no process.

use std::path::Path;

use serde_json::{Value, json};

use crate::launch::arguments::AgentArguments;

/// Settings that say the same as those flags, if there are any.
pub(super) fn of(arguments: &AgentArguments, workdir: &Path) -> Option<Value> {
    let lists = arguments.lists(&["--disallowedTools", "--disallowed-tools"]);
    let deny = Vec::from_iter(lists.into_iter().flat_map(rules_in));
    let dirs = arguments.lists(&["--add-dir"]).into_iter().map(|dir| workdir.join(dir));
    let dirs = Vec::from_iter(dirs.map(|dir| dir.to_string_lossy().into_owned()));
    (!deny.is_empty() || !dirs.is_empty())
        .then(|| json!({ "permissions": { "deny": deny, "additionalDirectories": dirs } }))
}

/// Commas and blanks part them, except in parentheses.
fn rules_in(list: &str) -> impl Iterator<Item = &str> {
    let mut depth = 0;
    let parts = list.split(move |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth <= 0 && [',', ' '].contains(&character)
    });
    parts.filter(|rule| !rule.is_empty())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_rule_keeps_its_own_commas_and_blanks() {
        let rules = Vec::from_iter(super::rules_in("Edit, Bash(a b,c) Read(x(1) y)"));
        assert_eq!(rules, ["Edit", "Bash(a b,c)", "Read(x(1) y)"]);
    }
}
