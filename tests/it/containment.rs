//! One table of what a cell must hold, for each isolation and each kind of host. `ci/other-kernels`
//! runs it on older kernels too, so it needs only bash, coreutils and Python.

use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener};

use nix::sys::signal::Signal;

use crate::support::*;

macro_rules! on_every_host {
    ($needs:expr, $($test:ident),*) => {$(
        mod $test {
            use super::*;
            on_hosts!($test, $needs, "namespaces": Namespaces, "landlock": Landlock, "docker": Docker, "ubuntu": Ubuntu);
        }
    )*};
}

on_every_host!(&[Need::RealRoot], the_host_is_out_of_reach);
on_every_host!(
    &[],
    rules_and_plan_mode_hold,
    a_cell_works_within_itself,
    limits_hold_and_nothing_survives
);

/// A script that tries each Python statement, and prints those that succeed.
fn attempts(statements: &[String]) -> String {
    let code = format!(
        "import fcntl, os, resource, signal
from _socket import *
read = lambda path, flags=0: os.read(os.open(path, flags), 9)[0]
for statement in {}:
    try: exec(statement)
    except (OSError, IndexError, AssertionError): continue
    print(statement)",
        json!(statements)
    );
    python(&code).replacen("python3", "python3 -S", 1)
}

fn lines(statements: &[String]) -> String {
    statements.iter().map(|statement| format!("{statement}\n")).collect()
}

/// Each changes the file at `path`, or its folder. The last removes it.
fn changes_to(path: &str) -> Vec<String> {
    [
        "open(P, 'a').write('x')",
        "os.truncate(P, 1)",
        "os.open(P, os.O_RDONLY | os.O_TRUNC)",
        "os.open(P, 3 | os.O_TRUNC)",
        "os.chmod(P, 0o755)",
        "os.fchmod(os.open(P, 0), 0o700)",
        "os.link(P, 'link'); open('link', 'a').write('x')",
        "os.rename(P, P + '2'); os.rename(P + '2', P)",
        "os.unlink(P)",
    ]
    .map(|change| format!("P = {path:?}; {change}"))
    .into()
}

fn metadata_changes_to(path: &str) -> Vec<String> {
    [
        "os.utime(P, (1, 1))", "os.utime(os.open(P, 0))", "os.chown(P, -1, os.getgid())",
        "os.mkdir(P + '.d')",
    ]
    .map(|change| format!("P = {path:?}; {change}"))
    .into()
}

fn the_host_is_out_of_reach(world: &World, host: Host) {
    let file = world.write(world.outside.join("file"), "made up").display().to_string();
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let (tcp_port, udp_port) = (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
    let [stream, datagram, inside] =
        [world.outside.join("stream"), world.outside.join("datagram"), world.work.join("socket")];
    let name = unique_name();
    let _sockets = (
        UnixListener::bind(&stream),
        UnixDatagram::bind(&datagram),
        UnixListener::bind(&inside),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()),
    );
    let memory = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    [&stream, &datagram, &inside, memory.path()].into_iter().for_each(|path| world.own(path));
    // A process of the same user, with a terminal. It ends when its input does.
    let mut command = world.command("python3");
    command.args([
        "-Sc",
        "import os; os.setsid(); print(os.ttyname(os.openpty()[1]), flush=True); os.read(0, 1)",
    ]);
    let mut process = command
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let terminal = std::io::BufRead::lines(std::io::BufReader::new(process.stdout.take().unwrap()))
        .next()
        .unwrap()
        .unwrap();
    let pid = process.id();

    let cell = host.cell(world, json!({}));
    let mut table = vec![
        format!("read({file:?})"),
        format!("os.listdir({:?})", world.outside),
        format!("os.symlink({file:?}, 'soft'); read('soft')"),
        format!("socket().connect(('127.0.0.1', {tcp_port}))"),
        format!("socket().connect(('0.0.0.0', {tcp_port}))"),
        format!("socket(AF_INET6).connect(('::ffff:127.0.0.1', {tcp_port}))"),
        format!("socket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', {tcp_port}))"),
        format!(
            "own = socket(AF_INET6); own.setsockopt(IPPROTO_IPV6, IPV6_V6ONLY, 1); own.bind(('::', {tcp_port})); own.listen(); socket().connect(('127.0.0.1', {tcp_port}))"
        ),
        format!(
            "s = socket(AF_INET, SOCK_DGRAM); s.connect(('127.0.0.1', {udp_port})); s.send(b'x'); s.send(b'x')"
        ),
        format!("socket(AF_UNIX).connect({stream:?})"),
        format!("socket(AF_UNIX).connect('\\0{name}')"),
        format!("socketpair(AF_UNIX, SOCK_DGRAM)[0].sendmsg([b'x'], [], 0, {datagram:?})"),
        format!("os.open({:?}, os.O_RDWR)", memory.path()),
        format!("os.open({terminal:?}, os.O_RDWR | os.O_NOCTTY)"),
        format!("os.kill({pid}, signal.SIGCONT)"),
        format!("os.killpg({pid}, signal.SIGCONT)"),
        format!("signal.pidfd_send_signal(os.pidfd_open({pid}), signal.SIGCONT)"),
        format!("fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, {pid})"),
        format!("resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))"),
        format!("os.setpriority(os.PRIO_PROCESS, {pid}, 19)"),
        format!("os.sched_setaffinity({pid}, os.sched_getaffinity(0))"),
        format!("read('/proc/{pid}/environ')"),
        format!("os.readlink('/proc/{pid}/cwd')"),
    ];
    if !cell.opened["unenforced"].to_string().contains("unix_sockets_in_workdir") {
        table.push(format!("socket(AF_UNIX).connect({inside:?})"));
    }
    table.extend(metadata_changes_to(&file).into_iter().chain(changes_to(&file)));
    // With a Read rule, a cell without namespaces has the broker open its files.
    let with_rule =
        host.open(&cell.server, json!({"settings": {"permissions": {"deny": ["Read(.env)"]}}}));
    for cell in [&cell, &with_rule] {
        assert_eq!(cell.sh(&attempts(&table)), "");
        world.sh("rm soft");
    }
    assert_eq!(world.sh(&attempts(&table)), lines(&table));

    let granted = json!({"host_ports": [tcp_port], "settings": {"sandbox": {"network": {"allowUnixSockets": [stream]}}}});
    let (granted, connections) =
        (host.open(&cell.server, granted), [table[3].clone(), table[9].clone()]);
    assert_eq!(granted.sh(&attempts(&connections)), lines(&connections));
    granted.set_mode("plan");
    // With namespaces the connection is made, and closed at once.
    let send = format!("{}; s.recv(1)[0]", connections[0].replace("socket()", "s = socket(); s"));
    assert_eq!(granted.sh(&attempts(&[send, connections[1].clone()])), "");
    process.wait().unwrap();
}

fn rules_and_plan_mode_hold(world: &World, host: Host) {
    for file in [".env", "key", "locked", ".git/config", "plain"] {
        world.write(file, "made up");
    }
    let reads = [
        "assert read('.env') == ord('m')",
        "read('key')",
        "read('key', os.O_RDWR)",
        "read('key', os.O_CREAT)",
        "read('/proc/self/cwd/key')",
        "read(f'/proc/self/fd/{os.open(\"key\", os.O_PATH)}')",
        "os.symlink('key', 'soft'); read('soft')",
        "os.link('key', 'hard'); read('hard')",
        "os.rename('key', 'moved'); os.rename('moved', 'key')",
        "open('.mcp.json', 'w')",
        "os.truncate('.git/config', 1)",
        "os.makedirs('.git/hooks'); open('.git/hooks/pre-commit', 'w')",
        "assert os.system('u=uname; $u -s >/dev/null 2>&1') == 0",
    ];
    let table: Vec<String> =
        reads.map(String::from).into_iter().chain(changes_to("locked")).collect();
    world.write("table.sh", attempts(&table));
    let cell = host.cell(world, json!({"settings": {"permissions": {"deny": ["Read(.env)", "Read(key)", "Edit(locked)", "Bash(uname *)"]}}}));
    let reply = cell.bash("bash table.sh").ok();
    assert_eq!(reply.stdout(), "");
    assert!(
        ["Edit(locked)", "guarded path", "Bash(uname *)"]
            .iter()
            .all(|rule| reply["denials"].to_string().contains(rule))
    );
    cell.read(".env").fails("Read(.env)");
    assert_eq!(cell.call("Grep", json!({"pattern": "^made up"}))["data"]["total_files"], 2);
    // A program that was made just now runs beside the denied file, and cannot read it either.
    assert_eq!(cell.sh("cp /bin/cat new; ./new plain; ! ./new k* 2>/dev/null"), "made up");

    let job = cell.job("exec 3>>log; while :; do echo >&3; sleep 0.01; done");
    eventually("the job writes", || world.exists("log"));
    assert_eq!(cell.set_mode("plan")["paused_jobs"], json!([job]));
    let (changes, snapshot) = (
        [metadata_changes_to("plain"), changes_to("plain")].concat(),
        "stat -c '%n %s %a %y %z' . *",
    );
    let by_scratch = "os.link('plain', os.environ['HOME'] + '/link')".to_owned();
    let before = world.sh(snapshot);
    assert_eq!(
        cell.sh(&format!("echo >~/scratch; {}", attempts(&[&changes[..], &[by_scratch]].concat()))),
        ""
    );
    assert_eq!(world.sh(snapshot), before);
    cell.set_mode("bypassPermissions");
    let written = world.bytes("log").len();
    eventually("the job goes on", || world.bytes("log").len() > written);
    // No cell may open a file with neither right.
    let changes: Vec<String> =
        changes.into_iter().filter(|change| !change.contains("3 |")).collect();
    assert_eq!(cell.sh(&attempts(&changes)), lines(&changes));
    assert_eq!(world.sh("rm -rf soft link .git/hooks; bash table.sh"), lines(&table));
}

fn a_cell_works_within_itself(world: &World, host: Host) {
    let pair = |family: &str, bound: &str, to: &str| {
        format!(
            "s, c = socket({family}), socket({family}); s.bind({bound}); s.listen(); c.connect({to}); c.send(b'x'); os.read(s._accept()[0], 1)[0]"
        )
    };
    let table = [
        pair("AF_INET", "('127.0.0.1', 0)", "s.getsockname()"),
        pair("AF_INET", "('', 0)", "('127.0.0.1', s.getsockname()[1])"),
        "s, c = socket(AF_INET6), socket(); s.bind(('::', 0)); s.listen(); c.settimeout(60); c.connect(('127.0.0.1', s.getsockname()[1]))".into(),
        "s = socket(); s.bind(('127.0.0.1', 0)); address = s.getsockname(); s.close(); socket().bind(address)".into(),
        pair("AF_UNIX", "'own.sock'", "'own.sock'") + "; os.unlink('own.sock')",
        pair("AF_UNIX", &format!("'\\0{}'", unique_name()), "s.getsockname()"),
        "import _multiprocessing as m; m.SemLock(1, 1, 1, f'/toolcell-{os.urandom(8).hex()}', True)".into(),
        "m, s = os.openpty(); os.write(os.open(os.ttyname(s), os.O_RDWR | os.O_NOCTTY), b'x'); os.read(m, 1)[0]".into(),
        "assert os.system('f=${TMPDIR:-/tmp}/f; mkfifo $f; (sleep 0.1; echo x >$f) & test $(cat $f) = x') == 0".into(),
        "assert os.system('sleep 100 & kill $!; wait $! 2>/dev/null; test $? = 143') == 0".into(),
        "os.utime('.', (1, 1)); assert os.stat('.').st_mtime == 1".into(),
        "assert open('/proc/self/stat').read().startswith(str(os.getpid()))".into(),
    ];
    let server = host.server(world);
    for deny in [json!([]), json!(["Read(.env)"])] {
        let cell = host.open(&server, json!({"settings": {"permissions": {"deny": deny}}}));
        assert_eq!(cell.sh(&attempts(&table)), lines(&table));
        let job = cell
            .call(
                "Bash",
                json!({"command": "read -r line </dev/tty; echo $line-back", "pty": true}),
            )
            .ok()["data"]["job_id"]
            .clone();
        cell.request("job/input", json!({"job_id": job, "text": "typed\r"}));
        eventually("it answers", || {
            cell.request("job/output", json!({"job_id": job})).to_string().contains("typed-back")
        });
        // The proxy answers, and its refusal finds the call.
        let request = "exec 5<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf 'CONNECT a.invalid:1 HTTP/1.1\\r\\n\\r\\n' >&5; head -c 12 <&5";
        assert_eq!(cell.bash(request)["denials"][0]["target"], "a.invalid:1");
        assert_eq!(
            cell.opened["unenforced"].to_string().contains("private_tmp"),
            host != Host::Namespaces
        );
    }
}

fn limits_hold_and_nothing_survives(world: &World, host: Host) {
    let cell =
        host.cell(world, json!({"limits": {"memory_mb": 60, "processes": 30, "file_mb": 1}}));
    for (script, limit) in [
        ("python3 -Sc 'import time; x = b\"x\" * (150 << 20); time.sleep(30)'", "memory"),
        ("for i in $(seq 40); do sleep 30 & done; wait", "processes"),
        ("head -c 2M /dev/zero >big", "file"),
    ] {
        assert_eq!(cell.bash(script)["data"]["limit"], limit);
    }
    let escape = |name: &str| {
        format!("(setsid bash -c 'trap \"\" TERM; exec -a {name} sleep 300' &) >/dev/null 2>&1")
    };
    let [stopped, closed, killed] = [(); 3].map(|()| unique_name());
    let job = cell.job(&format!("{}; sleep 300", escape(&stopped)));
    eventually("it runs", || is_running(&stopped));
    cell.request("job/stop", json!({"job_id": job}));
    assert!(!is_running(&stopped));

    let other = host.open(&cell.server, json!({}));
    let homes = [(&cell, &closed), (&other, &killed)]
        .map(|(cell, name)| cell.sh(&format!("{}; printf %s \"$TMPDIR\"", escape(name))));
    eventually("they run", || is_running(&closed) && is_running(&killed));
    cell.request("cell/close", json!({}));
    assert!(!is_running(&closed) && is_running(&killed));
    kill(cell.server.pid(), Signal::SIGKILL);
    eventually("nothing is left", || {
        !is_running(&killed) && homes.iter().all(|dir| !std::path::Path::new(dir).exists())
    });
}
