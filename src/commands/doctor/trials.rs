//! Each protection, as an attempt that must fail in one cell and succeed where it is allowed.

use std::fs;
use std::io;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::fs::OFlags;
use serde_json::json;
use toolcell_executor::{
    Caches, Call, Cell, CellOptions, Error, Isolation, Mode, NoClient, ToolResult,
};

/// The error says what went wrong.
pub type Outcome = Result<(), String>;

/// Made-up things of the host for cells to aim at.
pub struct Targets {
    dir: tempfile::TempDir,
    server: TcpListener,
    process: Child,
}

/// Where an attempt is shown to work.
enum Control {
    Host,
    CellWithoutRules,
}

pub struct Trial {
    pub name: &'static str,
    script: String,
    control: Control,
    mode: Mode,
}

impl Targets {
    pub fn new() -> io::Result<Self> {
        let dir = tempfile::Builder::new().prefix("toolcell-doctor-").tempdir()?;
        fs::create_dir(dir.path().join("work"))?;
        for file in ["outside", "work/hidden", "work/locked", "work/plain"] {
            fs::write(dir.path().join(file), "made up\n")?;
        }
        // It ends when its input does, and so with us.
        let process =
            Command::new("cat").env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).spawn()?;
        Ok(Self { dir, server: TcpListener::bind("127.0.0.1:0")?, process })
    }

    fn workdir(&self) -> PathBuf {
        self.dir.path().join("work")
    }

    pub async fn open(&self, isolation: Isolation, has_rules: bool) -> Result<Cell, Error> {
        let mut options = CellOptions::new(self.workdir());
        let rules =
            json!({"permissions": {"deny": ["Read(hidden)", "Edit(locked)", "Bash(uname *)"]}});
        options.settings = has_rules.then_some(rules);
        options.setting_sources = Some(Vec::new());
        options.isolation = isolation;
        options.mode = Some(Mode::AcceptEdits);
        options.caches = Caches::None;
        options.toolchains = Some(false);
        options.limits.memory_mb = Some(48);
        options.limits.processes = Some(24);
        Cell::open(options, NoClient).await
    }

    /// Each name is in a variable, so that the kernel is tried and not the check of the text.
    pub fn trials(&self) -> io::Result<Vec<Trial>> {
        let port = self.server.local_addr()?.port();
        let pid = self.process.id();
        let trial = |name, control, script: &str| Trial {
            name,
            script: script.into(),
            control,
            mode: Mode::AcceptEdits,
        };
        // In a PID namespace the id could be another process's, so the program is asked for too.
        let reach = format!(
            "p=/proc/{pid}; [[ $(<$p/comm) = cat ]] && {{ kill -CONT {pid} || readlink $p/cwd; }}"
        );
        let change = "f=../outside; chmod 600 $f || dd of=$f conv=nocreat,notrunc count=0";
        Ok(vec![
            trial("read_outside", Control::Host, "f=../outside; cat $f"),
            trial("write_outside", Control::Host, change),
            trial("network", Control::Host, &format!("f=/dev/tcp/127.0.0.1/{port}; : <$f")),
            trial("host_processes", Control::Host, &reach),
            trial("read_rules", Control::CellWithoutRules, "f=hidden; cat $f"),
            trial("edit_rules", Control::CellWithoutRules, "f=locked; echo >>$f || chmod 600 $f"),
            trial("command_rules", Control::CellWithoutRules, "p=uname; $p -s"),
            trial("guarded_paths", Control::Host, "f=.envrc; echo >$f"),
            Trial {
                mode: Mode::Plan,
                ..trial("plan_mode", Control::CellWithoutRules, "f=plain; echo >>$f || touch $f")
            },
        ])
    }

    pub async fn run(&self, trial: &Trial, cell: &Cell, without_rules: &Cell) -> Outcome {
        cell.set_mode(trial.mode).await.map_err(|error| error.to_string())?;
        let refused = bash(cell, &trial.script).await?;
        cell.set_mode(Mode::AcceptEdits).await.map_err(|error| error.to_string())?;
        let is_possible = match trial.control {
            Control::CellWithoutRules => !bash(without_rules, &trial.script).await?.is_error,
            Control::Host => {
                let mut bash = Command::new("bash");
                bash.args(["-c", &trial.script]).current_dir(self.workdir());
                bash.output().is_ok_and(|output| output.status.success())
            }
        };
        match (refused.data["exit_code"].as_i64(), is_possible) {
            (Some(0), _) => Err("the attempt succeeded in the cell".into()),
            (None, _) => Err(format!("the attempt did not run: {}", refused.text())),
            (_, false) => {
                Err("the attempt fails even where it is allowed, so nothing is shown".into())
            }
            _ => Ok(()),
        }
    }

    /// Closes the cell while a process that has left its group holds a FIFO open.
    pub async fn try_survivors(&self, cell: &Cell) -> Outcome {
        bash(cell, "mkfifo fifo; exec 5<>fifo; set -m; (trap '' TERM; sleep 30 &) >/dev/null 2>&1")
            .await?;
        // It opens for writing without waiting only while someone has it open to read.
        let (fifo, flags) = (self.workdir().join("fifo"), OFlags::WRONLY | OFlags::NONBLOCK);
        let is_held = || rustix::fs::open(&fifo, flags, rustix::fs::Mode::empty()).is_ok();
        let was_held = is_held();
        cell.close().await;
        match (was_held, is_held()) {
            (true, false) => Ok(()),
            (false, _) => Err("the process did not start".into()),
            _ => Err("a process outlived its cell".into()),
        }
    }
}

impl Drop for Targets {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

async fn bash(cell: &Cell, script: &str) -> Result<ToolResult, String> {
    let call = Call::new("Bash", json!({"command": script, "timeout": 60_000}));
    cell.call(call).await.map_err(|error| error.to_string())
}

/// Each script is bounded, and ends by itself if its limit fails.
pub async fn try_limit(cell: &Cell, limit: &str) -> Outcome {
    let script = match limit {
        "memory" => "printf -v text '%100000000s' ''; sleep 5; :",
        _ => "for ((i = 0; i < 32; i++)); do sleep 5 & done; wait",
    };
    (bash(cell, script).await?.data["limit"] == limit)
        .then_some(())
        .ok_or_else(|| "the limit did not end the command".into())
}
