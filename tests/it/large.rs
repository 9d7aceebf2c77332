//! Large requests: the limits on them, and that they leave the serving thread alone.

use crate::support::*;

const MAX_COMMAND_BYTES: usize = 4 << 20;

/// The CPU time, in clock ticks, of the server's first thread and of all of its threads.
fn cpu_ticks(pid: u32) -> [u64; 2] {
    [format!("/proc/{pid}/task/{pid}/stat"), format!("/proc/{pid}/stat")].map(|path| {
        let stat = std::fs::read_to_string(path).unwrap();
        let fields = stat.rsplit(')').next().unwrap().split_whitespace();
        fields.skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum()
    })
}

/// Other threads must do most of what `work` costs the server. Returns how much its peak memory grew.
#[track_caller]
fn growth_in_other_threads(server: &Server, work: impl FnOnce()) -> usize {
    let pid = server.pid();
    let (before, peak_before) = (cpu_ticks(pid), memory_kb(pid, "VmHWM"));
    work();
    let after = cpu_ticks(pid);
    let [serving, all] = [0, 1].map(|index| after[index] - before[index]);
    // The slack is for an optimised build, in which all of it takes only a few ticks.
    assert!(2 * serving <= all + 5, "the serving thread took {serving} of {all} ticks");
    (memory_kb(pid, "VmHWM").saturating_sub(peak_before) as usize) << 10
}

fn denying_curl() -> Value {
    json!({"settings": {"permissions": {"deny": ["Bash(curl *)"]}}})
}

fn hook_that_prints(file: &str) -> Value {
    let hook = json!({"type": "command", "command": format!("cat {file}")});
    let mut options = denying_curl();
    options["settings"]["hooks"] = json!({"PreToolUse": [{"hooks": [hook]}]});
    options
}

fn rewriting_to(command: &str) -> String {
    let output = json!({"hookEventName": "PreToolUse", "updatedInput": {"command": command}});
    json!({"hookSpecificOutput": output}).to_string()
}

as_both!(
    fn a_command_above_the_limit_is_refused_whichever_way_it_comes(world: &World) {
        let of_length = |bytes: usize| format!("touch ran #{}", "x".repeat(bytes - 11));
        let (cell, command) = (world.cell(), of_length(MAX_COMMAND_BYTES + 1));
        for tool in ["Bash", "bash"] {
            cell.call(tool, json!({"command": command})).fails("at most 4 MiB");
        }
        let check = json!({"name": "Bash", "input": {"command": command}});
        let decision = cell.request("policy/check", check);
        assert_eq!([&decision["decision"], &decision["rule"]], ["deny", "command size"]);
        world.write("answer", rewriting_to(&command));
        world.cell_with(hook_that_prints("answer")).bash("true").fails("at most 4 MiB");
        assert!(!world.exists("ran"));
        cell.bash(&of_length(MAX_COMMAND_BYTES)).ok();
        assert!(world.exists("ran"));
    }

    fn a_long_command_is_judged_whole_in_little_memory_on_another_thread(world: &World) {
        for (start, repeated, end) in [
            ("", ": a;", "curl x"),
            ("cat <<E\n", "some words on a line\n", "E\ncurl x"),
            ("echo ", "a ", "; curl x"),
            ("", "nice ", "curl x"),
        ] {
            let cell = world.cell_with(denying_curl());
            cell.bash("true; curl x").fails("Bash(curl *)");
            let command = [start, &repeated.repeat((1 << 20) / repeated.len()), end].concat();
            let judge = || drop(cell.bash(&command).fails("Bash(curl *)"));
            let growth = growth_in_other_threads(&cell.server, judge);
            assert!(growth < 10 * command.len(), "{growth} bytes for {repeated:?}");
        }
    }

    fn other_large_work_is_done_on_another_thread_too(world: &World) {
        let server = world.server();
        let (cell, content) = (server.open(json!({})), "a line of text\n".repeat(1 << 20));
        let growth = growth_in_other_threads(&server, || drop(cell.write("file", &content).ok()));
        assert!(growth < 10 * content.len() && world.read("file") == content, "{growth}");

        let rules: Vec<String> = (0..10_000).map(|number| format!("Bash(x{number} *)")).collect();
        world.write(".claude/settings.json", json!({"permissions": {"deny": rules}}).to_string());
        growth_in_other_threads(&server, || drop(server.open(json!({}))));

        world.write(".claude/settings.json", "{}");
        world.write("answer", rewriting_to(&format!("{}curl x", ": a;".repeat(1 << 17))));
        let cell = server.open(hook_that_prints("answer"));
        growth_in_other_threads(&server, || drop(cell.bash("true").fails("Bash(curl *)")));
    }

    fn a_large_call_still_times_out_under_a_flood_of_output(world: &World) {
        let command = format!("yes #{}", "x".repeat(1 << 18));
        let input = json!({"command": command, "timeout": 300});
        assert_eq!(world.cell().call("Bash", input)["data"]["limit"], "timeout");
    }

    fn a_message_of_too_many_values_is_refused(world: &World) {
        let server = world.server();
        server.send("server/info", json!({"padding": vec![0; 1_000_001]}));
        let refusal = server.receive(|message| message["id"].is_null());
        assert_eq!(refusal["error"]["data"]["kind"], "message_too_large");
        server.request("server/info", json!({"padding": "0,".repeat(1_000_001)}));
    }
);
