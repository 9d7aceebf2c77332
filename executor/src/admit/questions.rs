//! Questions to the user, before a call and in the middle of one, and the memory of their answers.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;
use tokio_util::sync::CancellationToken;
use toolcell_guest::{Note, Scope, lock, update_text_file};
use toolcell_policy::{Access, Decision, Obstacle, with_allow_rule};
use toolcell_sandbox::Asker;

use crate::leftovers::TempFiles;
use crate::model::{
    Action, Approval, AuditApproval, AuditDraft, CellOptions, Client, Notes, PermissionRequest,
    Remember,
};
use crate::plan::Plan;
use crate::secrets::Redactor;

pub(crate) const NOBODY_TO_ASK: &str = ", and there is nobody to ask";

/// What an approval was given for: one rule's question about one thing.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Approved {
    rule: String,
    about: About,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum About {
    File(Access, PathBuf),
    /// Of a folder, whose two places this reason names.
    Move(String),
    /// With the file that the question was about, since the same words name another in another folder.
    Command(String, Option<PathBuf>),
    /// Any call of a tool that names neither a file nor a command.
    Tool(String),
    /// With its port.
    Host(String),
}

impl Approved {
    pub fn of(decision: &Decision, tool: &str, input: &Value) -> Self {
        let about = match (&decision.file, input["command"].as_str()) {
            (Some((access, file)), _) => About::File(*access, file.path.clone()),
            (None, Some(command)) if tool == "Bash" => {
                let file = Some(PathBuf::from(&decision.subject)).filter(|path| path.is_absolute());
                About::Command(command.into(), file)
            }
            (None, _) => About::Tool(tool.into()),
        };
        Self { rule: decision.rule.clone(), about }
    }

    /// A host meets the same rule every time.
    fn of_host(host: &str) -> Self {
        Self { rule: String::new(), about: About::Host(host.into()) }
    }
}

pub(crate) struct Approver {
    client: Arc<dyn Client>,
    /// `None` if the client takes no questions.
    pub timeout: Option<Duration>,
    /// Why the settings let nobody be asked, if they do, as the end of a sentence.
    forbidden: Option<String>,
    /// What the user approved for as long as the cell lives.
    pub remembered: Mutex<HashSet<Approved>>,
    /// Where an approval that is to last is saved.
    local_file: PathBuf,
    /// Whether the server's operator lets that file be written.
    may_save: bool,
    /// For `TempFiles::beside`.
    user_dir: Option<PathBuf>,
    notes: Notes,
    redactor: Redactor,
}

/// A call that is about to run, for the questions that its processes may raise.
pub(crate) struct RunningCall {
    /// Its name, id and input, or `None` if nobody may be asked.
    pub call: Option<(String, String, Value)>,
    pub audit: AuditDraft,
    /// The question that the user has answered for it already.
    pub approved: Option<Decision>,
    /// Withdraws its questions.
    pub over: CancellationToken,
    /// The answer for each host. Held while the user is asked, so that parallel connections ask once.
    pub hosts: tokio::sync::Mutex<HashMap<String, bool>>,
    /// The same for changes to files, since one file can be asked about in several ways.
    pub writes: tokio::sync::Mutex<HashMap<Approved, bool>>,
}

impl RunningCall {
    fn request(&self, action: Action, obstacle: Obstacle) -> Option<PermissionRequest> {
        let (name, tool_use_id, input) = self.call.clone()?;
        let Obstacle { rule, source, reason, subject: target, .. } = obstacle;
        Some(PermissionRequest {
            name,
            tool_use_id,
            input,
            action,
            target,
            reason,
            rule,
            source,
            suggested_rule: None,
        })
    }

    fn has_approval_for(&self, obstacle: &Obstacle) -> bool {
        self.approved.as_ref().is_some_and(|approved| {
            // A file tool's one file, with the folders and the temporary name that writing it takes.
            approved.file.as_ref().is_some_and(|(_, file)| !file.is_dir)
                || ((&approved.rule, &approved.source) == (&obstacle.rule, &obstacle.source)
                    && (!obstacle.is_built_in()
                        || Path::new(&obstacle.subject).starts_with(&approved.subject)))
        })
    }
}

impl Approver {
    pub fn new(client: Arc<dyn Client>, plan: &Plan, options: &CellOptions, notes: Notes) -> Self {
        let local_file = plan.policy.local_settings_file();
        Self {
            client,
            timeout: options.approval_timeout(),
            forbidden: plan.policy.forbids_questions(),
            remembered: Mutex::default(),
            may_save: plan.admits(&local_file),
            local_file,
            user_dir: plan.user_dir.clone(),
            notes,
            redactor: plan.redactor.clone(),
        }
    }

    /// The error says why the answer is no, as the end of a sentence.
    pub async fn ask(
        &self,
        mut request: PermissionRequest,
        about: Approved,
        audit: &AuditDraft,
    ) -> Result<(), String> {
        self.forbidden.clone().map_or(Ok(()), Err)?;
        let timeout = self.timeout.ok_or(NOBODY_TO_ASK)?;
        self.redactor.clean_json(&mut request.input);
        for text in [&mut request.target, &mut request.reason] {
            self.redactor.clean(text);
        }
        request.suggested_rule.take_if(|rule| self.redactor.redact(rule) != rule.as_str());
        let suggested_rule = request.suggested_rule.clone();
        let action = request.action;
        let target = request.target.clone();
        let rule = request.rule.clone();
        let answer = tokio::time::timeout(timeout, self.client.request_permission(request)).await;
        let allowed = matches!(answer, Ok(Some(Approval::Allow { .. })));
        audit.note(|entry| entry.approvals.push(AuditApproval { action, target, rule, allowed }));
        match answer {
            Ok(Some(Approval::Allow { remember })) => {
                lock(&self.remembered).extend(remember.map(|_| about));
                if remember == Some(Remember::Local) {
                    self.save(suggested_rule).await;
                }
                Ok(())
            }
            Ok(Some(Approval::Deny { message: Some(message) })) => {
                Err(format!(", and the user refused: {message}"))
            }
            Ok(Some(Approval::Deny { message: None })) => Err(", and the user refused".into()),
            Ok(None) => Err(", and the client gave no approval".into()),
            Err(_) => Err(", and nobody answered in time".into()),
        }
    }

    async fn save(&self, rule: Option<String>) {
        let (file, user_dir) = (self.local_file.clone(), self.user_dir.clone());
        let may_save = self.may_save;
        let saved = tokio::task::spawn_blocking(move || match rule {
            _ if !may_save => Err(io::Error::other("the server's operator allows no access")),
            Some(rule) => save_allow_rule(&file, &rule, user_dir.as_deref()),
            None => Err(io::Error::other("no allow rule can lift this question")),
        });
        let saved = saved.await.unwrap_or_else(|panic| Err(panic.into()));
        if let Err(cause) = saved {
            let file = self.local_file.display();
            self.notes.add(format!(
                "The approval holds for this cell, but was not saved to {file}: {cause}."
            ));
        }
    }

    pub fn remembers_host(&self, host: &str) -> bool {
        lock(&self.remembered).contains(&Approved::of_host(host))
    }

    /// Answers the broker's and the proxy's questions about one call.
    pub fn asker(self: &Arc<Self>, running: RunningCall) -> Asker {
        let shared = Arc::new((Arc::clone(self), running));
        Arc::new(move |note| {
            let shared = Arc::clone(&shared);
            Box::pin(async move { shared.0.ask_in_mid_call(&shared.1, &note).await.is_some() })
        })
    }

    async fn ask_in_mid_call(&self, running: &RunningCall, note: &[u8]) -> Option<()> {
        let Note { action, mut obstacle, scope, .. } = serde_json::from_slice(note).ok()?;
        let subject = obstacle.subject.clone();
        let about = match action {
            Action::Exec => About::Command(subject, None),
            Action::Connect => return self.ask_about_host(running, obstacle).await.then_some(()),
            _ => match scope {
                Scope::Subject => About::File(Access::Write, subject.into()),
                Scope::Move => About::Move(obstacle.reason.clone()),
                Scope::HookDir(dir) => {
                    obstacle
                        .reason
                        .push_str(&format!("; the answer holds for all of {}", dir.display()));
                    About::File(Access::Write, dir)
                }
            },
        };
        let about = Approved { rule: obstacle.rule.clone(), about };
        if running.has_approval_for(&obstacle) || lock(&self.remembered).contains(&about) {
            return Some(());
        }
        let question = self.ask(running.request(action, obstacle)?, about.clone(), &running.audit);
        let question = async { running.over.run_until_cancelled(question).await == Some(Ok(())) };
        if action == Action::Exec {
            return question.await.then_some(());
        }
        let mut answers = running.writes.lock().await;
        let answer = match answers.get(&about) {
            Some(&answer) => answer,
            None => question.await,
        };
        answers.insert(about, answer);
        answer.then_some(())
    }

    async fn ask_about_host(&self, running: &RunningCall, obstacle: Obstacle) -> bool {
        let mut answers = running.hosts.lock().await;
        let host = obstacle.subject.clone();
        if self.remembers_host(&host) {
            return true;
        }
        // The target of a single request starts with its method. Its answer holds for no other.
        let is_request = host.contains(' ');
        if let Some(&answer) = answers.get(&host).filter(|&&answer| !(is_request && answer)) {
            return answer;
        }
        let name = host
            .rsplit_once(':')
            .filter(|_| obstacle.is_built_in() && !is_request)
            .map(|(name, _)| name);
        // A rule has no port, and must not open all of a machine nearby.
        let name = name.filter(|name| *name != "localhost" && name.ends_with(char::is_alphabetic));
        let suggested_rule = name.map(|name| format!("WebFetch(domain:{name})"));
        let Some(request) = running.request(Action::Connect, obstacle) else { return false };
        let request = PermissionRequest { suggested_rule, ..request };
        let question = self.ask(request, Approved::of_host(&host), &running.audit);
        let answer = running.over.run_until_cancelled(question).await == Some(Ok(()));
        answers.insert(host, answer);
        answer
    }
}

/// Adds an allow rule to what the file holds at that moment. `user_dir` is for [`TempFiles::beside`].
/// This may wait for other writers, so call it where it may block.
fn save_allow_rule(path: &Path, rule: &str, user_dir: Option<&Path>) -> io::Result<()> {
    let temp_files = TempFiles::beside(path, user_dir);
    let saved = update_text_file(path, temp_files.name(), |text| {
        with_allow_rule(&path.display().to_string(), text.unwrap_or("{\n}\n"), rule)
            .map_err(|problem| io::Error::other(problem.message))
    });
    temp_files.finish();
    saved
}
