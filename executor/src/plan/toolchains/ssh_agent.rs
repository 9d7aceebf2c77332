//! Gives a cell the user's ssh agent, and the public files that go with it. The keys stay outside.

use std::path::Path;

use super::Finder;
use crate::plan::Environment;
use crate::plan::environment::path_in;

const VARIABLE: &str = "SSH_AUTH_SOCK";

impl Finder<'_> {
    /// Returns the variable that names its socket.
    pub(super) fn add_ssh_agent(&mut self) -> Environment {
        let Some(dir) = self.home.as_ref().map(|home| home.join(".ssh")) else {
            return self.add_agents_socket();
        };
        let entries = dir.read_dir().into_iter().flatten().flatten();
        let keys =
            entries.map(|entry| entry.path()).filter(|it| it.extension() == Some("pub".as_ref()));
        let known_hosts = dir.join("known_hosts");
        if let Some(denial) = self.walls.deny_on_read(&known_hosts, false) {
            self.layout.warnings.push(format!(
                "the rule {} hides known_hosts, so ssh cannot check any host",
                denial.rule
            ));
        }
        for file in keys.chain([known_hosts, dir.join("allowed_signers")]) {
            self.show_file(&file);
        }
        self.add_agents_socket()
    }

    fn add_agents_socket(&mut self) -> Environment {
        let Some(named) = path_in(VARIABLE) else {
            let why = format!("the cell gets no ssh agent, since {VARIABLE} is not set");
            self.layout.warnings.push(why);
            return Environment::new();
        };
        let real = self.layout.grant_socket(&named);
        real.map(|real| (VARIABLE.into(), real.into())).into_iter().collect()
    }

    pub(super) fn show_file(&mut self, file: &Path) {
        if let Some(real) = self.resolve(file).filter(|real| real.is_file()) {
            self.show(&real);
            self.link(file, &real);
        }
    }
}
