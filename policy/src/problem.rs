//! What is wrong, or doubtful, in a settings file.

use serde::Serialize;

/// A finding, with the place it was made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{file}{}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct Problem {
    /// The file, or the name of settings that were given directly.
    pub file: String,
    /// The line, from 1.
    pub line: Option<usize>,
    /// What sort of finding it is.
    pub kind: ProblemKind,
    /// The cause. It never holds a secret that toolcell can recognise.
    pub message: String,
}

/// The sorts of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// The file cannot be read, is too large, or is not JSON.
    BrokenFile,
    /// A setting that may restrict has a value that makes no sense.
    BrokenRestriction,
    /// A setting that could only allow more has such a value, and is skipped.
    BrokenGrant,
    /// A credential is written out.
    Secret,
    /// Every command is allowed.
    AllowsEverything,
    /// Nothing is denied.
    NoDenyRules,
    /// A rule never decides anything, because another comes first.
    Shadowed,
    /// A rule probably does not mean what its author thinks.
    Misleading,
    /// A key is close to a known one.
    Misspelt,
    /// toolcell does not act on a setting.
    NotEnforced,
    /// A setting was passed over, because of where it comes from.
    Ignored,
    /// A key that may restrict is none that toolcell knows.
    UnknownKey,
    /// A rule holds for processes, and so stops a tool that the project uses.
    BreaksTools,
}

impl Problem {
    /// What is left of it under Claude Code, which applies the settings' hooks, allow rules and mode itself.
    pub fn under_claude_code(&self) -> Option<Self> {
        let listed = self.message.strip_prefix("ignored ").and_then(|rest| rest.split_once(": "));
        match (self.kind, listed) {
            (ProblemKind::NotEnforced, _) if self.message.contains(" hook") => None,
            (ProblemKind::Ignored, Some((names, why))) => {
                let others =
                    Vec::from_iter(names.split(", ").filter(|name| {
                        !["hooks", "permissions.allow", "defaultMode"].contains(name)
                    }));
                let message = format!("ignored {}: {why}", others.join(", "));
                (!others.is_empty()).then(|| Self { message, ..self.clone() })
            }
            _ => Some(self.clone()),
        }
    }
}

impl ProblemKind {
    /// Whether a cell must not open, since it would be less confined than its settings ask.
    pub fn stops_open(self) -> bool {
        matches!(self, Self::BrokenFile | Self::BrokenRestriction)
    }

    /// Whether `toolcell check` fails on it even without `--strict`.
    pub fn is_error(self) -> bool {
        self.stops_open() || matches!(self, Self::BrokenGrant | Self::Secret)
    }
}

impl Problem {
    pub(crate) fn new(
        kind: ProblemKind,
        file: &str,
        line: Option<usize>,
        message: impl AsRef<str>,
    ) -> Self {
        Self { file: file.into(), line, kind, message: crate::secrets::redact(message.as_ref()) }
    }
}
