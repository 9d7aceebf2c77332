//! What hidden files cost git.

use std::path::Path;

use serde_json::json;

use crate::client::Server;
use crate::measure::{compare, report, timed};
use crate::run;

/// `git status` must be linear in hidden files, so ten times as many may take ten times as long.
pub fn beside_hidden_files(dir: &Path) {
    let (mut server, mut other) = (Server::start(), Server::start());
    for (kind, setup) in [("untracked", "true"), ("tracked", "git add -A && git commit -qm all")] {
        let [many, fewer] = [10_000, 1000].map(|count| {
            let root = dir.join(format!("{kind}-{count}"));
            let script = format!(
                "git init -q {0} && cd {0} && git config user.name T && git config user.email t@example.invalid &&
                for n in $(seq {1}); do mkdir $n; touch -d 2001-01-01 $n/{{1..100}}.key; done && {setup}",
                root.display(),
                count / 100
            );
            run("/bin/bash", &["-c", &script]);
            root
        });
        let options = || json!({"settings": {"permissions": {"deny": ["Read(*.key)"]}}});
        let cells = [server.open_with(&many, options()), other.open_with(&fewer, options())];
        let status = |server: &mut Server, cell| {
            let input = json!({"command": "git status --short"});
            timed(|| assert_eq!(server.call(cell, "Bash", input)["stdout"], ""))
        };
        let times =
            compare(21, || status(&mut server, &cells[0]), || status(&mut other, &cells[1]));
        report(&format!("git status, 10,000 / 1,000 {kind} hidden"), times, Some(10.0));
    }
}
