//! When processes end: with a timeout, a cancellation, their cell or the server.

use nix::sys::signal::Signal;

use crate::support::*;

/// A pipeline, a `&` child, a `setsid` child that ignores SIGTERM, and a trap that leaves a mark.
fn family(name: &str) -> String {
    format!(
        "trap 'touch trapped; exit' TERM
         (exec -a {name}background sleep 300) &
         (setsid bash -c \"trap '' TERM; exec -a {name}session sleep 300\" &)
         (exec -a {name}pipeline sleep 300) | cat &
         until [ $(pgrep -fc ^{name}) = 3 ]; do sleep 0.01; done
         echo started; touch started; wait"
    )
}

fn start_family(world: &World, cell: &Cell) -> (String, u64) {
    let name = unique_name();
    let id = cell.start_call("Bash", json!({"command": family(&name)}));
    eventually("the command started", || world.exists("started"));
    assert!(is_running(&name));
    (name, id)
}

as_both!(
    #[needs(Procps)]
    fn a_timeout_ends_all_that_the_call_started(world: &World) {
        let (cell, name, bystander) = (world.cell(), unique_name(), unique_name());
        cell.sh(&format!("(exec -a {bystander} sleep 300) &"));
        let reply = cell
            .call("Bash", json!({"command": family(&name), "timeout": 3000}))
            .fails("Timed out");
        assert_eq!((reply.stdout(), &reply["data"]["limit"]), ("started\n", &json!("timeout")));
        assert!(!is_running(&name) && world.exists("trapped") && is_running(&bystander));
    }

    #[needs(Procps)]
    fn a_cancelled_call_answers_with_its_output_so_far(world: &World) {
        let cell = world.cell();
        let (name, id) = start_family(world, &cell);
        cell.server.cancel(id);
        assert_eq!(cell.finish_call(id).fails("Cancelled").stdout(), "started\n");
        assert!(!is_running(&name) && world.exists("trapped"));
    }

    #[needs(Procps)]
    fn a_disconnect_ends_everything(world: &World) {
        let cell = world.cell();
        let (name, _) = start_family(world, &cell);
        cell.server.disconnect();
        eventually("the server exited", || cell.server.has_exited());
        assert!(!is_running(&name) && world.exists("trapped"));
    }

    #[needs(Procps)]
    fn a_killed_server_takes_its_cells_along(world: &World) {
        let cell = world.cell();
        let (name, _) = start_family(world, &cell);
        kill(cell.server.pid(), Signal::SIGKILL);
        eventually("the processes ended", || !is_running(&name));
        assert!(world.exists("trapped"));
    }

    fn a_grandchild_delays_nothing_and_lives_until_the_cell_closes(world: &World) {
        let (cell, name) = (world.cell(), unique_name());
        assert_eq!(cell.sh(&format!("(exec -a {name} sleep 300) & echo hi")), "hi\n");
        eventually("it runs", || is_running(&name));
        cell.request("cell/close", json!({}));
        assert!(!is_running(&name));
        assert_eq!(descendants(cell.server.pid()), [0; 0]);
    }

    fn a_process_that_was_left_running_can_still_print(world: &World) {
        let cell = world.cell();
        cell.sh("(until [ -e go ]; do sleep 0.01; done; seq 100000 && touch printed) &");
        cell.sh("touch go");
        eventually("it printed", || world.exists("printed"));
    }

    fn killing_the_reaper_is_no_escape(world: &World) {
        let (cell, name) = (world.cell(), unique_name());
        cell.bash(&format!("setsid bash -c 'touch up; exec -a {name} sleep 300' & until [ -e up ]; do :; done; kill -9 $PPID"));
        eventually("the orphan was ended", || {
            !is_running(&name) && !is_running("bash -c touch up")
        });
    }

    fn a_replaced_workdir_is_followed(world: &World) {
        let cell = world.cell();
        world.sh("cd ..; mv work old; mkdir work");
        assert_has(cell.write("file", "x").ok().text(), "was replaced");
        assert!(world.exists("file"));
    }

    #[needs(Namespaces)]
    fn a_cell_that_dies_is_rebuilt_and_says_so(world: &World) {
        let cell = world.cell();
        for (tool, input) in [
            ("Bash", json!({"command": "cat kept; ls /tmp/lost"})),
            ("Read", json!({"file_path": "kept"})),
        ] {
            cell.sh("echo intact >kept; touch /tmp/lost");
            let processes = descendants(cell.server.pid());
            kill(processes[0], Signal::SIGKILL);
            eventually("the cell died", || {
                processes[2..].iter().all(|pid| !std::fs::exists(format!("/proc/{pid}")).unwrap())
            });
            let reply = cell.call(tool, input);
            assert_has(reply.text(), "intact");
            assert_has(reply.text(), "was rebuilt");
            cell.sh("[ ! -e /tmp/lost ]");
        }
    }
);
