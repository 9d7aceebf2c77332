//! A network of the test's own: a namespace whose loopback also has a public address, at which every
//! name in [`NAMES`] lies. `tests/data/peer.go` serves there.

use std::cell::RefCell;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use super::tools::installed;
use super::{Cell, Host, Server, Value, World, eventually};

pub const ADDRESS: &str = "203.0.113.7";
/// What the servers take for a valid credential. toolcell has it in `$TOKEN`.
pub const TOKEN: &str = "Made-Up+Token/0123456789abcdef";
const NAMES: &str = "api.example.test other.example.test db.example.test git.example.test";
/// Whom the servers run as, since some refuse to run as root.
const SERVER_ID: u32 = 4242;

pub struct Internet<'a> {
    world: &'a World,
    /// The first holds the namespaces.
    children: RefCell<Vec<Child>>,
    is_root: bool,
    /// Holds the servers' files.
    pub dir: PathBuf,
    /// What `ci/install-network-programs` has installed.
    pub programs: PathBuf,
}

impl<'a> Internet<'a> {
    pub fn start(world: &'a World) -> Self {
        let dir = world.write(world.outside.join("net/token"), TOKEN).with_file_name("");
        let new_key =
            "openssl req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        let names =
            format!("-subj /CN=site -addext subjectAltName=DNS:*.example.test,IP:{ADDRESS}");
        let (home, place) = (world.home.display(), dir.display());
        world.sh(&format!(
            "cd {place} && {new_key} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign &&
             {new_key} {names} -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false &&
             {new_key} {names} -keyout forged.key -out forged.pem -addext basicConstraints=CA:false &&
             printf '127.0.0.1 localhost\\n{ADDRESS} {NAMES}\\n' >hosts &&
             printf 'nameserver {ADDRESS}\\noptions timeout:1 attempts:1\\n' >resolv.conf &&
             printf 'tester:x:%s:%s::{home}:/bin/sh\\ngit:x:{SERVER_ID}:{SERVER_ID}::{place}:/bin/sh\\n' $(id -u) $(id -g) >passwd"
        ));
        let is_root = world.sh("id -u").trim() == "0";
        let set_up = format!(
            "PATH=$PATH:/usr/sbin; ip link set lo up && ip address add {ADDRESS} dev lo &&
             echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start &&
             for file in hosts resolv.conf passwd; do python3 -Sc '{BIND}' {place}/$file /etc/$file || exit; done &&
             echo ready && exec cat"
        );
        let mut unshare = world.command("unshare");
        unshare.args(if is_root { &[][..] } else { &["--map-current-user", "--keep-caps"] });
        unshare.args(["--net", "--mount", "sh", "-c", &set_up]);
        let mut holder = unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next();
        assert_eq!(said.unwrap().unwrap(), "ready");
        let programs = installed(world, "network", "bin/peer", "ci/install-network-programs");
        let internet = Self { world, children: vec![holder].into(), is_root, dir, programs };
        internet.serve("peer serve .", 9);
        internet
    }

    /// As [`World::command`], in this network.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.world.command("nsenter");
        let holder = self.children.borrow()[0].id().to_string();
        command.args(["--target", &holder, "--net", "--mount"]);
        command.args(if self.is_root { &[][..] } else { &["--user", "--preserve-credentials"] });
        command.args(["env", "--chdir"]).arg(&self.world.work).arg(program);
        command.env("SSL_CERT_FILE", self.dir.join("ca.pem")).env("TOKEN", TOKEN);
        command
            .env("PATH", format!("/usr/local/bin:/usr/bin:/bin:{}/bin", self.programs.display()));
        command
    }

    /// Runs a script unconfined, which must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.command("bash").args(["-c", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Starts a program that lives as long as this network.
    pub fn keep(&self, mut command: Command) {
        let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        self.children.borrow_mut().push(child);
    }

    /// Runs a script as the servers' user, with the installed programs first, and waits for its port.
    /// Its last command must be the server.
    pub fn serve(&self, script: &str, port: u16) {
        let (place, bin) = (self.dir.display(), self.programs.join("bin"));
        let script = format!("cd {place}; exec 2>>errors; PATH={}:$PATH; {script}", bin.display());
        let mut command = self.command("unshare");
        command.args([format!("--map-user={SERVER_ID}"), format!("--map-group={SERVER_ID}")]);
        command.args(["bash", "-c", &script]);
        self.keep(command);
        let probe = format!(": </dev/tcp/{ADDRESS}/{port}");
        eventually(&script, || {
            let has_ended = self.children.borrow_mut().last_mut().unwrap().try_wait().unwrap();
            assert!(has_ended.is_none(), "{}", self.world.read(self.dir.join("errors")));
            self.command("bash").args(["-c", &probe]).output().unwrap().status.success()
        });
    }

    /// `toolcell serve` in this network, with more variables.
    pub fn server(&self, variables: &[(&str, &str)]) -> Server {
        let mut command = self.command(&self.world.installed_binary());
        command.arg("serve").envs(variables.iter().copied());
        Server::start(command, &self.world.work)
    }

    #[track_caller]
    pub fn cell(&self, host: Host, options: Value) -> Cell {
        host.open(&self.server(&[]), options)
    }

    /// What `peer serve` has been sent since this was last called.
    pub fn requests(&self) -> String {
        let log = self.world.read(self.dir.join("log"));
        std::fs::write(self.dir.join("log"), "").unwrap();
        log
    }
}

/// `mount` works only for uid 0.
const BIND: &str = "import ctypes, os, sys; sys.exit(ctypes.CDLL(None).mount(*map(os.fsencode, sys.argv[1:]), None, 4096, None))";

impl Drop for Internet<'_> {
    fn drop(&mut self) {
        for child in self.children.get_mut().iter_mut().rev() {
            // Not SIGKILL, which would keep PostgreSQL from ending its other processes.
            let id = nix::unistd::Pid::from_raw(child.id() as i32);
            if child.try_wait().unwrap().is_none() {
                let _ = nix::sys::signal::kill(id, nix::sys::signal::SIGTERM);
                let _ = child.wait();
            }
        }
    }
}
