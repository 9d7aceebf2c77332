//! Carries a few settings of the user's tools into a cell: who commits, and where packages come from.
//! Each file is written anew from a list of keys, so that no token comes along.

use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolcell_policy::read_settings_file;

use super::{Finder, path_in};
use crate::git::config::{self as git_config, Config, Scope};
use crate::judge::USER_EXCLUDES;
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

impl Scope for Finder<'_> {
    fn locate(&self, file: &Path) -> Option<PathBuf> {
        self.resolve(file)
    }

    /// Of the conditions, only the usual one: a folder that holds the repository.
    fn holds(&self, condition: &[u8]) -> bool {
        let pattern =
            std::str::from_utf8(condition).ok().and_then(|text| text.strip_prefix("gitdir:"));
        let folder = pattern.and_then(|pattern| self.expand(pattern.trim_end_matches('*')));
        folder.is_some_and(|dir| self.layout.workdir.starts_with(dir))
    }
}

impl Finder<'_> {
    pub(super) fn add_dotfiles(&mut self) {
        self.add_ssh_includes(Path::new("/etc/ssh/ssh_config"), MAX_INCLUDE_DEPTH);
        let Some(home) = host_home() else { return };
        let config = config_dir(&home);
        let mut git = Config::default();
        git_config::user_files().iter().for_each(|file| git.add(file, self));
        let ignores = match git.values("core.excludesfile").next_back() {
            Some(named) => git_config::expand(named),
            None => git_config::user_dir().map(|dir| dir.join("ignore")),
        };
        let ignores = ignores.and_then(|file| git_config::read(&self.resolve(&file)?).ok());
        let cargo =
            path_in("CARGO_HOME").unwrap_or_else(|| home.join(".cargo")).join("config.toml");
        let files = [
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
        spec.files.push((spec.home.join(".gitconfig"), git_identity(&git)));
        spec.files.extend(ignores.map(|patterns| (spec.home.join(USER_EXCLUDES), patterns)));
        spec.files.extend(
            files.into_iter().filter_map(|(name, text)| Some((spec.home.join(name), text?.into()))),
        );
    }

    fn read(&self, file: &Path) -> Option<String> {
        read_settings_file(&self.resolve(file)?).ok().flatten()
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

fn git_identity(config: &Config) -> Vec<u8> {
    // An empty helper drops those that the system's config names.
    let mut text = b"[credential]\n\thelper =\n".to_vec();
    for (section, key) in GIT_KEYS {
        let variable = GIT_VARIABLES_IN_PLACE_OF_KEYS.iter().find(|(_, replaced)| *replaced == key);
        let configured = || config.values(&format!("{section}.{key}")).next_back().map(Vec::from);
        let given =
            variable.and_then(|(name, _)| std::env::var_os(name)).map(OsStringExt::into_vec);
        if let Some(value) = given.or_else(configured) {
            text.extend(format!("[{section}]\n\t{key} = \"").bytes());
            for byte in value {
                match byte {
                    b'\\' | b'"' => text.extend([b'\\', byte]),
                    b'\n' => text.extend(b"\\n"),
                    _ => text.push(byte),
                }
            }
            text.extend(b"\"\n");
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
