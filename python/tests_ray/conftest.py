import os
import socket
import tempfile
from pathlib import Path

import pytest
import ray
from ray.cluster_utils import Cluster

from ray_support import NODE, held_reservations, wait_until


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    interfaces = [name for _, name in socket.if_nameindex()]
    if interfaces != ["lo"]:
        pytest.exit(f"Ray may start only with loopback alone, not {interfaces}: run ci/ray", 1)
    os.environ.pop("CLAUDE_CONFIG_DIR", None)
    os.environ.update(
        HOME=str(tmp_path_factory.mktemp("home")),
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO="0",
    )

    quick_to_notice_a_loss = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    cluster = Cluster()
    try:
        cluster.add_node(
            **NODE,
            resources={"first": 10},
            include_dashboard=False,
            _system_config=quick_to_notice_a_loss,
        )
        cluster.add_node(**NODE, resources={"second": 10})
        ray.init(address=cluster.address)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture
def tidy_cluster(cluster):
    """Fails the test that leaves a reservation or a work folder behind."""
    yield cluster
    wait_until(lambda: held_reservations() == 0)
    wait_until(lambda: not list(Path(tempfile.gettempdir()).glob("toolcell-ray-*")))
