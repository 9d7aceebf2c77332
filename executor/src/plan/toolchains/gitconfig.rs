//! The cell's `.gitconfig`: what the host's git would use in this repository, from a list of keys.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use toolcell_guest::{USER_EXCLUDES, read_small_file};

use super::Finder;
use crate::plan::git::conditions::IncludeContext;
use crate::plan::git::config;
use crate::plan::git::config::{Config, Scope};

/// Who commits, and what changes the outcome of everyday commands. None can hold a secret.
const KEYS: &str = "user.name user.email author.name author.email committer.name committer.email
    init.defaultbranch core.autocrlf core.eol pull.rebase pull.ff merge.ff merge.conflictstyle
    push.default push.autosetupremote rebase.autosquash rebase.autostash";
/// With the user's ssh agent, a cell can sign as the host does.
const SSH_SIGNING_KEYS: &str =
    "gpg.format user.signingkey commit.gpgsign tag.gpgsign gpg.ssh.allowedsignersfile";
const VARIABLES_IN_PLACE_OF_KEYS: [(&str, &str); 2] =
    [("GIT_AUTHOR_NAME", "user.name"), ("GIT_AUTHOR_EMAIL", "user.email")];
const CANNOT_SIGN: &str = "this repository's config signs commits, which fails in a cell that does not \
    have your key; commit with --no-gpg-sign, and sign afterwards on the host with \
    `git rebase --gpg-sign --force-rebase UPSTREAM`. With gpg.format=ssh, --ssh-agent lets it sign";
const UNSIGNED: &str = "your git config signs commits or tags, but a cell does not have your key, so \
    those made in it are unsigned; sign commits afterwards on the host with \
    `git rebase --gpg-sign --force-rebase UPSTREAM`. With gpg.format=ssh, --ssh-agent lets it sign";

struct AsOnTheHost<'a> {
    finder: &'a Finder<'a>,
    repository: &'a IncludeContext,
}

impl Scope for AsOnTheHost<'_> {
    fn locate(&self, file: &Path) -> Option<PathBuf> {
        self.finder.resolve(file)
    }

    fn holds(&self, condition: &[u8], file: &Path) -> bool {
        self.repository.meet(condition, file)
    }
}

impl Finder<'_> {
    pub(super) fn add_gitconfig(&mut self) {
        let repository = IncludeContext::at(&self.layout.workdir);
        let scope = AsOnTheHost { finder: self, repository: &repository };
        let mut user = Config::default();
        config::user_files().iter().for_each(|file| user.add(file, &scope));
        let ignores = match user.values("core.excludesfile").next_back() {
            Some(named) => config::expand(named),
            None => config::user_dir().map(|dir| dir.join("ignore")),
        };
        let ignores = ignores.and_then(|file| read_small_file(&self.resolve(&file)?).ok());
        let last = |key| repository.local.last(key).or_else(|| user.last(key));
        let can_sign = self.has_ssh_agent && last("gpg.format") == Some(b"ssh");
        let public_key = last("user.signingkey").filter(|key| can_sign && key.ends_with(b".pub"));
        public_key.and_then(config::expand).inspect(|file| self.show_file(file));
        let is_lost = |key| {
            !can_sign && user.is_on(key) == Some(true) && repository.local.is_on(key).is_none()
        };
        if !repository.local.entries.is_empty()
            && (is_lost("commit.gpgsign") || is_lost("tag.gpgsign"))
        {
            self.layout.warnings.push(UNSIGNED.into());
        }
        if !can_sign && repository.local.is_on("commit.gpgsign") == Some(true) {
            self.layout.warnings.push(CANNOT_SIGN.into());
        }
        let spec = &mut self.layout.spec;
        spec.files.push((spec.home.join(".gitconfig"), carried_over(&user, can_sign)));
        spec.files.extend(ignores.map(|patterns| (spec.home.join(USER_EXCLUDES), patterns)));
    }
}

fn carried_over(user: &Config, can_sign: bool) -> Vec<u8> {
    // An empty helper drops those that the system's config names.
    let mut text = b"[credential]\n\thelper =\n".to_vec();
    let signing = SSH_SIGNING_KEYS.split_whitespace().filter(|_| can_sign);
    for name in KEYS.split_whitespace().chain(signing) {
        let variable = VARIABLES_IN_PLACE_OF_KEYS.iter().find(|(_, replaced)| *replaced == name);
        let given =
            variable.and_then(|(name, _)| std::env::var_os(name)).map(OsStringExt::into_vec);
        if let Some(value) = given.or_else(|| user.last(name).map(Vec::from)) {
            text.extend(setting(name, &value));
        }
    }
    text.extend(lfs_filter(user).unwrap_or_default().bytes());
    text
}

fn setting(name: &str, value: &[u8]) -> Vec<u8> {
    let escaped = value.iter().flat_map(|&byte| match byte {
        b'\\' | b'"' => vec![b'\\', byte],
        b'\n' => b"\\n".into(),
        _ => vec![byte],
    });
    let (section, key) = name.rsplit_once('.').unwrap_or_default();
    format!("[{section}]\n\t{key} = \"").bytes().chain(escaped).chain(*b"\"\n").collect()
}

/// What `git lfs install` writes. The user's own commands are not copied, since they could hold anything.
fn lfs_filter(user: &Config) -> Option<String> {
    let smudge = user.last("filter.lfs.process").or_else(|| user.last("filter.lfs.smudge"));
    let smudge = smudge.filter(|command| !command.is_empty())?;
    let skips = smudge.split(|&byte| byte == b' ').any(|word| word == b"--skip");
    let skip = if skips { " --skip" } else { "" };
    Some(format!(
        "[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n\tsmudge = git-lfs smudge{skip} -- %f\n\
         \tprocess = git-lfs filter-process{skip}\n\trequired = true\n"
    ))
}
