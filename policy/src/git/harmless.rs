//! Tells a harmless change to a repository's config from one that could make git run a program, or
//! write outside the repository.

use super::config::{GitEntry, parse_git_entries};

/// The values that a harmless key may have. git may give a meaning to others one day, as it gave
/// `extensions.refStorage` a path.
enum Values {
    /// A switch, a number, a colour or one of a few words.
    Words,
    OneOf(&'static [&'static str]),
    /// A branch, a refspec or a pattern.
    Name,
    /// A remote's name, a path, or a URL that needs no helper from outside git.
    Url,
    /// Shown or stored, and never acted on.
    Text,
}

/// Keys that name no program and no other file to load.
const HARMLESS: &[(Values, &str)] = &[
    (
        Values::Words,
        "core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase
        core.symlinks core.autocrlf core.eol core.precomposeunicode core.quotepath core.abbrev
        core.sparsecheckout core.sparsecheckoutcone index.sparse extensions.worktreeconfig
        remote.*.mirror remote.*.prune remote.*.promisor branch.*.rebase submodule.*.active
        submodule.*.ignore pull.rebase pull.ff push.default push.autosetupremote fetch.prune
        commit.gpgsign tag.gpgsign merge.ff merge.conflictstyle rebase.autostash rebase.autosquash
        rerere.enabled gc.auto maintenance.auto color.* color.*.* advice.*",
    ),
    (Values::OneOf(&["sha1", "sha256"]), "extensions.objectformat"),
    (Values::OneOf(&["files", "reftable"]), "extensions.refstorage"),
    (Values::OneOf(&["--tags", "--no-tags"]), "remote.*.tagopt"),
    (
        Values::Name,
        "remote.*.fetch remote.*.push remote.*.partialclonefilter branch.*.merge submodule.active
        submodule.*.branch init.defaultbranch",
    ),
    (
        Values::Url,
        "remote.*.url remote.*.pushurl submodule.*.url branch.*.remote branch.*.pushremote",
    ),
    (Values::Text, "user.name user.email branch.*.description"),
];

/// For any other scheme, git runs a program of that name.
const SCHEMES: [&str; 9] =
    ["http", "https", "ssh", "git", "file", "ftp", "ftps", "git+ssh", "ssh+git"];

impl Values {
    fn include(&self, value: &[u8]) -> bool {
        let is_name = !value.starts_with(b"-") && !value.iter().any(u8::is_ascii_control);
        let start = |end: &[u8]| value.windows(end.len()).position(|part| part == end);
        // As git reads it, a helper's name is letters, digits and `+-.`, so `[::1]` is none.
        let helper_before = |end: &[u8]| {
            let is_in_scheme = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
            start(end).map(|at| &value[..at]).filter(|name| name.iter().all(is_in_scheme))
        };
        match self {
            Self::Words => {
                value.iter().all(|byte| byte.is_ascii_alphanumeric() || b" -,#".contains(byte))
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
            Self::Text => true,
        }
    }
}

impl GitEntry {
    fn is_harmless(&self, may_be_work_tree: impl Fn(&str) -> bool) -> bool {
        let value = self.value.as_deref().unwrap_or(b"true");
        if self.is_one_of("core.worktree") {
            return std::str::from_utf8(value).is_ok_and(may_be_work_tree);
        }
        HARMLESS.iter().any(|(values, names)| self.is_one_of(names) && values.include(value))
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
