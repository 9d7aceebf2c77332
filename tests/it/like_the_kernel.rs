//! Where the broker acts for a program, the program gets what the kernel would have given it.

use crate::broker::unseen;
use crate::support::*;

/// Runs Python outside without root's capabilities, and in a cell. Both must print `expected`.
#[track_caller]
fn both_print(world: &World, cell: &Cell, code: &str, expected: &str) {
    let script = python(&format!(
        "import ctypes, errno, fcntl, os, resource, signal, struct, tempfile, threading
libc = ctypes.CDLL(None, use_errno=True)
libc.capset(struct.pack('Ii', 0x20080522, 0), bytes(24))
os.chdir(tempfile.mkdtemp(dir='.'))
def outcome(action, *arguments):
    try: action(*arguments)
    except OSError as error: return errno.errorcode[error.errno]
    return 'ok'
{code}"
    ));
    assert_eq!(cell.sh(&script).trim_end(), expected, "in the cell");
    assert_eq!(world.sh(&script).trim_end(), expected, "outside");
}

fn with_env_hidden(world: &World, host: Host) -> Cell {
    host.cell(world, json!({"settings": {"permissions": {"deny": ["Read(.env)"]}}}))
}

in_both_isolations!(
    fn processes_that_race_for_a_name_get_only_the_errors_of_a_race(world: &World, host: Host) {
        let code = "
def lock(_): os.close(os.open('lock', os.O_CREAT | os.O_EXCL | os.O_WRONLY)); os.unlink('lock')
def flock(_): os.close(os.open('shared', os.O_CREAT)); os.unlink('shared')
def folders(n): os.makedirs(f'{n}/a/b/c', exist_ok=True)
def names(_): os.symlink('x', 's'); os.link('s', 'h', follow_symlinks=False); os.rename('h', 'r')
def removals(_): os.unlink('s'); os.unlink('r'); os.unlink('h')
for _ in range(6):
    if os.fork() == 0:
        seen = {outcome(action, n) for n in range(400) for action in (lock, flock, folders, names, removals)}
        os.write(1, ''.join(seen - {'ok', 'EEXIST', 'ENOENT'}).encode()); os._exit(0)
print({os.wait()[1] for _ in range(6)})";
        both_print(world, &host.cell(world, json!({})), code, "{0}");
    }

    fn an_open_at_the_descriptor_limit_changes_nothing(world: &World, host: Host) {
        let code = "
open('kept', 'w').write('text')
resource.setrlimit(resource.RLIMIT_NOFILE, (16, 16))
while outcome(os.dup, 0) == 'ok': pass
print(*(outcome(os.open, name, os.O_CREAT | flags) for name in ('kept', 'new') for flags in (os.O_TRUNC, os.O_TRUNC | os.O_RDWR)))
os.close(15)
print(os.listdir(), open('kept').read())";
        both_print(
            world,
            &host.cell(world, json!({})),
            code,
            "EMFILE EMFILE EMFILE EMFILE\n['kept'] text",
        );
    }

    fn a_thread_with_descriptors_of_its_own_gets_its_own_folder(world: &World, host: Host) {
        let code = "
os.mkdir('first'); os.mkdir('own'); number = os.open('first', 0)
def alone(): libc.unshare(0x400); os.dup2(os.open('own', 0), number); os.mkdir('made', dir_fd=number)
thread = threading.Thread(target=alone); thread.start(); thread.join()
print(os.listdir('first'), os.listdir('own'))";
        both_print(world, &host.cell(world, json!({})), code, "[] ['made']");
    }

    fn flags_and_modes_are_the_kernels(world: &World, host: Host) {
        let code = "
os.makedirs('outer/closed'); os.chmod('outer/closed', 0); open('file', 'w').write('text')
print(outcome(os.rename, 'outer', 'moved'), outcome(os.open, 'file', 3 | os.O_TRUNC), os.path.getsize('file'))
print([fcntl.fcntl(os.open('file', flags), fcntl.F_GETFL) & os.O_NOFOLLOW for flags in (os.O_RDONLY, os.O_WRONLY)])
os.chmod('moved/closed', 0o700)";
        both_print(world, &with_env_hidden(world, host), code, "ok ok 0\n[0, 0]");
    }

    fn a_closed_folder_does_not_move_to_where_other_rules_hold(world: &World, host: Host) {
        world.sh("mkdir -p from/closed; touch from/closed/key");
        let cell =
            host.cell(world, json!({"settings": {"permissions": {"deny": ["Edit(/to/*/key)"]}}}));
        cell.sh("chmod 0 from/closed");
        cell.bash("f=from; mv $f to").fails("unreadable folder");
        cell.sh("f=from; mv $f elsewhere; chmod 700 elsewhere/closed");
    }

    #[needs(RealRoot)]
    fn another_identity_is_refused_as_for_any_user(world: &World, host: Host) {
        let script = python(
            "import errno, os
open('file', 'w').close()
for action, *arguments in [(os.chown, 'file', 12345, -1), (os.lchown, 'file', -1, 12345), (os.chown, 'absent', 12345, -1), (os.setuid, 12345), (os.setegid, 12345), (os.setresuid, -1, -1, 12345)]:
    try: action(*arguments)
    except OSError as error: print(errno.errorcode[error.errno])
os.chown('file', os.getuid(), os.getgid()); os.setuid(os.getuid())",
        );
        assert_eq!(
            host.cell(world, json!({})).sh(&script),
            "EPERM\nEPERM\nENOENT\nEPERM\nEPERM\nEPERM\n"
        );
    }

    fn a_signal_interrupts_the_wait_for_a_fifos_writer(world: &World, host: Host) {
        let code = "
os.mkfifo('fifo'); signal.signal(signal.SIGALRM, lambda *_: None); signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
print(libc.open(b'fifo', 0), errno.errorcode[ctypes.get_errno()]); signal.setitimer(signal.ITIMER_REAL, 0)";
        both_print(world, &with_env_hidden(world, host), code, "-1 EINTR");
    }

    fn folders_nest_beyond_path_max(world: &World, host: Host) {
        let code = "
for _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)
file = os.open('file', os.O_CREAT | os.O_WRONLY); os.write(file, b'deep'); os.fchmod(file, 0o600)
os.symlink('file', 'link'); os.link('file', 'second'); os.mkdir('in'); os.rename('in', 'moved'); os.chmod('link', 0o700)
print(open('link').read(), sorted(os.listdir()))";
        for cell in [host.cell(world, json!({})), with_env_hidden(world, host)] {
            both_print(world, &cell, code, "deep ['file', 'link', 'moved', 'second']");
            cell.sh("mv tmp* -t $(mktemp -dp . moved.XXX); rm -r moved.*");
        }
    }

    fn rules_and_guards_hold_beyond_path_max(world: &World, host: Host) {
        let descend =
            "for _ in {1..30}; do mkdir -p $(printf %0200d 0); cd -P $(printf %0200d 0); done";
        let running = with_env_hidden(world, host);
        world.sh(&format!("{descend}; echo made-up-secret >.env; echo plain >file; ln -s file link; mkdir objects refs hooks sub; touch HEAD; ln -s ../file sub/.env"));
        for cell in [running, with_env_hidden(world, host)] {
            let inside = |script: &str| cell.bash(&unseen(&format!("{descend}; {script}")));
            assert_eq!(inside("cat link").ok().stdout(), "plain\n");
            assert!(!inside("cat .env").ok().text().contains("made-up"));
            inside("touch hooks/pre-commit").fails("guarded");
            cell.bash(&unseen("mv 0* moved")).fails("Refused to write");
        }
        world.sh("rm -r 0*");
    }
);

as_both!(
    fn an_odd_entry_is_closed_and_the_cell_lives_on(world: &World) {
        let cell = world.cell_with(json!({"settings": {"permissions": {"deny": ["Read(*.key)"]}}}));
        world.sh(&python(
            "import os, socket
os.mkfifo('fifo.key'); socket.socket(socket.AF_UNIX).bind('socket.key'); os.symlink('loop.key', 'loop.key')
os.symlink('absent', 'dangling.key'); open(b'\\xff\\n.key', 'w').close(); open('old.key', 'w').close(); os.utime('old.key', (-5, -5))
open('huge.key', 'w').truncate(1 << 40)
for _ in range(300): os.mkdir('d' * 250); os.chdir('d' * 250)
open('deep.key', 'w').write('made-up-secret')",
        ));
        for cell in
            [cell, world.cell_with(json!({"settings": {"permissions": {"deny": ["Read(*.key)"]}}}))]
        {
            let text = cell.bash("grep -rs made-up .; echo alive").ok().text().to_owned();
            assert!(
                text.contains("alive") && !text.contains("secret") && !text.contains("rebuilt"),
                "{text}"
            );
        }
        world.sh("rm -r ddd*");
    }
);
