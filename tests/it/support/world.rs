use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::lchown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use tempfile::TempDir;

use super::{Cell, Server, Value, json};

const NOBODY: u32 = 65534;
const BINARY: &str = env!("CARGO_BIN_EXE_toolcell");

/// Started through its descriptor, since `nobody` may be unable to reach the build folder.
static OPEN_BINARY: LazyLock<File> = LazyLock::new(|| File::open(BINARY).unwrap());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Who {
    /// The real root if the tests run as root, or else uid 0 of a user namespace.
    Root,
    /// `nobody` if the tests run as root, or else whoever runs them.
    User,
}

/// A working directory, a home folder and a folder outside both, all owned by the test's user.
pub struct World {
    pub who: Who,
    pub work: PathBuf,
    pub home: PathBuf,
    pub outside: PathBuf,
    pub scratch: TempDir,
}

fn runner_is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

impl World {
    pub fn new(who: Who) -> Self {
        let scratch = tempfile::Builder::new().prefix("toolcell-test-").tempdir_in("/tmp").unwrap();
        let [work, home, outside] =
            ["work", "home", "outside"].map(|name| scratch.path().join(name));
        let world = Self { who, work, home, outside, scratch };
        world.own(world.scratch.path());
        [&world.work, &world.home, &world.outside].into_iter().for_each(|dir| world.make_dir(dir));
        world
    }

    fn switches_user(&self) -> bool {
        self.who == Who::User && runner_is_root()
    }

    pub fn own(&self, path: &Path) {
        if self.switches_user() {
            lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    fn make_dir(&self, dir: &Path) {
        if !dir.exists() {
            self.make_dir(dir.parent().unwrap());
            fs::create_dir(dir).unwrap();
            self.own(dir);
        }
    }

    /// Relative paths start at the working directory.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.work.join(path);
        self.make_dir(path.parent().unwrap());
        fs::write(&path, content).unwrap();
        self.own(&path);
        path
    }

    pub fn bytes(&self, path: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.work.join(path)).unwrap()
    }

    pub fn read(&self, path: impl AsRef<Path>) -> String {
        String::from_utf8(self.bytes(path)).unwrap()
    }

    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.work.join(path).symlink_metadata().is_ok()
    }

    /// A program run on the host as the test's user, in the working directory.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        if self.switches_user() {
            command.uid(NOBODY).gid(NOBODY);
        } else if self.who == Who::Root && !runner_is_root() {
            command = Command::new("unshare");
            command.args(["--user", "--map-root-user", program]);
        }
        command.current_dir(&self.work).stdin(Stdio::null()).env_clear();
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("HOME", &self.home)
            .env("LANG", "C.UTF-8");
        if std::env::var_os("PATIENCE").is_some() {
            command.env("BASH_DEFAULT_TIMEOUT_MS", super::patience().as_millis().to_string());
        }
        command
    }

    pub fn toolcell(&self, arguments: &[&str]) -> Command {
        let through_fd = format!("/proc/self/fd/{}", OPEN_BINARY.as_raw_fd());
        let mut command = self.command(if self.switches_user() { &through_fd } else { BINARY });
        command.args(arguments);
        command
    }

    /// A path by which any program of the test's user can start toolcell.
    pub fn installed_binary(&self) -> String {
        let path = self.scratch.path().join("toolcell");
        if path.exists() {
            return path.to_str().unwrap().into();
        }
        // Not `fs::copy`: a descriptor open for writing leaks into other tests' forks, and blocks `exec`.
        assert!(
            Command::new("install").args(["-m755", BINARY]).arg(&path).status().unwrap().success()
        );
        path.to_str().unwrap().into()
    }

    /// Runs a script unconfined.
    pub fn on_host(&self, script: &str) -> Output {
        self.command("bash").args(["-c", script]).output().unwrap()
    }

    /// Runs a script unconfined, which must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.on_host(script);
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs the soak tool, which must pass, and returns its summary.
    pub fn soak(&self, arguments: &str) -> String {
        // An ordinary user may be unable to read the checkout.
        for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/soak")).unwrap() {
            let path = file.unwrap().path();
            if path.is_file() {
                self.write(
                    Path::new("soak").join(path.file_name().unwrap()),
                    fs::read(&path).unwrap(),
                );
            }
        }
        let binary = self.installed_binary();
        self.sh(&format!("python3 soak --binary {binary} --seed 1 --deadline 240 {arguments}"))
    }

    pub fn git_init(&self) {
        self.sh("git init -q -b main && git config user.name Test && git config user.email test@example.invalid");
    }

    pub fn server(&self) -> Server {
        Server::start(self.toolcell(&["serve"]), &self.work)
    }

    /// A cell in which nothing is asked.
    pub fn cell(&self) -> Cell {
        self.cell_with(json!({}))
    }

    #[track_caller]
    pub fn cell_with(&self, options: Value) -> Cell {
        self.server().open(options)
    }
}

/// Runs `action` on a thread whose children find `syscall` failing with `errno`, as on a host that withholds it.
pub fn refusing<T: Send>(
    syscall: libc::c_long,
    errno: i32,
    action: impl FnOnce() -> T + Send,
) -> T {
    filtered(&[syscall], SeccompAction::Errno(errno as u32), action)
}

/// The same, with children that are killed at any of `syscalls`.
pub fn dying_at<T: Send>(syscalls: &[libc::c_long], action: impl FnOnce() -> T + Send) -> T {
    filtered(syscalls, SeccompAction::KillProcess, action)
}

fn filtered<T: Send>(
    syscalls: &[libc::c_long],
    outcome: SeccompAction,
    action: impl FnOnce() -> T + Send,
) -> T {
    let arch = std::env::consts::ARCH.try_into().unwrap();
    let rules = BTreeMap::from_iter(syscalls.iter().map(|&syscall| (syscall, vec![])));
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, outcome, arch);
    let program: BpfProgram = filter.unwrap().try_into().unwrap();
    std::thread::scope(|scope| {
        let confined = scope.spawn(|| {
            seccompiler::apply_filter(&program).unwrap();
            action()
        });
        confined.join().unwrap()
    })
}
