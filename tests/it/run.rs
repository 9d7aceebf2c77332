//! `toolcell run`.

use nix::sys::signal::Signal;

use crate::support::*;

fn status(world: &World, arguments: &[&str]) -> Option<i32> {
    world.toolcell(&[&["run"], arguments].concat()).output().unwrap().status.code()
}

as_both!(
    fn the_exit_status_passes_through(world: &World) {
        world.write("plain", "");
        assert_eq!(status(world, &["--", "sh", "-c", "exit 7"]), Some(7));
        assert_eq!(status(world, &["--", "sh", "-c", "kill -TERM $$"]), Some(143));
        assert_eq!(status(world, &["--", "./plain"]), Some(126));
        assert_eq!(status(world, &["--", "no-such-program"]), Some(127));
        assert_eq!(status(world, &["--workdir", "missing", "--", "true"]), Some(125));
        assert_eq!(status(world, &["--mode", "nope", "--", "true"]), Some(125));
    }

    fn flags_shape_the_cell(world: &World) {
        assert_eq!(status(world, &["--mode", "plan", "--", "touch", "file"]), Some(1));
        assert_eq!(
            status(world, &["--env", "NAME=file", "--", "sh", "-c", "touch $NAME"]),
            Some(0)
        );
        assert!(world.exists("file"));
        let hog = "import time; x = b'x' * (200 << 20); time.sleep(20)";
        let output =
            world.toolcell(&["run", "--memory-mb", "50", "python3", "-c", hog]).output().unwrap();
        assert_has(String::from_utf8_lossy(&output.stderr), "memory limit of 50 MiB");
    }

    #[needs(Namespaces)]
    fn pipes_and_files_pass_through(world: &World) {
        let quiet =
            "--accept-unenforced private_system_files --accept-unenforced unix_sockets_in_workdir";
        let run = format!("{} run {quiet} --", world.installed_binary());
        assert_eq!(world.sh(&format!("printf 'a\\0b' | {run} cat")), "a\0b");
        world
            .sh(&format!("{run} sh -c 'echo 1; echo 2 >/dev/stderr; echo 3' >../outside/log 2>&1"));
        assert_eq!(world.read("../outside/log"), "1\n2\n3\n");
        let each_line = format!("while read -r line; do {run} echo $line; done <../outside/log");
        assert_eq!(world.sh(&each_line), "1\n2\n3\n");
        assert!(!world.on_host(&format!("{run} echo lost >/dev/full")).status.success());
    }

    #[needs(Namespaces)]
    fn refused_reads_and_writes_are_explained_on_standard_error(world: &World) {
        world.write("key", "made up");
        let run = format!("{} run --deny 'Read(key)' --", world.installed_binary());
        let errors = world.sh(&format!(
            "{run} python3 -c 'import os; os.system(\"cat key; touch .envrc\")' 2>&1 | cat"
        ));
        assert_has(&errors, "Probably refused to read");
        assert_has(&errors, "Rule: guarded path");
        assert_eq!(
            world.sh(&format!("{run} yes 2>&1 | grep -m1 -x y; echo ${{PIPESTATUS[0]}}")),
            "y\n141\n"
        );
    }

    fn a_redirected_host_file_is_not_handed_over(world: &World) {
        world.write("../outside/input", "text");
        let mode_after = |runner: &str| {
            world.sh(&format!(
                "{runner} chmod 600 /dev/stdin <../outside/input; stat -c %a ../outside/input"
            ))
        };
        assert_eq!(mode_after(&format!("{} run --", world.installed_binary())), "644\n");
        assert_eq!(mode_after(""), "600\n");
    }

    fn signals_reach_the_command_and_nothing_outlives_it(world: &World) {
        let name = unique_name();
        let script = format!("trap 'exit 9' INT; setsid bash -c 'exec -a {name} sleep 300' & wait");
        let mut child = world.toolcell(&["run", "bash", "-c", &script]).spawn().unwrap();
        eventually("it runs", || is_running(&name));
        kill(child.id(), Signal::SIGINT);
        assert_eq!(child.wait().unwrap().code(), Some(9));
        assert!(!is_running(&name));
    }

    fn an_interrupted_command_interrupts_the_caller_even_if_it_had_stopped(world: &World) {
        let mut child = world
            .toolcell(&["run", "sh", "-c", "touch up; kill -STOP $$; sleep 100"])
            .spawn()
            .unwrap();
        let is_stopped = |pid: &u32| {
            std::fs::read_to_string(format!("/proc/{pid}/stat"))
                .is_ok_and(|stat| stat.contains("(sh) T") || stat.contains("(sh) t"))
        };
        eventually("it stopped", || descendants(child.id()).iter().any(is_stopped));
        kill(child.id(), Signal::SIGINT);
        assert_eq!(
            std::os::unix::process::ExitStatusExt::signal(&child.wait().unwrap()),
            Some(libc::SIGINT)
        );
    }

    fn a_terminal_passes_through_with_its_size_and_ctrl_c(world: &World) {
        world.sh(&python(&format!(r#"
import os, pty, signal, termios
signal.alarm(60)
pid, terminal = pty.fork()
if pid == 0:
    termios.tcsetwinsize(0, (31, 99))
    script = 'stty size; trap "stty size" WINCH; trap "exit 5" INT; read -r line </dev/tty; echo "<$line>"; for i in $(seq 600); do sleep 0.1; done'
    os.execv('{0}', ['{0}', 'run', 'bash', '-c', script])
def expect(text, seen=b''):
    while text not in seen: seen += os.read(terminal, 1)
expect(b'31 99')
os.write(terminal, b'typed\r'); expect(b'<typed>')
termios.tcsetwinsize(terminal, (40, 120)); expect(b'40 120')
os.write(terminal, b'\x03')
assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 5
assert termios.tcgetattr(terminal)[3] & termios.ICANON
"#, world.installed_binary())));
    }
);
