//! Runs a real agent against a scripted model, in a network namespace that has only loopback.

use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;

use super::tools::installed;
use super::{Value, World, json};

const MODEL: &str = include_str!("../../data/scripted_model.py");
const CODEX_CONFIG: &str = r#"model_provider = "scripted"
check_for_update_on_startup = false
[model_providers.scripted]
name = "scripted"
base_url = "http://127.0.0.1:8080/v1"
env_key = "OPENAI_API_KEY"
"#;

pub struct Agent<'a> {
    world: &'a World,
    /// Holds `bin` and `node_modules`.
    pub installed: PathBuf,
    /// For each text that the terminal shows, the keys to type then. Without any there is no terminal.
    pub typing: Vec<(&'a str, &'a str)>,
    /// A file with a certificate and its key, with which the model also answers over TLS.
    pub certificate: Option<PathBuf>,
}

/// What the script of `tests/data/scripted_model.py` printed.
pub struct Transcript(pub Value);

impl<'a> Agent<'a> {
    pub fn new(world: &'a World) -> Self {
        let installed = installed(world, "agents", "bin/claude", "ci/install-agents");
        world.write(world.home.join(".codex/config.toml"), CODEX_CONFIG);
        let first_start_is_over = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": ["made-up-key"]},
            "projects": {world.work.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
        });
        world.write(world.home.join(".claude.json"), first_start_is_over.to_string());
        Self { world, installed, typing: Vec::new(), certificate: None }
    }

    /// `command` is for bash, with toolcell and the agents on `PATH`. `scripts` has the model's calls.
    pub fn run(&self, command: &str, scripts: Value) -> Transcript {
        let Self { world, installed, typing, certificate } = self;
        let binary = PathBuf::from(world.installed_binary());
        let temporary = world.write(world.scratch.path().join("tmp/.keep"), "").with_file_name("");
        let dirs = [&world.outside, binary.parent().unwrap(), &installed.join("bin")];
        let path = format!(
            "{}:/usr/local/bin:/usr/bin:/bin",
            std::env::join_paths(dirs).unwrap().display()
        );
        // The capabilities serve to bring up loopback.
        let is_root = world.sh("id -u").trim() == "0";
        let as_user = if is_root { &[][..] } else { &["--map-current-user", "--keep-caps"] };
        let argv = ["setpriv", "--ambient-caps=-all", "--inh-caps=-all", "bash", "-c", command];
        let mut unshare = world.command("unshare");
        unshare.args(as_user).args(["--net", "python3", "-c", MODEL]);
        unshare.env("PATH", path).env("IS_SANDBOX", "1").env("CLAUDE_CODE_TMPDIR", temporary);
        let mut model = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let plan =
            json!({"argv": argv, "scripts": scripts, "typing": typing, "certificate": certificate});
        model.stdin.take().unwrap().write_all(plan.to_string().as_bytes()).unwrap();
        Transcript(serde_json::from_slice(&model.wait_with_output().unwrap().stdout).unwrap())
    }
}

impl Transcript {
    /// What the model was told of each call of the script for `word`, all of which it must have made.
    #[track_caller]
    pub fn results<const COUNT: usize>(&self, word: &str) -> [&str; COUNT] {
        let results = self.0["results"][word].as_array().into_iter().flatten();
        let results = Vec::from_iter(results.map(|result| result.as_str().unwrap()));
        results
            .try_into()
            .unwrap_or_else(|results| panic!("{word} got {results:#?}\n{}", self.output()))
    }

    pub fn tools(&self, word: &str) -> Vec<&str> {
        self.0["tools"][word].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect()
    }

    /// All that was ever sent to the model.
    pub fn requests(&self) -> String {
        self.0["requests"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect()
    }

    pub fn output(&self) -> String {
        [&self.0["stdout"], &self.0["stderr"]].map(|text| text.as_str().unwrap()).concat()
    }

    pub fn status(&self) -> i64 {
        self.0["status"].as_i64().unwrap()
    }
}
