//! The subcommands for people. Each returns the status to exit with.

pub mod cache;
pub mod check;
pub mod doctor;
pub mod explain;
pub mod history;
pub mod init;
pub mod log;
pub mod run;
pub mod serve;
