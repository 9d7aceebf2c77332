//! Applies command rules to `exec`, twice. The first check, in the seccomp notification, gives a clean error.
//! Another thread could change the arguments after it, so the second is at the ptrace exec stop.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::unistd::Pid;

use super::actor::argv_of;
use super::ledger::Ledger;
use super::resolve::kind_of;
use super::{Halt, Outcome, Trap};
use crate::inside::arguments::At;
use crate::judge::{Judge, Ruling};
use crate::kind::Kind;
use crate::message::{CallId, Refusal};

/// What the first look let through.
pub(super) struct Expected {
    pub call: CallId,
    path: OsString,
    program: PathBuf,
    argv: Vec<OsString>,
}

impl Trap<'_> {
    /// A program's memory would show its content. This look can be raced, so it stops only accidents.
    pub(super) fn refuse_hidden_program(&mut self, at: At, flags: i32) -> Outcome<()> {
        let program = self
            .resolver
            .caller
            .path(at.path)
            .and_then(|path| self.resolver.object(at.dir, &path, flags));
        program.map_or(Ok(()), |program| self.permit_read(&program.path))
    }

    pub(super) fn first_look(
        &mut self,
        at: At,
        argv: u64,
        flags: i32,
        expected: &mut Option<Expected>,
    ) -> Outcome {
        if self.resolver.caller.is_our_own() {
            return Err(Halt::PassOn);
        }
        *expected = Some(Expected {
            call: self.call,
            path: OsString::new(),
            program: PathBuf::new(),
            argv: Vec::new(),
        });
        let path = self.resolver.caller.path(at.path)?;
        // A search of PATH tries many names that do not exist.
        let program = self
            .resolver
            .object(at.dir, &path, flags)
            .ok()
            .filter(|program| kind_of(&program.stat) == Kind::File);
        let program = program.ok_or(Halt::PassOn)?.path;
        let path = OsString::from_vec(path);
        let argv = self.resolver.caller.argv(argv)?;
        let names: Vec<OsString> = [path.clone(), program.clone().into()]
            .into_iter()
            .chain(argv.first().cloned())
            .collect();
        let arguments = argv.get(1..).unwrap_or_default();
        let ruling = self.judge.exec_by(&mut self.resolver, &names, arguments);
        self.obey(ruling)?;
        *expected = Some(Expected { call: self.call, path, program, argv });
        Err(Halt::PassOn)
    }
}

impl Expected {
    /// Whether the program that `process` has just loaded may run.
    pub fn second_look(&self, process: Pid, judge: &dyn Judge, ledger: &mut Ledger) -> bool {
        let (Ok(argv), Ok(program)) =
            (argv_of(process), fs::read_link(format!("/proc/{process}/exe")))
        else {
            return false;
        };
        // The first look stands, which also knew who started the program.
        if program == self.program && argv == self.argv {
            return true;
        }
        // For a script, the kernel puts an interpreter and perhaps one option before its path.
        let is_expected_script = argv
            .len()
            .checked_sub(self.argv.len().max(1))
            .is_some_and(|at| argv[at] == self.path && argv.get(at + 1..) == self.argv.get(1..));
        let starts = if argv == self.argv || is_expected_script { 1 } else { argv.len().min(3) };
        (0..starts).all(|start| {
            let names = if start == 0 {
                vec![program.clone().into(), argv[0].clone()]
            } else {
                vec![argv[start].clone()]
            };
            let objection = match judge.exec(&names, &argv[start + 1..]) {
                Ruling::Allow => None,
                Ruling::Ask(notes) => ledger.first_unapproved(notes),
                Ruling::Refuse(note) | Ruling::Install(note) => Some(note),
            };
            let Some(note) = objection else { return true };
            ledger.refuse(Refusal::Ruled(note));
            false
        })
    }
}
