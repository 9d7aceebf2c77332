//! The two exemptions from command rules: the steps that git starts itself, and `rm` of build output.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use toolcell_policy::{FileCommand, GitCommand};
use toolcell_sandbox::{Actor, Ruling};

use super::{Obstacles, RuleJudge, long_paths};
use crate::result::Action;

pub(super) fn is_named_git(program: &Path) -> bool {
    program.file_name().is_some_and(|name| name == "git" || name.as_bytes().starts_with(b"git-"))
}

impl RuleJudge {
    /// The name of the actor's program, if no command could have put that there.
    pub(super) fn installed_program(&self, actor: &mut dyn Actor) -> Option<std::path::PathBuf> {
        actor.program().filter(|program| {
            !self.spec.grant_of(program).is_some_and(|grant| grant.writable)
                && !self.spec.is_private(program)
                && long_paths::exists(program)
        })
    }

    /// What the actor is doing, if it is the installed git.
    pub(super) fn git_command_of(&self, actor: &mut dyn Actor) -> Option<GitCommand> {
        self.installed_program(actor).filter(|program| is_named_git(program))?;
        GitCommand::parse(&actor.argv())
    }

    pub(super) fn on_exec(
        &self,
        actor: &mut dyn Actor,
        names: &[OsString],
        arguments: &[OsString],
    ) -> Ruling {
        let mut obstacle = self.walls.rule_on_exec(names, arguments);
        if obstacle.is_some() && !self.walls.is_strict() {
            // Each name is weighed by itself, or a link called `rm` could start any program.
            let mut bound = names.to_vec();
            bound.retain(|name| {
                !self.is_gits_step(actor, name, arguments)
                    && !self.only_tidies(actor, name, arguments)
            });
            obstacle = self.walls.rule_on_exec(&bound, arguments);
        }
        Obstacles::from(obstacle).ruling(Action::Exec)
    }

    fn is_gits_step(&self, actor: &mut dyn Actor, name: &OsString, arguments: &[OsString]) -> bool {
        let step = GitCommand::parse(&[std::slice::from_ref(name), arguments].concat());
        // Between `fork` and `exec`, the actor is still a copy of the program that starts the step.
        step.is_some_and(|step| self.git_command_of(actor).is_some_and(|git| git.has_step(&step)))
    }

    fn only_tidies(&self, actor: &mut dyn Actor, name: &OsString, arguments: &[OsString]) -> bool {
        let Some(command) = FileCommand::parse(name, arguments) else { return false };
        let ways: &[bool] = if command.follows_links { &[false, true] } else { &[false] };
        command.operands.iter().all(|operand| {
            ways.iter().all(|&follow| {
                let found = actor.locate(operand, follow);
                found.is_ok_and(|found| found.is_none_or(|path| self.is_disposable(&path)))
            })
        })
    }
}
