//! Decides the conditions of `includeIf` for one repository, as git-config(1) describes them.

use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use toolcell_guest::{common_dir_of, git_dir_of, read_small_file};

use super::config::{self, Config, Everything};

/// What the conditions ask about a repository.
pub(crate) struct IncludeContext {
    git_dir: PathBuf,
    branch: Option<String>,
    /// The repository's own settings.
    pub local: Config,
    remote_urls: Vec<String>,
}

impl IncludeContext {
    /// Of the repository that holds `workdir`, or else of one that is yet to be made there.
    pub fn at(workdir: &Path) -> Self {
        let git_dir =
            workdir.ancestors().find_map(git_dir_of).unwrap_or_else(|| workdir.join(".git"));
        let head = read_small_file(&git_dir.join("HEAD")).unwrap_or_default();
        let head = String::from_utf8_lossy(&head);
        let mut local = Config::default();
        local.add(&common_dir_of(&git_dir).join("config"), &Everything);
        let urls = local.values("remote.*.url");
        Self {
            branch: head.trim_end().strip_prefix("ref: refs/heads/").map(String::from),
            remote_urls: urls.map(|url| String::from_utf8_lossy(url).into()).collect(),
            git_dir,
            local,
        }
    }

    /// Whether `condition`, which stands in the file with the real path `file`, holds.
    pub fn meet(&self, condition: &[u8], file: &Path) -> bool {
        let Some((kind, pattern)) = str::from_utf8(condition).ok().and_then(|c| c.split_once(':'))
        else {
            return false;
        };
        match kind {
            "gitdir" | "gitdir/i" => spellings(pattern, file).iter().any(|pattern| {
                matches(&with_all_below(pattern), &self.git_dir, kind == "gitdir/i")
            }),
            "onbranch" => {
                self.branch.iter().any(|name| matches(&with_all_below(pattern), name, false))
            }
            "hasconfig" => pattern.strip_prefix("remote.*.url:").is_some_and(|pattern| {
                self.remote_urls.iter().any(|url| matches(pattern, url, false))
            }),
            _ => false,
        }
    }
}

/// The absolute forms of a pattern for a git folder.
fn spellings(pattern: &str, file: &Path) -> Vec<String> {
    let literal = |dir: &Path| globset::escape(&dir.to_string_lossy());
    if let Some(rest) = pattern.strip_prefix("./") {
        return Vec::from_iter(file.parent().map(|dir| format!("{}/{rest}", literal(dir))));
    }
    let Some(pattern) = config::expand(pattern.as_bytes()) else { return Vec::new() };
    let text = pattern.to_string_lossy();
    if pattern.is_relative() {
        return vec![format!("**/{text}")];
    }
    // git also tries the path by which the user came, which may lead through a link.
    let through_links = pattern.ancestors().find_map(|dir| {
        let rest = text.strip_prefix(dir.to_str()?)?;
        Some(literal(&dir.canonicalize().ok()?) + rest)
    });
    through_links.into_iter().chain([text.into()]).collect()
}

fn with_all_below(pattern: &str) -> String {
    format!("{pattern}{}", if pattern.ends_with('/') { "**" } else { "" })
}

fn matches(pattern: &str, text: impl AsRef<Path>, ignores_case: bool) -> bool {
    let mut glob = GlobBuilder::new(pattern);
    let glob = glob.literal_separator(true).case_insensitive(ignores_case).build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(text))
}
