//! Runs the tests in two tiers, and names each one that it leaves out.
//!
//! The first tier needs only what the README names: Rust, a C compiler, git and Python. A test that needs
//! more says so with `#[needs(...)]`, and runs under `--include-ignored`. One that needs namespaces also
//! runs without that flag, wherever the host grants them.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::LazyLock;

use libtest_mimic::{Arguments, Trial};

use super::{Who, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// User namespaces, with mounts in them.
    Namespaces,
    /// Claude Code, its SDK and Codex, as `ci/install-agents` installs them.
    Agents,
    Chromium,
    Curl,
    Debuggers,
    GitLfs,
    Java,
    Make,
    /// What `ci/install-network-programs` installs, with `openssl` and `ip`.
    Network,
    Node,
    OpenSsl,
    Pip,
    /// `pgrep` and its kin.
    Procps,
    Pytest,
    /// To run it as root, uid 0 of a user namespace will not do.
    RealRoot,
    Ripgrep,
    Ssh,
    Uv,
}

/// Declared by [`as_both`] and its kin.
pub struct Test {
    pub path: &'static str,
    pub who: Who,
    pub needs: &'static [&'static [Need]],
    pub body: fn(&World),
}

inventory::collect!(Test);

/// Asked of another program than ours, so that no fault of toolcell's can switch its own tests off.
fn has_namespaces(who: Who) -> bool {
    fn probe(who: Who) -> bool {
        let world = World::new(who);
        let mut unshare = world.command("unshare");
        unshare.args([
            "--user", "--map-root-user", "--mount", "--net", "--pid", "--fork", "--mount-proc",
            "true",
        ]);
        unshare.output().expect("util-linux is installed").status.success()
    }
    static AS_ROOT: LazyLock<bool> = LazyLock::new(|| probe(Who::Root));
    static AS_USER: LazyLock<bool> = LazyLock::new(|| probe(Who::User));
    if who == Who::Root { *AS_ROOT } else { *AS_USER }
}

impl Test {
    fn name(&self) -> &'static str {
        self.path.split_once("::").map_or(self.path, |(_crate, name)| name)
    }

    fn unmet_needs(&self) -> Vec<Need> {
        let mut needs = self.needs.concat();
        // Only in a namespace can an ordinary user play root.
        let plays_root = self.who == Who::Root && !nix::unistd::geteuid().is_root();
        needs.extend(plays_root.then_some(Need::Namespaces));
        needs.retain(|&need| need != Need::RealRoot || plays_root);
        needs.retain(|&need| need != Need::Namespaces || !has_namespaces(self.who));
        needs.sort();
        needs.dedup();
        needs
    }
}

pub fn run_tests() -> ExitCode {
    let arguments = Arguments::from_args();
    let mut tests: Vec<&'static Test> = inventory::iter::<Test>.into_iter().collect();
    tests.sort_by_key(|test| test.path);
    let mut left_out = BTreeMap::<Vec<Need>, Vec<&str>>::new();
    let mut trials = Vec::new();
    for test in tests {
        let unmet = test.unmet_needs();
        let run = move || {
            (test.body)(&World::new(test.who));
            Ok(())
        };
        let trial = Trial::test(test.name(), run).with_ignored_flag(!unmet.is_empty());
        if !arguments.list && !arguments.is_filtered_out(&trial) && arguments.is_ignored(&trial) {
            left_out.entry(unmet).or_default().push(test.name());
        }
        trials.push(trial);
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    if !left_out.is_empty() {
        let count: usize = left_out.values().map(Vec::len).sum();
        println!(
            "NOT RUN: {count} tests of the second tier. `cargo test -- --include-ignored` runs them."
        );
        for (needs, names) in left_out {
            println!("  {} that need {needs:?}:\n    {}", names.len(), names.join("\n    "));
        }
    }
    conclusion.exit_code()
}
