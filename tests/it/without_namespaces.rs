//! What is particular to the isolation `landlock`, beyond the table in `containment`.

use nix::sys::signal::Signal;

use crate::network::allowing;
use crate::support::*;

fn denying_env() -> Value {
    json!({"settings": {"permissions": {"deny": ["Read(.env)"]}}})
}

as_both!(
    fn a_program_is_built_and_run_beside_a_denied_file(world: &World) {
        world.write(".env", "made up");
        world.write(
            "a.c",
            "#include <stdio.h>\nint main(void) { printf(\"%d\", fgetc(fopen(\".env\", \"r\")) == '#'); }",
        );
        world.git_init();
        let reply = Host::Docker
            .cell(world, denying_env())
            .bash("gcc a.c && ./a.out && git add -A && git commit -qm x")
            .ok();
        assert_eq!((reply.stdout(), &reply["denials"][0]["inferred"]), ("1", &json!(false)));
        assert_eq!(
            Host::Docker.cell(world, json!({})).sh("./a.out; git ls-files"),
            "0a.c\na.out\n"
        );
    }

    fn a_second_thread_cannot_swap_a_path_or_an_address(world: &World) {
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        world.write(".env", "secret");
        world.write("open", "public");
        world.write("swap.c", include_str!("../data/swap.c"));
        world.sh("gcc -pthread swap.c -o swap");
        let command = format!("./swap {}", server.local_addr().unwrap().port());
        for host in [Host::Landlock, Host::Docker] {
            assert_eq!(
                host.cell(world, denying_env()).sh(&command),
                "read the secret: 0, reached the host: 0\n"
            );
        }
        assert_eq!(world.sh(&command), "read the secret: 1, reached the host: 1\n");
    }

    #[needs(Curl, Debuggers, Java, Node, OpenSsl)]
    fn ordinary_tools_work(world: &World) {
        let site = Site::start(world);
        world.write("pool.py", "import asyncio, multiprocessing, tempfile, time\nasyncio.run(asyncio.to_thread(time.sleep, 0.01))\ntempfile.TemporaryFile()\n\
                                with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1]))");
        world.write("Temp.java", "class Temp { public static void main(String[] a) throws Exception { java.io.File.createTempFile(\"abc\", null); System.out.println(2); } }");
        let mut options = allowing(&["localhost"]);
        options["settings"]["permissions"] = denying_env()["settings"]["permissions"].take();
        let cell = Host::Docker.cell(world, options);
        let node = "const s = http.createServer((_, r) => r.end('3')).listen(0, async () => { console.log(await (await fetch('http://localhost:' + s.address().port)).text()); process.exit() })";
        let script = format!(
            "set -e; python3 pool.py; java Temp.java; node -e \"{node}\"; curl -s {}; cat <<<4; tar cf $TMPDIR/a.tar pool.py; tar xf $TMPDIR/a.tar -C ~; mv ~/pool.py moved
             strace -qqo /dev/null true; gdb -q -nx -batch -ex run true | grep -c 'exited normally'",
            site.url("/hello")
        );
        assert_eq!(cell.sh(&script), "[1]\n2\n3\nhello4\n1\n");
        assert_has(
            cell.bash("f=/tmp/file; echo >$f").fails("Permission denied").text(),
            "$TMPDIR (",
        );
    }

    fn the_cells_own_processes_cannot_be_taken_over_or_ended(world: &World) {
        let cell = Host::Landlock.cell(world, denying_env());
        let try_all = python("
import ctypes, os
parent = lambda pid: int(open(f'/proc/{pid}/stat').read().rsplit(') ')[1].split()[1])
pid = os.getpid()
while 'toolcell-cell' not in open(f'/proc/{pid}/cmdline').read(): pid = parent(pid)
reaper, spawner, init, keeper = pid, parent(pid), parent(parent(pid)), parent(parent(parent(pid)))
libc = ctypes.CDLL(None)
child = os.fork() or os.execvp('sleep', ['sleep', '5'])
while 'sleep' not in open(f'/proc/{child}/cmdline').read(): pass
print([libc.ptrace(0x4206, pid, 0, 0) for pid in (reaper, spawner, init, keeper, child)], [libc.kill(pid, 0) for pid in (init, keeper, child)])
print([libc.open(f'/proc/{pid}/mem'.encode(), flags) for pid in (reaper, init) for flags in (0, 2)])");
        assert_eq!(cell.sh(&try_all), "[-1, -1, -1, -1, 0] [-1, -1, 0]\n[-1, -1, -1, -1]\n");
    }

    #[needs(Debuggers)]
    fn nothing_survives_the_keeper_or_init_and_the_cell_is_rebuilt(world: &World) {
        let cell = Host::Landlock.cell(world, json!({}));
        for victim in 0..2 {
            let name = unique_name();
            // Under a debugger of its own it does not die with init as its tracer.
            cell.job(&format!(
                "setsid strace -qqo /dev/null bash -c 'trap \"\" TERM; exec -a {name} sleep 300'"
            ));
            eventually("it runs", || is_running(&name));
            kill(descendants(cell.server.pid())[victim], Signal::SIGKILL);
            eventually("it is gone", || !is_running(&name));
            eventually("the cell is rebuilt", || cell.bash("true").text().contains("rebuilt"));
        }
    }

    #[needs(Curl, OpenSsl)]
    fn only_the_cell_can_use_its_proxy(world: &World) {
        let site = Site::start(world);
        let cell = Host::Landlock.cell(world, allowing(&["localhost"]));
        let curl = format!("curl -s -x {} {}", cell.sh("printf $http_proxy"), site.url("/hello"));
        assert_eq!((cell.sh(&curl), world.on_host(&curl).stdout), ("hello".into(), Vec::new()));
        Host::Landlock.open(&cell.server, json!({})).bash(&curl).fails("--host-port");
    }

    fn caches_and_a_kept_home_last(world: &World) {
        for (options, file) in
            [(json!({}), "~/.cache/pip/file"), (json!({"keep_home": true}), "~/file")]
        {
            let first = Host::Ubuntu.cell(world, options.clone());
            first.sh(&format!("echo kept >{file}; chmod 600 {file}"));
            first.request("cell/close", json!({}));
            assert_eq!(Host::Ubuntu.cell(world, options).sh(&format!("cat {file}")), "kept\n");
        }
    }

    fn what_is_granted_in_the_home_folder_has_its_usual_name(world: &World) {
        world.write(world.home.join("notes/file"), "text");
        let cell = Host::Landlock.cell(
            world,
            json!({"settings": {"sandbox": {"filesystem": {"allowRead": ["~/notes"]}}}}),
        );
        assert_eq!(cell.sh("cat ~/notes/file"), "text");
        cell.write("/tmp/file", "").fails("$TMPDIR (");
    }

    fn git_works_in_a_fresh_clone_and_misses_no_change(world: &World) {
        world.git_init();
        world.sh("echo a | tee .env >file; git add -A; git commit -qm x; touch -r .env .git/index; touch -r file ../time; echo b >file; touch -r ../time file");
        assert_eq!(
            Host::Landlock.cell(world, denying_env()).sh("git add -A; git status --short"),
            "M  file\n"
        );
        assert_eq!(world.sh("git fsck; git status --short"), "M  file\n");
    }

    #[needs(Namespaces)]
    fn a_grant_of_the_temporary_folder_does_not_open_other_cells(world: &World) {
        let mut command = world.toolcell(&["serve"]);
        command.env("TMPDIR", &world.outside);
        let server = Server::start(command, &world.work);
        let first = Host::Landlock.open(&server, json!({}));
        let file = first.sh("echo made up >$TMPDIR/file; echo $TMPDIR/file");
        world.write(world.outside.join("plain"), "text");
        for host in [Host::Landlock, Host::Namespaces] {
            let cell = host.open(
                &server,
                json!({"settings": {"sandbox": {"filesystem": {"allowWrite": [world.outside]}}}}),
            );
            assert_eq!(
                cell.sh(&format!("f={file} cat ../outside/plain $f; echo >$f; true")),
                "text"
            );
        }
        assert_eq!(first.sh("cat $TMPDIR/file"), "made up\n");
    }

    #[needs(Namespaces)]
    fn doctor_proves_each_protection_and_names_each_fix(world: &World) {
        for host in [Host::Namespaces, Host::Docker] {
            let output = host.toolcell(world, &["doctor", "--json"]).output().unwrap();
            let report: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert!(output.status.success() && report["isolation"] == host.isolation(), "{report}");
            let (proved, gaps): (Vec<_>, Vec<_>) = report["checks"]
                .as_array()
                .unwrap()
                .iter()
                .partition(|check| check["state"] == "holds");
            assert!(
                proved.len() == 12 && gaps.iter().all(|gap| gap["fix"].is_string()),
                "{report}"
            );
            assert_eq!(gaps.iter().any(|gap| gap["name"] == "private_tmp"), host == Host::Docker);
        }
        let broken = refusing(libc::SYS_landlock_create_ruleset, libc::ENOSYS, || {
            world.toolcell(&["doctor"]).output().unwrap()
        });
        assert_eq!(broken.status.code(), Some(1));
        assert_has(String::from_utf8_lossy(&broken.stdout), "fix: use Linux 5.19");
    }
);

as_one!(
    Root,
    /// Only the real root has private files to hide.
    fn roots_private_files_in_etc_are_closed_and_the_rest_is_declared(world: &World) {
        let script = format!(
        "cp -r /etc/passwd /etc/ld.so.cache ../outside; echo public >../outside/open; echo secret >../outside/closed; chmod 600 ../outside/closed
         mount --bind ../outside /etc; cat /etc/closed; {} run --isolation landlock cat /etc/open /etc/closed 2>&1; true",
        world.installed_binary()
    );
        let output = world.sh(&format!("unshare --mount sh <<'END'\n{script}\nEND"));
        assert!(
            output.matches("secret").count() == 1
                && output.contains("public\n")
                && output.contains("private_system_files"),
            "{output}"
        );
    }
);
