//! Drives the real binary on the real kernel. Every test runs as root and as an ordinary user.

#[macro_use]
mod support;

mod approvals;
mod bash;
mod broker;
mod commands;
mod docs;
mod edit;
mod example;
mod git;
mod hidden;
mod hooks;
mod jobs;
mod lifetime;
mod limits;
mod ordinary_work;
mod plan;
mod protocol;
mod read;
mod run;
mod search;
mod settings;
mod walls;
