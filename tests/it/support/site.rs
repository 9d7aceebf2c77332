//! A web server on the host's loopback: see `tests/data/stand_in.py`.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use super::World;

pub struct Site {
    child: Child,
    pub dir: PathBuf,
    pub port: u16,
    pub tls_port: u16,
    /// Has signed its certificate, for `localhost` and `packages.invalid`.
    pub authority: PathBuf,
}

impl Site {
    pub fn start(world: &World) -> Self {
        let script = world
            .write(world.outside.join("site/stand_in.py"), include_str!("../../data/stand_in.py"));
        let dir = script.parent().unwrap().to_owned();
        let new_key =
            "openssl req -x509 -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        world.sh(&format!(
            "cd {}; touch log; {new_key} -subj /CN=authority -keyout ca.key -out ca.pem -addext keyUsage=keyCertSign && \
             {new_key} -subj /CN=site -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key \
             -addext subjectAltName=DNS:localhost,DNS:packages.invalid -addext basicConstraints=CA:false",
            dir.display()
        ));
        let mut command = world.command("python3");
        let mut child = command
            .args([&script, &dir])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (port, tls_port) = line.split_once(' ').unwrap();
        Self {
            child,
            port: port.parse().unwrap(),
            tls_port: tls_port.parse().unwrap(),
            authority: dir.join("ca.pem"),
            dir,
        }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://localhost:{}{path}", self.port)
    }

    /// The requests since this was last called.
    pub fn requests(&self) -> String {
        let log = std::fs::read_to_string(self.dir.join("log")).unwrap();
        std::fs::write(self.dir.join("log"), "").unwrap();
        log
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // This closes its standard input, which ends it.
        let _ = self.child.wait();
    }
}
