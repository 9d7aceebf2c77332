//! What a command line of git is about to do.

use std::ffi::OsString;
use std::path::{Component, Path};

use crate::shell::GIT_VALUED_OPTIONS;

/// Built-ins that start git only for steps of their own, and never with a command that they were given.
/// A program that the user names, such as an editor or a `rebase -x` line, is started by a shell.
const WITH_OWN_STEPS: &str = "am checkout cherry-pick clone commit fetch gc maintenance merge pull push
    rebase receive-pack remote repack reset restore revert sparse-checkout stash status switch worktree";
/// Built-ins that write a repository's content into its work tree, or take it out.
const CHECKING_OUT: &str =
    "am apply bisect bisect--helper checkout checkout--worker checkout-index cherry-pick
    merge merge-recursive read-tree rebase reset restore revert sparse-checkout stash switch worktree";
/// The options of `commit`, `checkout` and `restore` whose value is the next word.
const VALUED_LETTERS: [char; 8] = ['m', 'F', 'C', 'c', 't', 'b', 'B', 's'];
const VALUED_WORDS: &str =
    "--message --file --author --date --template --cleanup --fixup --squash --trailer
    --reuse-message --reedit-message --source --orphan";

/// A subcommand of git, with its arguments.
#[derive(Debug)]
pub struct GitCommand {
    name: String,
    arguments: Vec<String>,
}

/// The arguments of a subcommand, sorted.
#[derive(Default)]
struct Parsed<'a> {
    letters: String,
    words: Vec<&'a str>,
    operands: Vec<&'a str>,
}

fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed == word)
}

impl GitCommand {
    /// `None` if `argv` does not start with `git` or a name such as `git-stash`, or has no subcommand.
    pub fn parse(argv: &[OsString]) -> Option<Self> {
        let mut words = argv.iter().map(|word| word.to_string_lossy().into_owned());
        let program = words.next()?;
        let name = match program.rsplit('/').next()?.strip_prefix("git")? {
            "" => loop {
                match words.next()? {
                    option if GIT_VALUED_OPTIONS.contains(&option.as_str()) => drop(words.next()),
                    option if option.starts_with('-') => {}
                    name => break name,
                }
            },
            dashed => dashed.strip_prefix('-')?.into(),
        };
        Some(Self { name, arguments: words.collect() })
    }

    /// Whether `step`, which this command is starting, is a part of its own work.
    pub fn has_step(&self, step: &Self) -> bool {
        let is_own_helper = self.name.starts_with("remote-") && step.name == self.name;
        is_own_helper || is_in(WITH_OWN_STEPS, &self.name)
    }

    /// Whether it writes a repository's content into its work tree.
    pub fn checks_out(&self) -> bool {
        is_in(CHECKING_OUT, &self.name)
    }

    /// Whether it is `commit`, which takes in no file that git does not track yet.
    pub fn is_commit(&self) -> bool {
        self.name == "commit"
    }

    /// Whether it could put the file at `path` of the work tree into the index.
    pub fn may_record(&self, path: &Path) -> bool {
        let parsed = self.parsed();
        let takes_all = match self.name.as_str() {
            "add" | "stage" => {
                parsed.operands.is_empty() && parsed.has(&['A', 'u'], "--all --update")
            }
            "commit" => parsed.has(&['a'], "--all"),
            _ => return false,
        };
        takes_all || parsed.may_name(path)
    }

    /// Whether it could overwrite what has changed in the file at `path`, with no check of its own.
    pub fn may_discard(&self, path: &Path) -> bool {
        let parsed = self.parsed();
        match self.name.as_str() {
            "reset" => parsed.has(&[], "--hard"),
            "checkout" if !self.arguments.iter().any(|word| word == "--") => {
                parsed.has(&['f'], "--force") || parsed.operands.contains(&".")
            }
            "checkout" => parsed.may_name(path),
            "restore" => {
                let only_index =
                    parsed.has(&['S'], "--staged") && !parsed.has(&['W'], "--worktree");
                !only_index && parsed.may_name(path)
            }
            _ => false,
        }
    }

    /// Whether [`GitCommand::may_record`] or [`GitCommand::may_discard`] can hold for any path.
    pub fn may_record_or_discard(&self) -> bool {
        is_in("add stage commit reset checkout restore", &self.name)
    }

    fn parsed(&self) -> Parsed<'_> {
        let (mut parsed, mut words) =
            (Parsed::default(), self.arguments.iter().map(String::as_str));
        // To `commit` it means a sign-off.
        let takes_value =
            |letter| VALUED_LETTERS.contains(&letter) && (letter != 's' || self.name == "restore");
        while let Some(word) = words.next() {
            match word.strip_prefix('-') {
                Some("-") => parsed.operands.extend(words.by_ref()),
                Some(long) if long.starts_with('-') => {
                    parsed.words.push(word);
                    is_in(VALUED_WORDS, word).then(|| words.next());
                }
                Some(letters) => {
                    let flags = letters.split(takes_value).next().unwrap_or_default();
                    parsed.letters.push_str(flags);
                    (flags.len() + 1 == letters.len()).then(|| words.next());
                }
                None => parsed.operands.push(word),
            }
        }
        parsed
    }
}

impl Parsed<'_> {
    fn has(&self, letters: &[char], words: &str) -> bool {
        self.letters.contains(letters) || self.words.iter().any(|word| is_in(words, word))
    }

    /// The folder that git was started in is not known, so an operand counts wherever it fits.
    fn may_name(&self, path: &Path) -> bool {
        let names: Vec<Component<'_>> = path.components().collect();
        let fits = |operand: &&str| {
            let parts =
                Path::new(operand).components().filter(|part| matches!(part, Component::Normal(_)));
            let parts: Vec<Component<'_>> = parts.collect();
            let is_pattern = operand.starts_with(':') || operand.contains(['*', '?', '[']);
            let ends_there =
                operand.starts_with('/') && parts.last().is_some_and(|last| names.contains(last));
            is_pattern
                || parts.is_empty()
                || ends_there
                || names.windows(parts.len()).any(|some| some == parts)
        };
        self.operands.iter().any(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn command(line: &str) -> GitCommand {
        GitCommand::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn only_a_built_in_has_steps() {
        let step = command("/usr/lib/git-core/git reset --hard");
        for line in ["git stash", "git -C x -c a=b --no-pager worktree add y", "git-merge x"] {
            assert!(command(line).has_step(&step), "{line}");
        }
        for line in [
            "git wipe", "git bisect run x", "git submodule--helper foreach", "git for-each-repo",
            "git -c stash x",
        ] {
            assert!(!command(line).has_step(&step), "{line}");
        }
    }

    #[test]
    fn a_command_line_tells_which_files_are_at_stake() {
        for (line, records, discards) in [
            ("git commit -qam all", true, false),
            ("git commit -sa", true, false),
            ("git commit -m -a", false, false),
            ("git commit -mall --author .", false, false),
            ("git commit -m x .claude", true, false),
            ("git add -A", true, false),
            ("git add -A src", false, false),
            ("git add ../.claude/settings.json", true, false),
            ("git add *.json", true, false),
            ("git checkout -- .", false, true),
            ("git checkout main", false, false),
            ("git checkout --force -- src/a", false, false),
            ("git restore --staged .", false, false),
            ("git restore -s main .claude", false, true),
            ("git reset -q --hard", false, true),
            ("git reset", false, false),
        ] {
            let (command, path) = (command(line), Path::new(".claude/settings.json"));
            assert_eq!(
                (command.may_record(path), command.may_discard(path)),
                (records, discards),
                "{line}"
            );
        }
    }
}
