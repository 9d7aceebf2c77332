//! The three answers to a call.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What becomes of a call. A greater one is stricter.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It runs.
    Allow,
    /// It runs if the user agrees.
    Ask,
    /// It does not run.
    Deny,
}
