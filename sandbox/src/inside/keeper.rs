//! The first process of a cell. It creates the namespaces, starts init in them, and waits.

use std::fs;
use std::os::fd::{AsFd, AsRawFd};

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use nix::unistd::{getegid, geteuid, setsid};

use super::mounts::HostTrees;
use super::{WorkerFn, init};
use crate::error::{During, SetupError, Step};
use crate::message::Opened;
use crate::spec::Spec;
use crate::sys;
use crate::wire::Channel;

pub(super) fn run(worker: WorkerFn) -> ! {
    // The host's socket arrives as standard input; nothing else that we inherited is wanted.
    let socket =
        sys::close_all_except(&[]).and_then(|()| std::io::stdin().as_fd().try_clone_to_owned());
    let Ok(socket) = socket else { sys::exit(1) };
    let mut host = Channel::new(socket);
    if let Err(error) = keep(&mut host, worker) {
        // If the host is gone too, there is nobody left to tell.
        let _ = host.send(&Opened::Err(error), &[]);
        sys::exit(1)
    }
    sys::exit(0)
}

fn keep(host: &mut Channel, worker: WorkerFn) -> Result<(), SetupError> {
    let spec: Spec = host
        .receive()
        .and_then(|frame| frame.decode())
        .during(Step::Launch, "read the cell's description")?;
    leave_the_callers_session()?;

    // Only the real root can hide its own files by ID mapping, and only before it gives that up.
    let mut trees = HostTrees::take_as_root();
    enter_namespaces()?;
    trees.take_the_rest(&spec)?;

    let mut keep = trees.raw_fds();
    keep.push(host.as_fd().as_raw_fd());
    let init = sys::fork(&keep, || init::run(host, &spec, trees, worker))
        .during(Step::Launch, "start the cell's init")?;
    nix::sys::wait::waitpid(init, None).during(Step::Launch, "wait for the cell's init")?;
    Ok(())
}

fn leave_the_callers_session() -> Result<(), SetupError> {
    let threads = fs::read_dir("/proc/self/task").during(Step::Launch, "list /proc/self/task")?;
    if threads.count() != 1 {
        return Err("call become_cell_if_asked before any thread starts")
            .during(Step::Launch, "check for a single thread");
    }
    setsid().during(Step::Launch, "leave the host's terminal")?;
    // Standard output is /dev/null.
    rustix::stdio::dup2_stdin(std::io::stdout()).during(Step::Launch, "replace standard input")?;
    // Inherited by every process of ours, so that a stray `pkill` in the cell ends none of them.
    SigSet::all().thread_block().during(Step::Launch, "block signals")?;
    sys::set_auto_reap(false).during(Step::Launch, "reset SIGCHLD")?;
    // A hint only: under memory pressure the host should lose a cell before it loses the agent.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
    Ok(())
}

fn enter_namespaces() -> Result<(), SetupError> {
    let (uid, gid) = (geteuid(), getegid());
    let namespaces = CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWNET
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
        | CloneFlags::CLONE_NEWCGROUP;
    unshare(namespaces).during(Step::Namespaces, "create the namespaces")?;
    for (file, content) in [
        ("/proc/self/setgroups", "deny".to_owned()),
        ("/proc/self/uid_map", format!("{uid} {uid} 1")),
        ("/proc/self/gid_map", format!("{gid} {gid} 1")),
    ] {
        fs::write(file, content).during(Step::Namespaces, format_args!("write {file}"))?;
    }
    Ok(())
}
