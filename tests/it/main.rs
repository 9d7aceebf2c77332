//! Drives the real binary on the real kernel. Every test runs as root and as an ordinary user.

#[macro_use]
mod support;

mod approvals;
mod audit;
mod bash;
mod borrowed_caches;
mod broken_tools;
mod broker;
mod caches;
mod call_only;
mod checkouts;
mod claude;
mod codex;
mod commands;
mod containment;
mod credentials;
mod dialects;
mod disk;
mod docs;
mod edit;
mod encodings;
mod endings;
mod example;
mod explanations;
mod fleet;
mod git;
mod git_guards;
mod gitconfig;
mod grants;
mod harmless_writes;
mod hidden;
mod hidden_git;
mod history_commands;
mod history_store;
mod hooks;
mod jobs;
mod large;
mod lifetime;
mod like_the_kernel;
mod limits;
mod log;
mod mcp;
mod names;
mod network;
mod ordinary_work;
mod pictures;
mod plan;
mod protocol;
mod proxy_heads;
mod races;
mod raw;
mod read;
mod requests;
mod restrictions;
mod run;
mod same_file_calls;
mod same_git;
mod search;
mod secrets;
mod settings;
mod socket;
mod spared_commands;
mod spared_files;
mod subfolder;
mod system_calls;
mod terminals;
mod toolchains;
mod undo;
mod undo_at_random;
mod walls;
mod without_namespaces;

fn main() -> std::process::ExitCode {
    support::run_tests()
}
