//! Drives the real binary on the real kernel. Every test runs as root and as an ordinary user.

#[macro_use]
mod support;

mod approvals;
mod audit;
mod bash;
mod broker;
mod caches;
mod commands;
mod containment;
mod dialects;
mod docs;
mod edit;
mod encodings;
mod example;
mod fleet;
mod git;
mod grants;
mod hidden;
mod hooks;
mod jobs;
mod large;
mod lifetime;
mod limits;
mod mcp;
mod network;
mod ordinary_work;
mod pictures;
mod plan;
mod protocol;
mod proxy_heads;
mod races;
mod read;
mod run;
mod search;
mod secrets;
mod settings;
mod socket;
mod terminals;
mod toolchains;
mod walls;
mod without_namespaces;
