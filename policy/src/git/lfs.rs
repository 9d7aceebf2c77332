//! The hooks that git-lfs installs whenever it runs in a repository.

const HOOKS: [&str; 4] = ["pre-push", "post-checkout", "post-commit", "post-merge"];

/// Whether `content` does nothing but call the installed git-lfs, or say that there is none. The
/// message differs between versions.
pub fn is_git_lfs_hook(name: &str, content: &[u8]) -> bool {
    let message = || {
        let text = std::str::from_utf8(content).ok()?;
        let text = text.strip_prefix("#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { ")?;
        let text = text
            .strip_prefix("echo >&2 \"")
            .or_else(|| text.strip_prefix("printf >&2 \"\\n%s\\n\\n\" \""))?;
        text.strip_suffix(&format!("\"; exit 2; }}\ngit lfs {name} \"$@\"\n"))
    };
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " '.,-/()".contains(letter);
    HOOKS.contains(&name)
        && message().is_some_and(|message| message.replace("\\n", "").chars().all(is_plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_can_be_added_to_the_hook() {
        let hook = |message: &str, end: &str| {
            format!(
                "#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || {{ echo >&2 \"{message}\"; exit 2; }}\ngit lfs pre-push \"$@\"\n{end}"
            )
        };
        assert!(is_git_lfs_hook(
            "pre-push",
            hook("\\nNo 'git-lfs' (see .git/hooks).\\n", "").as_bytes()
        ));
        assert!(!is_git_lfs_hook("post-merge", hook("", "").as_bytes()));
        for (message, end) in
            [("$(x)", ""), ("`x`", ""), ("\"; x; \"", ""), ("\\", ""), ("", "x\n")]
        {
            assert!(!is_git_lfs_hook("pre-push", hook(message, end).as_bytes()), "{message} {end}");
        }
    }
}
