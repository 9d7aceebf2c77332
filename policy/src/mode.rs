//! Claude Code's permission modes.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What runs without a question.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "&str")]
pub enum Mode {
    /// Edits ask first.
    #[default]
    Default,
    /// Edits in the working directories run unasked.
    AcceptEdits,
    /// Nothing can change the working directories.
    Plan,
    /// As `Default`, but every question is a refusal.
    DontAsk,
    /// Skips questions, never walls.
    BypassPermissions,
}

impl Mode {
    /// The name of a mode of Claude Code's that acts as `AcceptEdits` here, and that settings can disable.
    pub const AUTO: &str = "auto";

    /// Higher for a mode that lets less happen.
    pub(crate) fn strictness(self) -> u8 {
        match self {
            Self::BypassPermissions => 0,
            Self::AcceptEdits => 1,
            Self::Default => 2,
            Self::DontAsk => 3,
            Self::Plan => 4,
        }
    }
}

/// A name that is not a [`Mode`].
#[derive(Debug, thiserror::Error)]
#[error("unknown mode {0:?}: use default, acceptEdits, plan, dontAsk or bypassPermissions")]
pub struct UnknownMode(String);

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(name: &str) -> Result<Self, UnknownMode> {
        match name {
            "default" | "manual" => Ok(Self::Default),
            // Claude Code's `auto` asks a model; here the cell stands in for that judgement.
            "acceptEdits" | Self::AUTO => Ok(Self::AcceptEdits),
            "plan" => Ok(Self::Plan),
            "dontAsk" => Ok(Self::DontAsk),
            "bypassPermissions" => Ok(Self::BypassPermissions),
            _ => Err(UnknownMode(name.to_owned())),
        }
    }
}

impl TryFrom<String> for Mode {
    type Error = UnknownMode;

    fn try_from(name: String) -> Result<Self, UnknownMode> {
        name.parse()
    }
}

impl From<Mode> for &'static str {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Default => "default",
            Mode::AcceptEdits => "acceptEdits",
            Mode::Plan => "plan",
            Mode::DontAsk => "dontAsk",
            Mode::BypassPermissions => "bypassPermissions",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str((*self).into())
    }
}
