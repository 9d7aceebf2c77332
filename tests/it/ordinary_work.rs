//! What other sandboxes are known to break.

use crate::support::*;

as_both!(
    #[needs(Namespaces)]
    fn python_can_talk_to_its_threads_and_processes(world: &World) {
        world.write(
            "ipc.py",
            "
import asyncio, multiprocessing, socket, time
print(asyncio.run(asyncio.to_thread(lambda: time.sleep(0.05) or 'thread')))
with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1, -2]))
with multiprocessing.get_context('fork').Manager() as manager: print(manager.list([3])[0])
for address in ['in-workdir.sock', '/tmp/in-tmp.sock', '\\0abstract']:
    server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
    server.bind(address); server.listen(); client.connect(address); client.send(b'x')
    print(server.accept()[0].recv(1))
",
        );
        assert_eq!(world.cell().sh("python3 ipc.py"), "thread\n[1, 2]\n3\nb'x'\nb'x'\nb'x'\n");
    }

    #[needs(Node)]
    fn node_can_talk_to_its_children(world: &World) {
        world.write("child.js", "process.send('from child', () => process.exit())");
        assert_eq!(world.cell().sh("node -e \"child_process.fork('child.js', {execArgv: []}).on('message', text => console.log(text))\""), "from child\n");
    }

    #[needs(Chromium)]
    fn headless_chromium_renders_a_page(world: &World) {
        world.write("page.html", "<script>document.write(6 * 7 + '!')</script>");
        // Chromium's own sandbox needs a user namespace, which a cell refuses.
        let dom = world.cell().sh(
            "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking \
             --disable-component-update --disable-sync --user-data-dir=/tmp/profile --dump-dom file://$PWD/page.html",
        );
        assert_has(dom, "42!");
    }

    #[needs(Namespaces)]
    fn tmp_and_shm_are_private_writable_and_lasting(world: &World) {
        let (cell, name) = (world.cell(), unique_name());
        for dir in ["/tmp", "/var/tmp", "/dev/shm", world.home.to_str().unwrap()] {
            let file = format!("{dir}/{name}");
            cell.sh(&format!("echo mine >{file}"));
            assert_eq!(cell.sh(&format!("cat {file}")), "mine\n");
            assert_eq!(cell.read(&file).text(), "     1\tmine\n");
            assert!(!world.exists(&file));
            cell.server.open(json!({})).bash(&format!("cat {file}")).fails("No such file");
        }
    }

    fn standard_devices_substitution_and_terminals_work(world: &World) {
        let cell = world.cell();
        let reply = cell.bash("echo err >/dev/stderr; cat <(echo in) >/dev/stdout; echo out | tee >(cat) >/dev/null; head -c1 /dev/urandom >/dev/null").ok();
        assert_eq!((reply.stdout(), &reply["data"]["stderr"]), ("in\nout\n", &json!("err\n")));
        assert_has(cell.sh("python3 -c 'import pty; pty.spawn([\"tty\"])'"), "/dev/pts/0");
    }

    #[needs(Namespaces)]
    fn files_move_and_link_across_folders(world: &World) {
        let script = "mkdir a b && touch a/f && python3 -c 'import os; os.rename(\"a/f\", \"b/f\"); os.link(\"b/f\", \"a/g\")' && mv b /tmp";
        world.cell().sh(script);
        assert!(world.exists("a/g") && !world.exists("b"));
    }

    fn a_linked_workdir_works_by_both_names(world: &World) {
        world.sh("ln -s work ../alias");
        let alias = world.scratch.path().join("alias");
        let cell = world.cell_with(json!({"workdir": alias}));
        cell.write(alias.join("file"), "text").ok();
        assert_eq!(
            cell.sh(&format!("cat {}/file {}/file", alias.display(), world.work.display())),
            "texttext"
        );
    }

    #[needs(Namespaces)]
    fn a_workdir_inside_the_home_folder_shows_nothing_beside_it(world: &World) {
        world.write(world.home.join("project/file"), "text");
        world.write(world.home.join(".secret"), "made up");
        let cell = world.cell_with(json!({"workdir": world.home.join("project")}));
        assert_eq!(
            cell.sh("cat file; cd; find . -type f ! -path './.config/pnpm/*' | sort"),
            "text./.gitconfig\n./project/file\n"
        );
    }
);
