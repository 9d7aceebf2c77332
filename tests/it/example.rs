use crate::support::*;

as_both!(
    fn the_scripted_agent_fixes_the_bug_and_meets_both_walls(world: &World) {
        world.write("agent_loop.py", include_str!("../../examples/agent_loop.py"));
        let transcript = world.sh(&format!("python3 agent_loop.py {}", world.installed_binary()));
        for part in [
            "FAILED (failures=1)", "plan mode", "+    return sum(values) / len(values)",
            "\n    OK", "outside the working",
        ] {
            assert_has(&transcript, part);
        }
    }
);
