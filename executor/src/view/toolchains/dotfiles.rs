//! Carries a few settings of the user's tools into a cell: who commits, and where packages come from.
//! Each file is written anew from a list of keys, so that no token comes along.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolcell_policy::{GitSetting, parse_git_config, read_settings_file};

use super::{Finder, path_in};
use crate::view::layout::{host_home, is_system};

const GIT_KEYS: [(&str, &str); 3] =
    [("user", "name"), ("user", "email"), ("init", "defaultbranch")];
const GIT_VARIABLES_IN_PLACE_OF_KEYS: [(&str, &str); 2] =
    [("GIT_AUTHOR_NAME", "name"), ("GIT_AUTHOR_EMAIL", "email")];
const CARGO_TABLES: [&str; 5] = ["source", "registries", "net", "profile", "alias"];
const MAX_INCLUDE_DEPTH: u8 = 4;

fn config_dir(home: &Path) -> PathBuf {
    path_in("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"))
}

/// A URL with a user name or a query is taken to hold a credential.
fn is_plain_url(value: &str) -> bool {
    !value.contains(['@', '?', '$'])
}

/// The patterns that the user's git ignores everywhere.
pub(crate) fn global_git_ignores(files: &[(PathBuf, Vec<u8>)]) -> Vec<u8> {
    let ignores = files.iter().find(|(path, _)| path.ends_with(".config/git/ignore"));
    ignores.map_or_else(Vec::new, |(_, patterns)| [&patterns[..], b"\n"].concat())
}

impl Finder<'_> {
    pub(super) fn add_dotfiles(&mut self) {
        self.add_ssh_includes(Path::new("/etc/ssh/ssh_config"), MAX_INCLUDE_DEPTH);
        let Some(home) = host_home() else { return };
        let config = config_dir(&home);
        let git_files = path_in("GIT_CONFIG_GLOBAL").map_or_else(
            || vec![config.join("git/config"), home.join(".gitconfig")],
            |file| vec![file],
        );
        let git: Vec<GitSetting> =
            git_files.iter().flat_map(|file| self.git_settings(file, MAX_INCLUDE_DEPTH)).collect();
        let ignores =
            git.iter().rfind(|setting| setting.section == "core" && setting.key == "excludesfile");
        let ignores =
            ignores.map_or(Some(config.join("git/ignore")), |setting| self.expand(&setting.value));
        let cargo =
            path_in("CARGO_HOME").unwrap_or_else(|| home.join(".cargo")).join("config.toml");
        let files = [
            (".gitconfig", Some(git_identity(&git))),
            (".config/git/ignore", ignores.and_then(|file| self.read(&file))),
            (".cargo/config.toml", self.read(&cargo).and_then(|text| cargo_sources(&text))),
            (
                ".npmrc",
                self.read(&home.join(".npmrc")).map(|text| {
                    kept_lines(&text, |key| key == "registry" || key.ends_with(":registry"))
                }),
            ),
            (
                ".config/pip/pip.conf",
                self.read(&config.join("pip/pip.conf"))
                    .map(|text| kept_lines(&text, |key| key == "index-url")),
            ),
        ];
        let spec = &mut self.layout.spec;
        spec.files.extend(
            files.into_iter().filter_map(|(name, text)| Some((spec.home.join(name), text?.into()))),
        );
    }

    fn read(&self, file: &Path) -> Option<String> {
        read_settings_file(&self.resolve(file)?).ok().flatten()
    }

    fn git_settings(&self, file: &Path, depth: u8) -> Vec<GitSetting> {
        let settings = self.read(file).and_then(|text| parse_git_config(text.as_bytes()));
        let mut all = Vec::new();
        for setting in settings.into_iter().flatten() {
            // Of the conditions, only the usual one: a folder that holds the repository.
            let folder = setting.subsection.as_deref().and_then(|condition| {
                self.expand(condition.strip_prefix("gitdir:")?.trim_end_matches('*'))
            });
            let applies = setting.section == "include"
                || (setting.section == "includeif"
                    && folder.is_some_and(|dir| self.layout.workdir.starts_with(dir)));
            match self
                .expand(&setting.value)
                .filter(|_| applies && setting.key == "path" && depth > 0)
            {
                Some(included) => all
                    .extend(self.git_settings(&file.with_file_name("").join(included), depth - 1)),
                None => all.push(setting),
            }
        }
        all
    }

    /// ssh refuses an included file that belongs neither to root nor to the user, and in a cell root's
    /// files belong to nobody. So it gets copies that are the user's.
    fn add_ssh_includes(&mut self, file: &Path, depth: u8) {
        let text = self.read(file).filter(|_| depth > 0).unwrap_or_default();
        let patterns = text.lines().filter_map(|line| {
            let (keyword, patterns) = line.trim().split_once(char::is_whitespace)?;
            keyword.eq_ignore_ascii_case("include").then(|| patterns.split_whitespace())
        });
        let patterns = patterns.flatten().map(|pattern| Path::new("/etc/ssh").join(pattern));
        for included in
            patterns.filter_map(|pattern| glob::glob(pattern.to_str()?).ok()).flatten().flatten()
        {
            let is_public = |real: &PathBuf| {
                is_system(real) && real.metadata().is_ok_and(|file| file.mode() & 0o004 != 0)
            };
            if let Some((real, text)) =
                self.resolve(&included).filter(is_public).zip(self.read(&included))
            {
                self.add_ssh_includes(&real, depth - 1);
                self.layout.spec.replaced.push((real, text.into()));
            }
        }
    }
}

fn git_identity(settings: &[GitSetting]) -> String {
    // An empty helper drops those that the system's config names.
    let mut text = String::from("[credential]\n\thelper =\n");
    for (section, key) in GIT_KEYS {
        let configured = settings.iter().rfind(|setting| {
            setting.section == section && setting.subsection.is_none() && setting.key == key
        });
        let variable = GIT_VARIABLES_IN_PLACE_OF_KEYS.iter().find(|(_, replaced)| *replaced == key);
        let value = variable
            .and_then(|(name, _)| std::env::var(name).ok())
            .or(configured.map(|setting| setting.value.clone()));
        if let Some(value) = value {
            let quoted = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
            text.push_str(&format!("[{section}]\n\t{key} = \"{quoted}\"\n"));
        }
    }
    text
}

/// The section headers of an INI file, and the lines with a wanted key and a plain URL.
fn kept_lines(text: &str, is_wanted: impl Fn(&str) -> bool) -> String {
    let is_kept = |line: &&str| match line.split_once('=') {
        Some((key, value)) => is_wanted(key.trim()) && is_plain_url(value),
        None => line.starts_with('[') && line.trim_end().ends_with(']'),
    };
    text.lines().filter(is_kept).flat_map(|line| [line, "\n"]).collect()
}

fn cargo_sources(text: &str) -> Option<String> {
    fn drop_credentials(table: &mut toml::Table) {
        table.retain(|key, value| {
            value.as_table_mut().map(drop_credentials);
            !["token", "secret-key", "credential-provider"].contains(&key)
                && value.as_str().is_none_or(is_plain_url)
        });
    }
    let mut config: toml::Table = text.parse().ok()?;
    config.retain(|key, _| CARGO_TABLES.contains(&key));
    drop_credentials(&mut config);
    Some(config.to_string())
}
