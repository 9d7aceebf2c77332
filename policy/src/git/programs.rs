//! The scripts that git's config has it run.

use super::config::GitEntry;
use crate::shell::scripts_run_by;

/// Keys whose value is a command for a shell, or the path of a program.
const COMMAND_KEYS: &str = "core.fsmonitor core.editor core.pager core.sshcommand core.askpass
    core.gitproxy core.alternaterefscommand hook.*.command filter.*.clean filter.*.smudge
    filter.*.process diff.external diff.*.command diff.*.textconv merge.*.driver difftool.*.cmd
    difftool.*.path mergetool.*.cmd mergetool.*.path sequence.editor pager.* interactive.difffilter
    credential.helper credential.*.helper gpg.program gpg.*.program gpg.ssh.defaultkeycommand
    remote.*.uploadpack remote.*.receivepack trailer.*.cmd trailer.*.command gc.recentobjectshook
    uploadpack.packobjectshook submodule.*.update alias.* alias.*.command";

impl GitEntry {
    /// The paths of the scripts that this setting has git run, as far as its text tells. They are as they
    /// were written, but for `~/` in place of `$HOME/`; a relative one starts at the work tree.
    pub fn scripts(&self) -> Vec<String> {
        let Some(value) = self.value.as_deref().filter(|_| self.is_one_of(COMMAND_KEYS)) else {
            return Vec::new();
        };
        let value = String::from_utf8_lossy(value);
        let value = value.strip_prefix(":(optional)").unwrap_or(&value);
        let command = match value.strip_prefix('!') {
            Some(command) => command,
            // Without the mark, these name one of git's own commands.
            None if self.is_one_of("alias.* alias.*.command submodule.*.update") => {
                return Vec::new();
            }
            None => value,
        };
        let from_known_folder = |script: String| {
            let starts =
                [("$(git rev-parse --show-toplevel)/", ""), ("$PWD/", ""), ("${PWD}/", "")];
            let starts = starts.into_iter().chain([("$HOME/", "~/"), ("${HOME}/", "~/")]);
            let mut replaced = starts
                .filter_map(|(start, by)| Some(format!("{by}{}", script.strip_prefix(start)?)));
            replaced.next().unwrap_or_else(|| script.clone())
        };
        let mut scripts: Vec<String> =
            scripts_run_by(command).into_iter().map(from_known_folder).collect();
        // Some of these keys are run without a shell, so a space may be part of the path.
        let is_path = ["/", "./", "~/"].iter().any(|start| command.starts_with(start));
        scripts.extend((is_path && command.contains(' ')).then(|| command.into()));
        scripts
    }
}

#[cfg(test)]
mod tests {
    use crate::parse_git_entries;

    #[test]
    fn scripts_are_found_however_they_are_started() {
        for (setting, expected) in [
            ("[core] fsmonitor = tools/watch", &["tools/watch"][..]),
            ("[core] fsmonitor = true", &[]),
            ("[hook \"a\"] command = env A=1 python3 -u check.py --all", &["check.py"]),
            ("[filter \"a\"] clean = sh -c '$HOME/clean | cat'", &["~/clean"]),
            ("[alias] a = !$(git rev-parse --show-toplevel)/x", &["x"]),
            ("[alias] a = diff origin/main", &[]),
            ("[core] editor = python3 -m some.module", &[]),
            ("[user] name = a/b", &[]),
        ] {
            assert_eq!(
                parse_git_entries(setting.as_bytes()).unwrap()[0].scripts(),
                expected,
                "{setting}"
            );
        }
    }
}
