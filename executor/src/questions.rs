//! Questions to the user, before a call and in the middle of one, and the memory of their answers.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;
use toolcell_policy::{Access, Decision, Obstacle};
use toolcell_sandbox::Asker;

use crate::client::{Approval, Client, PermissionRequest, Remember};
use crate::judge::Note;
use crate::lock;
use crate::result::Action;

/// What an approval was given for.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Approved {
    File(Access, PathBuf),
    Command(String),
}

impl Approved {
    pub fn of(decision: &Decision, input: &Value) -> Self {
        match &decision.file {
            Some((access, file)) => Self::File(*access, file.path.clone()),
            None => Self::Command(input["command"].as_str().unwrap_or_default().into()),
        }
    }
}

pub(crate) struct Approver {
    pub client: Arc<dyn Client>,
    /// `None` if the client takes no questions.
    pub patience: Option<Duration>,
    /// What the user approved for as long as the cell lives.
    pub remembered: Mutex<HashSet<Approved>>,
}

/// A call that is about to run, for the questions that its processes may raise.
pub(crate) struct Running {
    /// Its name and input, or `None` if nobody may be asked.
    pub call: Option<(String, Value)>,
    /// The question that the user has answered for it already.
    pub approved: Option<Decision>,
    /// Withdraws its questions.
    pub over: CancellationToken,
}

impl Running {
    fn has_approval_for(&self, obstacle: &Obstacle) -> bool {
        self.approved.as_ref().is_some_and(|approved| {
            // A file tool's one file, with the folders and the temporary name that writing it takes.
            approved.file.is_some()
                || ((&approved.rule, &approved.source) == (&obstacle.rule, &obstacle.source)
                    && (!obstacle.is_built_in()
                        || Path::new(&obstacle.subject).starts_with(&approved.subject)))
        })
    }
}

impl Approver {
    /// The error says why the answer is no, as the end of a sentence.
    pub async fn ask(
        &self,
        request: PermissionRequest,
        about: Approved,
    ) -> Result<Option<Remember>, String> {
        let patience = self.patience.ok_or(", and there is nobody to ask")?;
        match tokio::time::timeout(patience, self.client.request_permission(request)).await {
            Ok(Some(Approval::Allow { remember })) => {
                lock(&self.remembered).extend(remember.map(|_| about));
                Ok(remember)
            }
            Ok(Some(Approval::Deny { message: Some(message) })) => {
                Err(format!(", and the user refused: {message}"))
            }
            Ok(Some(Approval::Deny { message: None })) => Err(", and the user refused".into()),
            Ok(None) => Err(", and no valid answer came".into()),
            Err(_) => Err(", and nobody answered in time".into()),
        }
    }

    /// Answers the broker's questions about one call.
    pub fn asker(self: &Arc<Self>, running: Running) -> Asker {
        let shared = Arc::new((Arc::clone(self), running));
        Arc::new(move |note| {
            let shared = Arc::clone(&shared);
            Box::pin(async move { shared.0.ask_in_mid_call(&shared.1, &note).await.is_some() })
        })
    }

    async fn ask_in_mid_call(&self, running: &Running, note: &[u8]) -> Option<()> {
        let Note { action, obstacle } = serde_json::from_slice(note).ok()?;
        let subject = obstacle.subject.clone();
        let about = if action == Action::Exec {
            Approved::Command(subject)
        } else {
            Approved::File(Access::Write, subject.into())
        };
        if running.has_approval_for(&obstacle) || lock(&self.remembered).contains(&about) {
            return Some(());
        }
        let (name, input) = running.call.clone()?;
        let Obstacle { rule, source, reason, subject: target, .. } = obstacle;
        let request = PermissionRequest {
            name,
            input,
            action,
            target,
            reason,
            rule,
            source,
            suggested_rule: None,
        };
        running.over.run_until_cancelled(self.ask(request, about)).await?.ok().map(drop)
    }
}
