//! Refusals and questions, each with its reason and its remedy.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::files::{Access, Files, is_too_wide_to_advise};
use crate::rule::Label;
use crate::verdict::Verdict;

/// What stands in the way of an action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Obstacle {
    /// `Deny` or `Ask`.
    pub verdict: Verdict,
    /// The rule, as it was written.
    pub rule: String,
    /// The file that holds it.
    pub source: String,
    /// The path or command that it applies to.
    pub subject: String,
    /// Why it applies.
    pub reason: String,
    /// The narrowest way past it.
    pub hint: String,
}

pub(crate) const BUILT_IN: &str = "built in";
/// Starts the text of the rule that hides a masked file's real content.
pub(crate) const MASK_RULE: &str = "masked credential";
const WAY_TO_NAMESPACES: &str =
    "or the user can give toolcell namespaces, as `toolcell doctor` shows.";
pub(crate) const GUARDED_PATH: &str = "guarded path";

impl Obstacle {
    pub(crate) fn rule(verdict: Verdict, label: &Label, subject: impl std::fmt::Display) -> Self {
        let (kind, hint) = match verdict {
            Verdict::Deny if is_store(label) => (
                "a deny",
                "It holds credentials. Only the user can open it, by naming it in sandbox.filesystem.allowRead.",
            ),
            Verdict::Deny if label.text.starts_with(MASK_RULE) => (
                "a deny",
                "It holds a credential. Commands can read a copy with placeholders, and nothing can change it.",
            ),
            Verdict::Deny => {
                ("a deny", "Do not work around it; only the user can remove or narrow that rule.")
            }
            _ => ("an ask", "The user must approve it, or remove that rule."),
        };
        let Label { text, source, .. } = label.clone();
        Self {
            verdict,
            rule: text,
            source,
            subject: subject.to_string(),
            reason: format!("{subject} matches {kind} rule"),
            hint: hint.into(),
        }
    }

    pub(crate) fn built_in(
        verdict: Verdict,
        rule: &str,
        reason: impl Into<String>,
        hint: impl Into<String>,
    ) -> Self {
        Self {
            verdict,
            rule: rule.into(),
            source: BUILT_IN.into(),
            subject: String::new(),
            reason: reason.into(),
            hint: hint.into(),
        }
    }

    /// A dotenv file that a process has read, and found blank.
    pub(crate) fn blank(label: &Label, path: &Path) -> Self {
        let reason = "it was read as blank, so its variables are not set".into();
        Self { reason, ..Self::rule(Verdict::Deny, label, path.display()) }
    }

    pub(crate) fn about(self, path: &Path) -> Self {
        self.with_subject(path.display())
    }

    pub(crate) fn with_subject(self, subject: impl std::fmt::Display) -> Self {
        Self { subject: subject.to_string(), ..self }
    }

    /// Whether it is toolcell's own, and not from the settings.
    pub fn is_built_in(&self) -> bool {
        self.source == BUILT_IN
    }

    /// Whether it is the guard on a path that the host trusts.
    pub fn is_guard(&self) -> bool {
        self.is_built_in() && self.rule == GUARDED_PATH
    }

    /// Whether the two differ only in what they apply to.
    pub fn has_same_cause(&self, other: &Self) -> bool {
        fn cause(obstacle: &Obstacle) -> [&str; 3] {
            let Obstacle { rule, source, subject, reason, .. } = obstacle;
            [rule, source, reason.strip_prefix(subject).unwrap_or(reason)]
        }
        self.verdict == other.verdict && cause(self) == cause(other)
    }

    /// A write in plan mode.
    pub fn plan_mode(path: &Path, files: &dyn Files) -> Self {
        let hint = format!(
            "Describe the change instead; only the user can leave plan mode. {} is writable.",
            files.scratch_folder()
        );
        Self::built_in(Verdict::Deny, "plan mode", "nothing can be changed in plan mode", hint)
            .about(path)
    }

    /// A connection in plan mode.
    pub fn network_closed(target: impl std::fmt::Display) -> Self {
        let hint = "Do without it for now; only the user can leave plan mode.";
        Self::built_in(Verdict::Deny, "plan mode", "the network is closed in plan mode", hint)
            .with_subject(target)
    }

    /// A request or a TLS handshake that names `other`, on a connection that was allowed for `host`.
    pub fn other_host(host: impl std::fmt::Display, other: &str) -> Self {
        let other = &other[..other.floor_char_boundary(300)];
        let reason = format!("a connection to {host} may not ask for {other:?}");
        let hint = "Connect to the host that the request is for.";
        Self::built_in(Verdict::Deny, "one host for a connection", reason, hint).with_subject(host)
    }

    /// A connection that does not go through the proxy, to an address that is not the cell's own.
    pub fn direct_connection(to: std::net::SocketAddr) -> Self {
        let hint = if to.ip().is_loopback() {
            format!("The user can grant it with --host-port {}, or toolcell.hostPorts.", to.port())
        } else {
            "Use the proxy that $https_proxy names, to a host that the user has allowed.".into()
        };
        let reason = "it is not a server of this cell";
        Self::built_in(Verdict::Deny, "outside the cell", reason, hint).with_subject(to)
    }

    /// A UDP socket, in a cell that shares the host's network.
    pub fn udp_needs_namespaces() -> Self {
        let reason = "this cell has no namespaces, so its loopback is the host's, and a datagram could reach any of the host's services";
        let hint = format!(
            "Use TCP or a Unix stream socket, and for other machines the proxy that $https_proxy names; {WAY_TO_NAMESPACES}"
        );
        Self::built_in(Verdict::Deny, "landlock isolation", reason, hint)
            .with_subject("a UDP or datagram socket")
    }

    /// A path in the host's `/tmp`, in a cell that has none of its own.
    pub fn tmp_needs_namespaces(path: &Path, files: &dyn Files) -> Self {
        let reason =
            "this cell has no namespaces, so it has no /tmp of its own, and the host's is closed";
        let hint = format!(
            "Use {} for scratch files. For a program that insists, the user can share the host's with --allow-write /tmp; {WAY_TO_NAMESPACES}",
            files.scratch_folder()
        );
        Self::built_in(Verdict::Deny, "outside the cell", reason, hint).about(path)
    }

    /// A path that the cell does not have, or has only for reading.
    pub fn outside_cell(path: &Path, access: Access, files: &dyn Files) -> Self {
        let (setting, needed) = if access == Access::Read {
            ("allowRead", path)
        } else {
            ("allowWrite", path.parent().unwrap_or(path))
        };
        let grant = if is_too_wide_to_advise(needed, files.home_folder().as_deref()) {
            String::new()
        } else {
            format!("; or the user can add {} to sandbox.filesystem.{setting}", needed.display())
        };
        let hint = format!(
            "Use the working directory, or {} for scratch files{grant}.",
            files.scratch_folder()
        );
        let reason = "it is outside the working directories";
        Self::built_in(Verdict::Deny, "outside the cell", reason, hint).about(path)
    }

    /// A file outside the working directories that git would have to change.
    pub fn read_only_part(path: &Path) -> Self {
        let reason = "git would change it, but the cell can only read that part of the repository";
        let hint = "Keep to the working directory, as with `git stash -- .` or `git restore --source BRANCH .`; or the user can run this outside the cell, or add the repository to additionalDirectories.";
        Self::built_in(Verdict::Deny, "outside the cell", reason, hint).about(path)
    }

    /// A write that was judged only once its file was closed, and did not reach it.
    pub fn dropped_write(path: &Path, why: impl std::fmt::Display) -> Self {
        let reason = why.to_string();
        let hint = "Only the user can make this change.";
        Self::built_in(Verdict::Deny, GUARDED_PATH, reason, hint).about(path)
    }

    /// A file that a checkout could not change, and that git is about to record as it is.
    pub fn stale_file(path: &Path) -> Self {
        let reason = format!(
            "a checkout was not allowed to change {}, and git would record the old version as a change",
            path.display()
        );
        let hint = format!(
            "Name the files to commit, or have the user finish the checkout with `git restore -- {}`.",
            path.display()
        );
        Self::built_in(Verdict::Ask, "unfinished checkout", reason, hint).about(path)
    }

    /// An index that has the blank in place of a hidden dotenv file.
    pub fn blank_in_index(path: &Path) -> Self {
        let reason = "the blank that is shown in its place would be committed";
        Self::built_in(Verdict::Deny, "hidden file", reason, "Leave that file out.").about(path)
    }

    /// The shared part of a split index, which would record a changed hidden file as unchanged.
    pub fn split_index(path: &Path) -> Self {
        let reason = "a hidden file has changed, which git could not record in a split index";
        let hint = "Do without --split-index, or have the user commit that file.";
        Self::built_in(Verdict::Deny, "hidden file", reason, hint).about(path)
    }

    /// A folder that is being moved, and whose content cannot be checked.
    pub fn unreadable_folder(path: &Path) -> Self {
        let reason = "it could hold a denied file";
        let hint = "Make it readable, then move it.";
        Self::built_in(Verdict::Deny, "unreadable folder", reason, hint).about(path)
    }
}

pub(crate) const STORES_SETTING: &str = "sandbox.credentials.preset";

/// Whether the rule hides one of the credential stores.
pub(crate) fn is_store(label: &Label) -> bool {
    label.source == BUILT_IN && label.text.starts_with(STORES_SETTING)
}
