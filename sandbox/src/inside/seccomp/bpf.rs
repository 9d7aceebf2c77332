//! Turns tables of system calls into a filter.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};

pub(super) type Rules = BTreeMap<i64, Vec<SeccompRule>>;

pub(super) fn always(calls: &[c_long]) -> Rules {
    calls.iter().map(|&call| (call, vec![])).collect()
}

pub(super) fn errno(code: i32) -> SeccompAction {
    SeccompAction::Errno(code as u32)
}

pub(super) fn replace_action(program: &mut BpfProgram, stand_in: u32, action: u32) {
    let returns = program.iter_mut().filter(|op| u32::from(op.code) == libc::BPF_RET | libc::BPF_K);
    for op in returns.filter(|op| op.k == stand_in) {
        op.k = action;
    }
}

pub(super) fn compile(tables: Vec<(Rules, SeccompAction)>) -> Result<BpfProgram, BackendError> {
    // The kernel charges for each filter, and seccompiler gives a filter one action. No call is in
    // two tables, so they can be chained by dropping the final "allow" of all but the last.
    let mut program = BpfProgram::new();
    let mut allow = None;
    for (rules, action) in tables {
        let filter = SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            action,
            std::env::consts::ARCH.try_into()?,
        )?;
        let mut part = BpfProgram::try_from(filter)?;
        allow = part.pop();
        program.extend(part);
    }
    program.extend(allow);
    Ok(program)
}

/// Only the low half of an argument is compared, since the kernel ignores the high half.
pub(super) fn argument(
    index: u8,
    op: SeccompCmpOp,
    value: u64,
) -> Result<SeccompCondition, BackendError> {
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value)
}

pub(super) fn has_bit(index: u8, bit: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![argument(index, SeccompCmpOp::MaskedEq(bit), bit)?])
}

pub(super) fn lacks_bits(index: u8, bits: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![argument(index, SeccompCmpOp::MaskedEq(bits), 0)?])
}

pub(super) fn equals(index: u8, value: u64) -> Result<SeccompRule, BackendError> {
    SeccompRule::new(vec![argument(index, SeccompCmpOp::Eq, value)?])
}

/// An argument that names a user or group, and neither `own` nor -1, which means no change.
pub(super) fn is_other_id(index: u8, own: u32) -> Result<SeccompRule, BackendError> {
    let conditions = [own, u32::MAX].map(|id| argument(index, SeccompCmpOp::Ne, id.into()));
    SeccompRule::new(conditions.into_iter().collect::<Result<_, _>>()?)
}

fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

pub(super) fn returning(action: u32) -> sock_filter {
    instruction(libc::BPF_RET | libc::BPF_K, action, 0, 0)
}

/// The start of a filter: it gives ENOSYS unless a call's number is one of `known`, and otherwise goes on.
/// That also closes x32, which passes seccompiler's check of the architecture as x86-64 but has other
/// numbers, and so would miss every rule.
pub(super) fn only_known(known: impl Iterator<Item = c_long>) -> BpfProgram {
    let mut numbers: Vec<u32> = known.map(|number| number as u32).collect();
    numbers.sort_unstable();
    let runs: Vec<&[u32]> = numbers.chunk_by(|one, next| next - one <= 1).collect();
    let at_least = |k, jt, jf| instruction(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, k, jt, jf);
    let mut program = vec![instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0)];
    for (index, run) in runs.iter().enumerate() {
        // Below a run lies a gap, and so the refusal; inside it, the instruction after that.
        let after = u8::try_from(2 * (runs.len() - index) - 1).expect("the list has few gaps");
        program.extend([at_least(run[0], 0, after), at_least(run[run.len() - 1] + 1, 0, after)]);
    }
    program.push(returning(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32));
    program
}
