//! Random everyday git commands do the same in a cell as outside. `SEEDS=100` tries more of them.

use fastrand::Rng;

use crate::broker::unseen;
use crate::support::*;

const FILES: [&str; 5] = ["a", "b", "app/config.json", "app/c", "secrets.txt"];
const HIDDEN: [&str; 3] = [".env", "app/.env", "secrets/config.json"];
const RULES: [&str; 2] = ["Read(.env)", "Read(secrets/config.json)"];
/// Fixed, so that both sides make the very same commits.
const ENVIRONMENT: &str = "export GIT_{AUTHOR,COMMITTER}_{NAME=T,EMAIL=t@example.invalid,DATE=2001-01-01T00:00Z} GIT_EDITOR=true";

/// `F` and `G` stand for files, `B` for a branch, and `N` for a digit.
const COMMANDS: &[&str] = &[
    "echo N >F",
    "echo N >F",
    "echo N >>F",
    "mv F G",
    "mv F G",
    "rm F",
    "chmod +x F",
    "echo N >built.o",
    "git add -A",
    "git add -A",
    "git add F",
    "git add -u",
    "git commit -qm N",
    "git commit -qam N",
    "git add -A; git commit -qm N",
    "git commit -qm N F",
    "git commit -q --amend --no-edit",
    "git status --short",
    "git status --porcelain=v2 -uall",
    "git diff",
    "git diff --cached --stat",
    "git diff HEAD --name-status",
    "git ls-files -o --exclude-standard",
    "git describe --always --dirty",
    "git stash -q",
    "git stash -qu",
    "git stash pop -q || git reset -q --merge",
    "git checkout -q -- F",
    "git restore --staged F",
    "git reset -q",
    "git reset -q --hard",
    "git reset -q --soft HEAD~",
    "git switch -q B",
    "git checkout -q B",
    "git merge -q B || git merge --abort",
    "git rebase -q B || git rebase --abort",
    "git cherry-pick B || git cherry-pick --abort",
    "git revert HEAD || git revert --abort",
    "git mv F G",
    "git rm -qf F",
    "git clean -fdq",
    "git -C app add -A .",
    "git -C app status --short",
    "git grep -n N -- a b",
    "git gc -q",
    "git init -q in; mkdir -p in/secrets; echo N >in/secrets/config.json; git -C in add -A; git -C in ls-files; rm -rf in",
];
/// What the person does between the agent's commands.
const ON_HOST: [&str; 3] = ["git status", "git add -A", "true"];
const STATE: &str = "git for-each-ref; git stash list; git ls-files -s; git --no-optional-locks status --short -uall; git fsck --no-dangling 2>&1
find . -name .git -prune -o -type f -printf '%p %m ' -exec cat {} ';' | sort";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Hidden {
    None,
    Untracked,
    Tracked,
}

fn script(random: &mut Rng, commands: usize) -> String {
    let command = |_| {
        let words = random.choice(COMMANDS).unwrap().split_inclusive([' ', '>', ';']).map(|word| {
            let (name, rest) = word.split_at(word.len().min(1));
            match name {
                _ if !matches!(rest, "" | " " | ";") => word.into(),
                "F" | "G" => format!("{}{rest}", random.choice(FILES).unwrap()),
                "B" => format!("{}{rest}", random.choice(["main", "topic"]).unwrap()),
                "N" => format!("{}{rest}", random.digit(10)),
                _ => word.into(),
            }
        });
        let command: String = words.collect::<Vec<_>>().concat();
        // Undoing the first commit would take the hidden files along, which a cell refuses.
        let command = command.replace(
            "git reset -q --soft HEAD~",
            "git rev-parse -q HEAD~2 && git reset -q --soft HEAD~",
        );
        format!("echo '$ {command}'; mkdir -p app; ({command}) 2>/dev/null; echo $?\n")
    };
    (0..commands).map(command).collect()
}

/// Files of one size and one old time, which only their inodes tell apart.
fn make_repository(world: &World, name: &str, hidden: Hidden) {
    let hidden_files = if hidden == Hidden::None { String::new() } else { HIDDEN.join(" ") };
    let (files, first) =
        (FILES.join(" "), if hidden == Hidden::Tracked { &hidden_files[..] } else { "" });
    world.sh(&format!(
        "set -e; {ENVIRONMENT}; git init -q -b main {name}; cd {name}; mkdir app secrets; n=0
        echo '*.o' >.git/own-excludes; git config core.excludesFile .git/own-excludes
        for file in {files} {hidden_files}; do echo $((n++)) >$file; done; touch -d 2001-01-01 {files}
        git add {files} {first}; git commit -qm first; git commit -q --allow-empty -m second; git branch topic"
    ));
}

fn compare(world: &World, host: Host, hidden: Hidden, seed: u64) {
    let (inside, outside) = (format!("in-{hidden:?}-{seed}"), format!("out-{hidden:?}-{seed}"));
    make_repository(world, &inside, hidden);
    make_repository(world, &outside, hidden);
    // The cell keeps these from git. Outside it, on both sides, the person does.
    let excludes = format!("*.o\n/{}\n", HIDDEN.join("\n/"));
    let excludes = world.write(format!("{outside}/.git/own-excludes"), excludes);
    let on_host =
        |dir: &str, script: &str| world.sh(&format!("cd {dir}; {ENVIRONMENT}; {script}\ntrue"));
    let has_history = seed % 2 == 1;
    let options = json!({"workdir": world.work.join(&inside), "history": has_history, "settings": {"permissions": {"deny": RULES}}});
    let (cell, mut random) = (host.cell(world, options), Rng::with_seed(seed));
    for round in 0..4 {
        let (script, context) =
            (script(&mut random, 15), format!("{hidden:?}, seed {seed}, round {round}"));
        let reply = cell.bash(&unseen(&format!("{ENVIRONMENT}\n{script}"))).ok();
        assert_same_lines(reply.stdout(), &on_host(&outside, &script), &context);
        assert_eq!(reply["denials"], json!([]), "{context}");
        let state = format!(
            "git() {{ command git -c core.excludesFile={} \"$@\"; }}; {STATE}; {} >/dev/null",
            excludes.display(),
            random.choice(ON_HOST).unwrap()
        );
        assert_same_lines(&on_host(&inside, &state), &on_host(&outside, &state), &context);
    }
}

in_both_isolations!(
    fn with_no_hidden_file(world: &World, host: Host) {
        seeds(2).for_each(|seed| compare(world, host, Hidden::None, seed));
    }

    fn beside_untracked_hidden_files(world: &World, host: Host) {
        seeds(2).for_each(|seed| compare(world, host, Hidden::Untracked, seed + 1000));
    }

    fn beside_tracked_hidden_files(world: &World, host: Host) {
        seeds(3).for_each(|seed| compare(world, host, Hidden::Tracked, seed + 2000));
    }
);
