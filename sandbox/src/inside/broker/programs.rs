//! Lists the programs that a call starts, for the host's log. No decision rests on it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use super::resolve::kind_of;
use super::{Broker, Trap};
use crate::inside::arguments::At;
use crate::kind::Kind;
use crate::message::{CallId, Programs};

/// Between two requests of the host.
const MAX_LISTED: usize = 500;
const MAX_WORDS: usize = 16;
const MAX_WORD_BYTES: usize = 256;

impl Trap<'_> {
    pub(super) fn list_program(&mut self, at: At, argv: u64, flags: i32) {
        // A search of PATH tries many names that do not exist.
        let path = self.resolver.caller.path(at.path);
        let program = path.and_then(|path| self.resolver.object(at.dir, &path, flags));
        if !program.is_ok_and(|program| kind_of(&program.stat) == Kind::File) {
            return;
        }
        let programs = &mut self.ledger.programs;
        match (programs.listed.len() < MAX_LISTED).then(|| self.resolver.caller.argv(argv)) {
            Some(Ok(argv)) => {
                let starts = argv.iter().take(MAX_WORDS).map(|word| {
                    OsStr::from_bytes(&word.as_bytes()[..word.len().min(MAX_WORD_BYTES)]).into()
                });
                programs.listed.push(starts.collect());
            }
            _ => programs.unlisted += 1,
        }
    }
}

impl Broker<'_> {
    pub fn take_programs(&mut self, call: Option<CallId>) -> Programs {
        self.state.lists_programs = true;
        let ledger = call.and_then(|call| self.ledgers.get_mut(&call));
        ledger.map(|ledger| std::mem::take(&mut ledger.programs)).unwrap_or_default()
    }
}
