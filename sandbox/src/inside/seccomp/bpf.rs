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
    let mut program = x32_guard();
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

/// seccompiler ends a process that uses a foreign ABI, but x32 passes its check as x86-64 and
/// would then miss every rule.
fn x32_guard() -> BpfProgram {
    const X32_BIT: u32 = 0x4000_0000;
    let op = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        op(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1),
        op(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
    ]
}
