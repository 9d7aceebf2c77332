"""Scheduling, and the loss of a client, a server or a node."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import ray

import toolcell
from ray_support import NODE, ON_FIRST, ON_SECOND, bash, held_reservations, wait_until
from toolcell.ray import Cell, NodeLost, Unschedulable

pytestmark = pytest.mark.usefixtures("tidy_cluster")


def servers():
    """The pids of the toolcell servers that this cluster's actors have started."""
    pids = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            parent = (process / "stat").read_text().rpartition(") ")[2].split()[1]
            is_server = (process / "cmdline").read_bytes().split(b"\0")[1:2] == [b"serve"]
            if is_server and Path(f"/proc/{parent}/cmdline").read_bytes().startswith(b"ray::Node"):
                pids.append(int(process.name))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return pids


def free(resource):
    return ray.available_resources().get(resource, 0)


def test_cells_fill_both_nodes_and_share_a_server_on_each():
    with Cell() as a, Cell() as b, Cell() as c, Cell() as d, ThreadPoolExecutor() as pool:
        assert len({cell.node_id for cell in (a, b, c, d)}) == 2
        assert len(servers()) == 2
        with pytest.raises(Unschedulable) as full:
            Cell(timeout=0.1)
        assert full.value.kind == "no_room"
        waiting = pool.submit(Cell, timeout=20)
        wait_until(lambda: held_reservations() == 5)
        a.close()
        with waiting.result() as cell:
            assert cell.node_id == a.node_id


@pytest.mark.parametrize("cpus", [2, 0.5])
def test_limits_are_held_until_the_cell_closes(cpus):
    with Cell(limits={"cpus": cpus, "memory_mb": 512}) as cell:
        assert cell.info.limits["memory_mb"] == 512
        wait_until(lambda: (free("CPU"), free("memory")) == (4 - cpus, (8192 - 512) << 20))
    wait_until(lambda: (free("CPU"), free("memory")) == (4, 8192 << 20))


@pytest.mark.parametrize(
    "asked",
    [{"limits": {"cpus": 3}}, {"limits": {"memory_mb": 5000}}, {"resources": ON_FIRST | ON_SECOND}],
)
def test_what_fits_no_single_node_fails_at_once(asked):
    with pytest.raises(Unschedulable) as refusal:
        Cell(**asked)
    assert refusal.value.kind == "no_node_fits"


def test_the_example(cluster):
    example = Path(__file__).parents[2] / "examples/ray_fleet.py"
    count = os.environ.get("FLEET_TASKS", "6")
    env = {**os.environ, "RAY_ADDRESS": cluster.address}
    done = subprocess.run(
        [sys.executable, example, count], env=env, capture_output=True, text=True, check=False
    )
    print(done.stdout)
    assert f"{count} of {count} repaired" in done.stdout, done.stderr
    assert f"] {count}/{count}" in done.stderr


def test_a_client_that_dies_leaves_no_cell(cluster):
    script = f"""
import os, ray, toolcell.ray
ray.init(address={cluster.address!r}, log_to_driver=False)
print(toolcell.ray.Cell().info.workdir, flush=True)
os._exit(0)
"""
    workdir = Path(subprocess.check_output([sys.executable, "-c", script], text=True).strip())
    assert workdir.name == "work"
    wait_until(lambda: not workdir.parent.exists())


def test_a_dead_server_is_replaced_for_new_cells_only():
    others = set(servers())
    flags = ["--deny", "Bash(id)"]
    with Cell(resources=ON_FIRST, server_args=flags) as old:
        assert old.check("Bash", {"command": "id"}).decision == "deny"
        [server] = set(servers()) - others
        os.kill(server, signal.SIGKILL)
        with pytest.raises(toolcell.ConnectionLost) as loss:
            old.tools()
        assert loss.value.kind == "server_gone"
        with Cell(resources=ON_FIRST, server_args=flags) as new:
            assert bash(new, "echo fine") == "fine\n"
            with pytest.raises(toolcell.ConnectionLost):
                old.tools()


def test_a_node_is_killed_in_the_middle_of_a_call(cluster, tmp_path):
    runs = tmp_path / "runs"
    shared = {"permissions": {"additionalDirectories": [str(tmp_path)]}}
    with (
        ThreadPoolExecutor() as pool,
        Cell(resources=ON_FIRST) as survivor,
        Cell(resources=ON_SECOND, settings=shared) as doomed,
    ):
        call = pool.submit(doomed.call, "Bash", {"command": f"echo ran >>{runs}; sleep 50"})
        too_large_for_now = pool.submit(Cell, resources=ON_SECOND, limits={"cpus": 2})
        wait_until(lambda: runs.exists() and held_reservations() == 3)
        [node] = cluster.worker_nodes
        cluster.remove_node(node, allow_graceful=False)

        with pytest.raises(NodeLost) as loss:
            call.result(30)
        assert (loss.value.kind, loss.value.data) == ("node_lost", {"node_id": doomed.node_id})
        with pytest.raises(NodeLost):
            doomed.diff()
        with pytest.raises(Unschedulable):
            too_large_for_now.result(30)
        assert bash(survivor, "echo fine") == "fine\n"
        assert Path(doomed.info.workdir).exists()

        # With a node to run on again, a retry would show.
        cluster.add_node(**NODE, resources={"second": 10})
        with Cell(resources=ON_SECOND) as successor:
            assert successor.node_id != doomed.node_id
        assert runs.read_text() == "ran\n"
        # All three nodes have this machine's temporary folder.
        assert not Path(doomed.info.workdir).parent.exists()
        assert Path(survivor.info.workdir).exists()
