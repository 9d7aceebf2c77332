//! From options, settings and facts about the host to one [`Plan`], which never changes afterwards.

mod authority;
mod ceiling;
mod credentials;
mod environment;
mod git;
mod history;
mod landlock_only;
mod layout;
mod limits;
mod locate;
mod monorepo;
mod names;
mod network;
mod openings;
mod project_tools;
mod rulebook;
mod settings;
mod ssh;
mod store;
mod tls;
mod toolchains;
mod tuning;
mod user_dir;

use std::borrow::Cow;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use serde_json::Value;
use toolcell_guest::{StandInRules, USER_EXCLUDES, random_id, with_real_search_path};
use toolcell_policy::{Access, HookEvent, Mode, PathGrant, Policy, Question, Verdict, Walls};
use toolcell_sandbox as sandbox;
use toolcell_sandbox::{Limits, Spec};

use self::credentials::Masking;
pub(crate) use self::environment::{Commands, Environment};
use self::git::repository::Repository;
pub use self::history::state_dir_of;
pub(crate) use self::history::{HistoryPlace, HistoryPlan};
use self::layout::{Layout, is_system};
pub(crate) use self::layout::{SPARE_HOME, host_home, real_workdir, view_of};
pub(crate) use self::locate::{LinkItself, Locator};
pub(crate) use self::monorepo::WAY_TO_SEE_REPOSITORY;
pub(crate) use self::names::{RESOLVER, own_host_name};
pub(crate) use self::network::{NetworkPlan, PROXY_PORT};
pub use self::project_tools::check_project_tools;
use self::project_tools::steps_of_tools_in;
pub use self::rulebook::Rulebook;
use self::settings::load_policy;
pub use self::settings::{locations, settings_for_credentials};
pub use self::store::{Store, StoredProject};
pub(crate) use self::tls::Tls;
use self::toolchains::add_toolchains;
pub(crate) use self::tuning::Tuning;
use self::user_dir::user_dir_beyond;
pub(crate) use self::user_dir::user_dirs;
use crate::model::{Ceiling, CellOptions, Error, NEED_NAMESPACES, Reached, Writes, explain_limit};
use crate::secrets::Redactor;

/// All that is settled about a cell before it runs.
pub(crate) struct Plan {
    /// Names the cell to hooks and in the audit log.
    pub session_id: String,
    /// The rules for calls.
    pub policy: Policy,
    /// The rules for processes.
    pub walls: Walls,
    /// Mounts, grants, limits and the isolation.
    pub layout: Layout,
    pub disk_mb: Option<u64>,
    pub first_mode: Mode,
    pub commands: Commands,
    pub network: NetworkPlan,
    pub history: Option<HistoryPlan>,
    pub redactor: Redactor,
    pub hooks_on_host: bool,
    pub serves_claude_code: bool,
    ceiling: Option<Ceiling>,
    /// Where a write leaves a note of its temporary files, for the next start to clear away.
    pub user_dir: Option<PathBuf>,
}

/// What is known of the host before a cell is planned.
#[derive(Clone, Copy)]
pub(crate) struct Host {
    pub isolation: sandbox::Isolation,
    /// Where the cell will find its proxy.
    pub proxy_port: u16,
}

impl Plan {
    /// Without `host`, the plan serves only to decide calls: it has no environment and no network,
    /// and nothing is created for it.
    pub fn new(options: &CellOptions, host: Option<Host>) -> Result<Self, Error> {
        let workdir = real_workdir(&options.workdir)?;
        let ceiling = options.ceiling.as_ref();
        let bounds = ceiling.map(|ceiling| ceiling.bounds_for(options, &workdir)).transpose()?;
        let limits = ceiling.map_or(Ok(options.limits), |ceiling| ceiling.limit(options.limits))?;
        let limits = limits.resolve()?;

        let mut policy = load_policy(options, &workdir)?;
        if let Some(bounds) = &bounds {
            bounds.check_policy(&mut policy, options)?;
        }
        let first_mode = options.mode.unwrap_or(policy.default_mode());

        let mut layout = lay_out(options, workdir, &mut policy, limits, first_mode)?;
        match host.map(|host| host.isolation) {
            Some(sandbox::Isolation::Namespaces) => layout.use_store(options)?,
            Some(sandbox::Isolation::LandlockOnly) => landlock_only::place(&mut layout, options)?,
            None => {}
        }
        let disk_mb = ceiling.map_or(Ok(options.disk_mb), |it| it.disk_limit(options.disk_mb))?;
        let disk_mb = disk_mb.map(|cap| limits::check_disk_cap(cap, &layout.spec)).transpose()?;
        let seen_store = history::keep_store_out_of_reach(&layout, &mut policy)?;
        let masking = host.map(|_| Masking::new(&mut policy, &mut layout, options)).transpose()?;
        let (masking, walls) = (masking.unwrap_or_default(), policy.walls_for_processes());
        let first_toolchain = layout.spec.grants.len();
        let has_ssh_agent = policy.openings().ssh_agent;
        let toolchain_env =
            add_toolchains(options, &mut layout, &walls, has_ssh_agent, bounds.as_ref())?;
        add_rules(&mut layout.spec, &walls, seen_store)?;

        let mut plan = Self {
            session_id: random_id(),
            user_dir: user_dir_beyond(&layout.spec),
            policy,
            walls,
            layout,
            disk_mb,
            first_mode,
            commands: Commands::default(),
            network: NetworkPlan::default(),
            history: None,
            redactor: Redactor::default(),
            hooks_on_host: options.hooks_on_host,
            serves_claude_code: options.serves_claude_code,
            ceiling: ceiling.cloned(),
        };
        plan.check_mode(first_mode)?;
        if options.mode_is_auto {
            plan.check_auto_mode()?;
        }
        if let Some(Host { proxy_port, .. }) = host {
            plan.commands = Commands::new(&mut plan, options, toolchain_env, &masking)?;
            // Not the real value of a masked one: what is held back would show a command when it has guessed a start.
            let secrets = masking.hide_in(environment::secrets(&plan.policy, options));
            plan.redactor = Redactor::new(&secrets.collect())?;
            masking.add_git_helpers(&mut plan.commands.env);
            plan.network = NetworkPlan::new(&plan.policy, options, masking)?;
            plan.history = HistoryPlan::new(options, &mut plan.layout)?;
            landlock_only::finish(&mut plan, proxy_port);
            plan.network.lead_out(proxy_port, &mut plan.layout, &mut plan.commands)?;
        }
        // Last, so that nothing can be added to the plan unjudged.
        if let Some(bounds) = &bounds {
            bounds.check_plan(&plan.layout.spec, first_toolchain)?;
        }
        Ok(plan)
    }

    /// For a host with no seccomp listener: command rules then bind calls only.
    pub fn without_exec_gate(mut self) -> Self {
        self.layout.spec.gates_exec = false;
        self
    }

    pub fn workdir(&self) -> &Path {
        &self.layout.workdir
    }

    /// Whether the server's operator lets the cell's user approve access to `path`.
    pub fn admits(&self, path: &Path) -> bool {
        self.ceiling.as_ref().is_none_or(|ceiling| ceiling.admits(path))
    }

    pub fn has_hooks_for(&self, event: HookEvent) -> bool {
        !self.serves_claude_code && self.policy.hooks().iter().any(|hook| hook.event == event)
    }

    pub fn explain_limit(&self, limit: Reached) -> String {
        explain_limit(limit, &self.layout.spec.limits, self.disk_mb)
    }

    pub fn warnings(&self) -> Vec<String> {
        let of_settings = self.policy.warnings().iter().filter_map(|problem| {
            if self.serves_claude_code {
                problem.under_claude_code()
            } else {
                Some(problem.clone())
            }
        });
        let of_settings = of_settings.map(|problem| problem.to_string());
        of_settings.chain(self.layout.warnings.iter().cloned()).collect()
    }

    /// The names of what the kernel does not hold for commands, although the settings ask for it.
    pub fn unenforced(&self) -> Vec<&'static str> {
        let (walls, spec) = (&self.walls, &self.layout.spec);
        let has = |verdict, access| walls.first_path_rule(verdict, access).is_some();
        let has_edit_rules = has(Verdict::Deny, Access::Write)
            || has(Verdict::Ask, Access::Write)
            || has(Verdict::Deny, Access::Read);
        let gaps = [
            ("edit_rules", !spec.brokers_writes && has_edit_rules),
            ("guarded_paths", !spec.brokers_writes),
            ("write_reports", !spec.brokers_writes),
            ("command_rules", !spec.gates_exec && walls.first_command_rule().is_some()),
            ("read_ask_rules", has(Verdict::Ask, Access::Read)),
        ];
        let shared = NEED_NAMESPACES.map(|name| (name, !spec.has_namespaces()));
        let open = shared.into_iter().chain(gaps).filter(|(_, is_open)| *is_open);
        open.map(|(name, _)| name).collect()
    }

    /// Says which rule needs the seccomp listener that the host does not offer, and the way out.
    pub fn without_listener(&self, cause: toolcell_sandbox::SetupError) -> Error {
        let walls = &self.walls;
        let (rule, way_out) = if self.layout.spec.brokers_writes {
            let rule = walls.first_path_rule(Verdict::Deny, Access::Write);
            (rule.unwrap_or("guarded paths"), "writes \"direct\" (--writes direct)")
        } else {
            (
                walls.first_command_rule().unwrap_or_default(),
                "accept_unenforced [\"command_rules\"] (--accept-unenforced command_rules)",
            )
        };
        Error::NoListener { rule: rule.into(), way_out, cause }
    }

    pub fn check_mode(&self, mode: Mode) -> Result<(), Error> {
        self.policy
            .forbids(mode)
            .map_or(Ok(()), |source| Err(Error::ModeForbidden { mode, by: source.into() }))
    }

    pub fn check_auto_mode(&self) -> Result<(), Error> {
        let source = self.policy.forbids_auto_mode();
        source.map_or(Ok(()), |source| Err(Error::AutoModeForbidden { by: source.into() }))
    }

    /// Puts a call to the policy, with links resolved as the cell at `cell_root` sees them.
    pub fn ask<'a, T>(
        &'a self,
        cell_root: Option<BorrowedFd<'_>>,
        mode: Mode,
        cwd: &Path,
        (tool, input): (&str, &Value),
        question: impl FnOnce(&'a Policy, &Question<'_>) -> T,
    ) -> T {
        let input = with_real_search_path(tool, input).map_or(Cow::Borrowed(input), Cow::Owned);
        let files = &Locator { layout: &self.layout, cell_root };
        question(&self.policy, &Question { tool, input: &input, mode, cwd, files })
    }
}

/// Chooses what the cell sees, and adds the guards and hidden paths that follow from that to `policy`.
fn lay_out(
    options: &CellOptions,
    workdir: PathBuf,
    policy: &mut Policy,
    limits: Limits,
    first_mode: Mode,
) -> Result<Layout, Error> {
    let repositories: Vec<Repository> =
        policy.working_dirs().iter().map(|dir| Repository::at(dir)).collect();
    policy.guard(repositories.iter().flat_map(|repository| repository.guarded.iter().cloned()));
    policy.guard_hook_dirs(
        repositories.iter().flat_map(|repository| repository.hook_dirs.iter().cloned()),
    );
    let mut histories: Vec<PathGrant> =
        repositories.iter().filter_map(Repository::history_grant).collect();
    let enclosing = repositories[0].above.as_deref();
    if let Some(root) = enclosing.filter(|_| options.with_repository) {
        histories.push(monorepo::show(root, options, policy)?);
    }
    let grants = [policy.grants(), &histories].concat();
    let mut layout = Layout::new(&options.workdir, workdir, &grants, limits, first_mode);
    match enclosing {
        Some(root) if options.with_repository => layout.grant_repository(root),
        Some(root) => layout.note_if_cut_off(root),
        None => {}
    }
    layout.warnings.extend(repositories.iter().filter_map(Repository::warning_about_config));
    if policy.restricts_processes() {
        let broken = policy.rules_that_break(&steps_of_tools_in(&layout.workdir));
        layout.warnings.extend(broken.iter().map(ToString::to_string));
    }
    policy.set_aside_unseen_stores(|store| {
        let overlaps = |seen: &Path| store.starts_with(seen) || seen.starts_with(store);
        is_system(store) || layout.spec.grants.iter().any(|grant| overlaps(&grant.path))
    });

    // A grant of /tmp must not open other cells' private folders.
    for dir in user_dirs().filter(|dir| layout.spec.grant_of(dir).is_some()) {
        policy.hide(&dir)?;
    }
    layout.grant_sockets_and_devices(policy.openings());
    layout.spec.brokers_writes = options.writes != Some(Writes::Direct);
    Ok(layout)
}

/// Hands the rules to the judge, and to the code that chooses stand-ins. `closed` gets one as a whole.
fn add_rules(spec: &mut Spec, walls: &Walls, closed: Option<PathBuf>) -> Result<(), Error> {
    spec.gates_exec = walls.first_command_rule().is_some();
    spec.rules = serde_json::to_vec(walls).map_err(std::io::Error::from)?;
    spec.covers = StandInRules::encode(walls, spec, closed);
    if spec.covers.is_some() {
        // Unless there is one already. git must open it, to be told of hidden files there.
        spec.files.push((spec.home.join(USER_EXCLUDES), Vec::new()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NAMESPACES: Host =
        Host { isolation: sandbox::Isolation::Namespaces, proxy_port: PROXY_PORT };

    /// Nothing of the user's is read, and nothing is stored.
    pub(super) fn bare_options(workdir: &Path, settings: Value) -> CellOptions {
        CellOptions {
            settings: Some(settings),
            setting_sources: Some(Vec::new()),
            toolchains: Some(false),
            caches: crate::model::Caches::None,
            ..CellOptions::new(workdir)
        }
    }

    #[test]
    fn only_what_is_asked_for_is_granted_and_only_as_far() {
        let scratch = tempfile::tempdir().unwrap();
        let [work, docs, other] = ["work", "docs", "other"].map(|name| {
            std::fs::create_dir(scratch.path().join(name)).unwrap();
            scratch.path().join(name).canonicalize().unwrap()
        });
        // A command could have left this link, to widen the next cell.
        std::os::unix::fs::symlink(&other, work.join("link")).unwrap();
        let lists = json!({"allowRead": [docs], "allowWrite": [work.join("link")]});
        let options = bare_options(&work, json!({"sandbox": {"filesystem": lists}}));
        let spec = Plan::new(&options, Some(NAMESPACES)).unwrap().layout.spec;
        let grants = [work, docs, other].map(|dir| spec.grant_of(&dir).map(|grant| grant.writable));
        assert_eq!(grants, [Some(true), Some(false), None]);
    }

    #[test]
    fn programs_are_gated_only_under_a_command_rule() {
        let workdir = tempfile::tempdir().unwrap();
        let plan = |rule| {
            let options = bare_options(workdir.path(), json!({"permissions": {"deny": [rule]}}));
            Plan::new(&options, Some(NAMESPACES)).unwrap()
        };
        assert!(!plan("Edit(a)").layout.spec.gates_exec);
        assert!(plan("Bash(a *)").layout.spec.gates_exec);
        assert_eq!(plan("Bash(a *)").unenforced(), [""; 0]);
        assert_eq!(plan("Bash(a *)").without_exec_gate().unenforced(), ["command_rules"]);
    }

    #[test]
    fn without_namespaces_writes_are_brokered_and_private_folders_lie_outside_every_grant() {
        let workdir = tempfile::tempdir().unwrap();
        let options =
            CellOptions { writes: Some(Writes::Direct), ..bare_options(workdir.path(), json!({})) };
        let plan = |host| Plan::new(&options, Some(host)).unwrap();
        assert!(!plan(NAMESPACES).layout.spec.brokers_writes);

        let plan = plan(Host { isolation: sandbox::Isolation::LandlockOnly, proxy_port: 4000 });
        let (spec, variable) =
            (&plan.layout.spec, |name| &plan.commands.env[std::ffi::OsStr::new(name)]);
        assert!(spec.brokers_writes);
        assert!(
            ["HOME", "TMPDIR"].into_iter().all(|name| spec.is_private(Path::new(variable(name))))
        );
        assert_eq!(variable("https_proxy"), "http://127.0.0.1:4000");
        assert_eq!(plan.unenforced(), NEED_NAMESPACES);
    }

    #[test]
    fn the_credential_stores_need_stand_ins_only_in_a_cell_that_sees_them() {
        let workdir = tempfile::tempdir().unwrap();
        let has_stand_ins = |settings: Value| {
            let options = bare_options(workdir.path(), settings);
            Plan::new(&options, None).unwrap().layout.spec.covers.is_some()
        };
        // A home in a system folder is seen by every cell, and one that is missing by none.
        let Some(home) = host_home().filter(|home| home.is_dir() && home.parent().is_some()) else {
            return assert!(!has_stand_ins(json!({})));
        };
        assert_eq!(has_stand_ins(json!({})), is_system(&home));
        assert!(has_stand_ins(json!({"permissions": {"allow": ["Read(~/**)"]}})));
    }
}
