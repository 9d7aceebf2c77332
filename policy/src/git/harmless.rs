//! Tells a harmless change to a repository's config from one that could make git run a program, or
//! write outside the repository.

use super::config::{GitEntry, parse_git_entries};
use super::harmless_keys::{HARMLESS, Values};

const ALIASED_COMMANDS: &str = "add blame branch checkout cherry-pick commit diff log reset restore show stash status switch tag";
const ALIASED_ARGUMENTS: &str =
    "-1 -A -a -b -m -p -s -sb -v -vv -- --abbrev-commit --all --amend --cached
    --decorate --graph --no-edit --oneline --short --staged --stat HEAD list pop";

/// For any other scheme, git runs a program of that name.
const SCHEMES: [&str; 9] =
    ["http", "https", "ssh", "git", "file", "ftp", "ftps", "git+ssh", "ssh+git"];

impl Values {
    fn include(&self, value: &[u8], subsection: Option<&[u8]>) -> bool {
        let is_name = !value.starts_with(b"-") && !value.iter().any(u8::is_ascii_control);
        let start = |end: &[u8]| value.windows(end.len()).position(|part| part == end);
        // As git reads it, a helper's name is letters, digits and `+-.`, so `[::1]` is none.
        let helper_before = |end: &[u8]| {
            let is_in_scheme = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
            start(end).map(|at| &value[..at]).filter(|name| name.iter().all(is_in_scheme))
        };
        match self {
            Self::Words => {
                value.iter().all(|byte| byte.is_ascii_alphanumeric() || b" -,#._:=+".contains(byte))
            }
            Self::OneOf(words) => words.iter().any(|word| word.as_bytes() == value),
            Self::Name => is_name,
            Self::Url => {
                let is_known =
                    |scheme: &[u8]| SCHEMES.iter().any(|known| known.as_bytes() == scheme);
                is_name
                    && helper_before(b"::").is_none()
                    && helper_before(b"://").is_none_or(is_known)
            }
            Self::Urls => {
                value.split(u8::is_ascii_whitespace).all(|url| Self::Url.include(url, None))
            }
            Self::Text => true,
            Self::OneLineFormat => {
                let mut placeholders = value.split(|&byte| byte == b'%').skip(1);
                is_name
                    && placeholders
                        .all(|rest| rest.first().is_some_and(|letter| b"acdDhHs".contains(letter)))
            }
            Self::PlainAlias => {
                let is_in = |list: &str, word: &[u8]| {
                    list.split_whitespace().any(|listed| listed.as_bytes() == word)
                };
                let mut words = value.split(|&byte| byte == b' ');
                words.next().is_some_and(|name| is_in(ALIASED_COMMANDS, name))
                    && words.all(|word| is_in(ALIASED_ARGUMENTS, word))
            }
            // The rest of a URL follows it, so it must be past the point where a helper could be named.
            Self::Rewritten => subsection.is_some_and(|start| {
                Self::Url.include(start, None)
                    && (start.contains(&b'@')
                        || start.starts_with(b"/")
                        || start.windows(3).any(|part| part == b"://"))
            }),
        }
    }
}

impl GitEntry {
    fn is_harmless(&self, may_be_work_tree: impl Fn(&str) -> bool) -> bool {
        let value = self.value.as_deref().unwrap_or(b"true");
        if self.is_one_of("core.worktree") {
            return std::str::from_utf8(value).is_ok_and(may_be_work_tree);
        }
        HARMLESS
            .iter()
            .any(|(values, names)| self.is_one_of(names) && values.include(value, self.parts().1))
    }
}

/// Whether `new` differs from `old` only in harmless settings. What cannot be parsed is not harmless.
pub fn is_harmless_git_change(
    old: &[u8],
    new: &[u8],
    may_be_work_tree: impl Fn(&str) -> bool,
) -> bool {
    let others = |bytes| {
        let mut entries = parse_git_entries(bytes)?;
        entries.retain(|entry| !entry.is_harmless(&may_be_work_tree));
        Some(entries)
    };
    others(new).is_some_and(|new| Some(new) == others(old))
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
        for added in [
            "[User] Name = \"A # B\" ; c\n[remote \"a\\\"]\"]\nurl = ../x\n",
            "[branch.main]\nremote = origin\n[color.diff]\nold = \"#ff0000 bold\"\n",
            "[alias]\nlg = log --oneline --graph\n[submodule \"a\"]\nupdate = merge\n",
            "[url \"git@example.invalid:\"]\ninsteadOf = https://example.invalid/\n",
            "[remote \"a\"]\nurl = ssh://git@[::1]/x\nurl = git@example.invalid:a::b\n",
        ] {
            assert!(accepts(added), "{added}");
        }
        for added in [
            "[user]\nname = a # \\\n[core]\nfsmonitor = x\n",
            "# \\\nx = !run\n",
            "[user] [core] pager = x\n",
            "[core.x]\nbare = true\n",
            "[remote \"a\"]\nurl = ext::run\n",
            "[remote \"a\"]\nurl = helper://x\n",
            "[core]\nworktree = /\n",
            "[alias]\nx = rebase -x run\n",
            "[alias]\nx = log --output x\n",
            "[submodule \"a\"]\nupdate = !run\n",
            "[url \"ext:\"]\ninsteadOf = https\n",
            "[url \"helper\"]\ninsteadOf = https\n",
            "[rebase]\ninstructionFormat = %s%nexec run\n",
            "[remotes]\nall = a --upload-pack=run\n",
            "[protocol \"ext\"]\nallow = always\n",
            "[filter \"lfs\"]\nclean = git-lfs clean -- %f && run\n",
            "[user]\nname = \"a\n",
            "[core]\nbare = /path\n",
            "[extensions]\nrefStorage = files:///other/.git\n",
            "[color \"x\0\"]\nui = true\n",
        ] {
            assert!(!accepts(added), "{added}");
        }
    }

    #[test]
    fn values_that_only_look_alike_differ() {
        let with = |value: &[u8]| [b"[core]\nhooksPath = ", value, b"\n"].concat();
        let is_same = |old, new| is_harmless_git_change(&with(old), &with(new), |_| false);
        assert!(is_same(b"hk", b"\"hk\"  # the same"));
        for (old, new) in [
            (&b"hk"[..], &b"\"hk \""[..]),
            (b"hk", b"hk\x0c"),
            (b"hk", "hk\u{a0}".as_bytes()),
            ("h\u{e9}".as_bytes(), b"h\xe9"),
            (b"h\xe8", b"h\xe9"),
        ] {
            assert!(!is_same(old, new), "{}", new.escape_ascii());
        }
    }
}
