//! Tells a harmless change to a repository's config from one that could make git run a program.

/// Keys that name no program and no other file to load. `*` stands for any subsection or key.
const HARMLESS_KEYS: &str = "user.name user.email core.repositoryformatversion core.filemode core.bare \
    core.logallrefupdates core.ignorecase core.symlinks core.autocrlf core.eol core.precomposeunicode core.quotepath \
    core.abbrev core.sparsecheckout core.sparsecheckoutcone index.sparse extensions.objectformat extensions.refstorage \
    extensions.worktreeconfig remote.*.fetch remote.*.push remote.*.tagopt remote.*.mirror remote.*.prune \
    remote.*.promisor remote.*.partialclonefilter branch.*.merge branch.*.rebase branch.*.description \
    submodule.active submodule.*.active submodule.*.branch submodule.*.ignore pull.rebase pull.ff push.default \
    push.autosetupremote fetch.prune init.defaultbranch commit.gpgsign tag.gpgsign merge.ff merge.conflictstyle \
    rebase.autostash rebase.autosquash rerere.enabled gc.auto maintenance.auto color.* advice.*";
/// Harmless unless the value names a transport helper, or looks like an option.
const URL_KEYS: &str =
    "remote.*.url remote.*.pushurl submodule.*.url branch.*.remote branch.*.pushremote";

/// One `key = value`.
#[derive(Debug, PartialEq, Eq)]
pub struct GitSetting {
    /// In lower case.
    pub section: String,
    /// As it was written.
    pub subsection: Option<String>,
    /// In lower case.
    pub key: String,
    /// Without its quotes.
    pub value: String,
}

impl GitSetting {
    fn is_one_of(&self, keys: &str) -> bool {
        keys.split(' ').any(|name| {
            match (name.split('.').collect::<Vec<_>>().as_slice(), &self.subsection) {
                ([section, key], None) | ([section, "*", key], Some(_)) => {
                    *section == self.section && (*key == self.key || *key == "*")
                }
                _ => false,
            }
        })
    }

    fn is_harmless(&self, may_be_work_tree: impl Fn(&str) -> bool) -> bool {
        self.is_one_of(HARMLESS_KEYS)
            || (self.is_one_of(URL_KEYS)
                && !self.value.contains("::")
                && !self.value.starts_with('-'))
            || (self.is_one_of("core.worktree") && may_be_work_tree(&self.value))
    }
}

/// Whether `new` differs from `old` only in harmless settings. What cannot be parsed is not harmless.
pub fn is_harmless_git_change(
    old: &[u8],
    new: &[u8],
    may_be_work_tree: impl Fn(&str) -> bool,
) -> bool {
    let others = |bytes| {
        Some(
            parse_git_config(bytes)?
                .into_iter()
                .filter(|setting| !setting.is_harmless(&may_be_work_tree))
                .collect::<Vec<_>>(),
        )
    };
    others(new).is_some_and(|new| Some(new) == others(old))
}

/// Follows git's own parser, and gives up on whatever git might read in another way.
pub fn parse_git_config(bytes: &[u8]) -> Option<Vec<GitSetting>> {
    // One character for each byte, so that no two files that differ read the same.
    let text = std::str::from_utf8(bytes)
        .map_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect(), String::from)
        .replace("\r\n", "\n");
    if text.contains(['\0', '\r']) {
        return None;
    }
    let mut rest = text.as_str();
    let mut settings = Vec::new();
    let mut header = None;
    loop {
        rest = rest.trim_start_matches([' ', '\t', '\n']);
        if rest.is_empty() {
            return Some(settings);
        } else if rest.starts_with(['#', ';']) {
            rest = rest.split_once('\n').map_or("", |(_, next)| next);
        } else if let Some(inside) = rest.strip_prefix('[') {
            rest = inside;
            header = Some(take_header(&mut rest)?);
        } else {
            let (section, subsection) = header.clone()?;
            let key = take_name(&mut rest)?;
            settings.push(GitSetting { section, subsection, key, value: take_value(&mut rest)? });
        }
    }
}

fn take_name(rest: &mut &str) -> Option<String> {
    let (name, after) = rest.split_at(
        rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '-').unwrap_or(rest.len()),
    );
    *rest = after;
    (!name.is_empty()).then(|| name.to_ascii_lowercase())
}

fn take_header(rest: &mut &str) -> Option<(String, Option<String>)> {
    let section = take_name(rest)?;
    let mut subsection = None;
    if let Some(quoted) = rest.strip_prefix(" \"") {
        let mut characters = quoted.chars();
        let name = subsection.insert(String::new());
        loop {
            match characters.next().filter(|c| *c != '\n')? {
                '"' => break,
                '\\' => name.push(characters.next().filter(|c| *c != '\n')?),
                other => name.push(other),
            }
        }
        *rest = characters.as_str();
    }
    *rest = rest.strip_prefix(']')?;
    Some((section, subsection))
}

fn take_value(rest: &mut &str) -> Option<String> {
    *rest = rest.trim_start_matches([' ', '\t']);
    if rest.is_empty() || rest.starts_with('\n') {
        return Some("true".into());
    }
    let mut characters = rest.strip_prefix('=')?.chars();
    let mut value = String::new();
    let mut is_quoted = false;
    let mut is_comment = false;
    while let Some(character) = characters.next().filter(|c| *c != '\n') {
        match character {
            _ if is_comment => {}
            '#' | ';' if !is_quoted => is_comment = true,
            '"' => is_quoted = !is_quoted,
            '\\' => match characters.next()? {
                '\n' => {}
                'n' => value.push('\n'),
                't' => value.push('\t'),
                'b' => value.push('\u{8}'),
                plain @ ('\\' | '"') => value.push(plain),
                _ => return None,
            },
            other => value.push(other),
        }
    }
    *rest = characters.as_str();
    (!is_quoted).then(|| value.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_cannot_hide_behind_a_harmless_key() {
        let old = "[alias]\n\tco = checkout \\\n -q\n";
        let accepts = |added: &str| {
            is_harmless_git_change(old.as_bytes(), format!("{old}{added}").as_bytes(), |_| false)
        };
        assert!(accepts("[User] Name = \"A # B\" ; c\n[remote \"a\\\"]\"]\nurl = ../x\n"));
        for added in [
            "[user]\nname = a # \\\n[core]\nfsmonitor = x\n", "# \\\nx = !run\n",
            "[user] [core] pager = x\n", "[core.x]\nbare = true\n",
            "[remote \"a\"]\nurl = ext::run\n", "[core]\nworktree = /\n", "[user]\nname = \"a\n",
        ] {
            assert!(!accepts(added), "{added}");
        }
    }
}
