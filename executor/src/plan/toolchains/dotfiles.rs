//! Carries a few settings of the user's tools into a cell, such as where packages come from.
//! Each file is written anew from a list of keys, so that no token comes along.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use toolcell_policy::read_settings_file;

use super::{Finder, path_in};
use crate::plan::layout::is_system;

const CARGO_TABLES: [&str; 5] = ["source", "registries", "net", "profile", "alias"];
const MAX_INCLUDE_DEPTH: u8 = 4;

/// A URL with a user name or a query is taken to hold a credential.
fn is_plain_url(value: &str) -> bool {
    !value.contains(['@', '?', '$'])
}

impl Finder<'_> {
    pub(super) fn add_dotfiles(&mut self) {
        self.add_ssh_includes(Path::new("/etc/ssh/ssh_config"), MAX_INCLUDE_DEPTH);
        let Some(home) = self.home.clone() else { return };
        let config = path_in("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        self.add_gitconfig();
        let cargo =
            path_in("CARGO_HOME").unwrap_or_else(|| home.join(".cargo")).join("config.toml");
        let cargo = self.read(&cargo).and_then(|text| cargo_sources(&text));
        let is_registry = |key: &str| key == "registry" || key.ends_with(":registry");
        let npm = self.read(&home.join(".npmrc")).map(|text| kept_lines(&text, is_registry));
        let pip = self.read(&config.join("pip/pip.conf"));
        let pip = pip.map(|text| kept_lines(&text, |key| key == "index-url"));
        let files = [(".cargo/config.toml", cargo), (".npmrc", npm), (".config/pip/pip.conf", pip)];
        let spec = &mut self.layout.spec;
        for (name, text) in files {
            spec.files.extend(text.map(|text| (spec.home.join(name), text.into())));
        }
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
