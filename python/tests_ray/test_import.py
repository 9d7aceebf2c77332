import subprocess
import sys


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)


def test_only_the_extra_needs_ray():
    done = python(
        "import sys; sys.modules['ray'] = None; import toolcell; print('fine'); import toolcell.ray"
    )
    assert done.stdout == b"fine\n"
    assert b"install the extra, toolcell[ray]" in done.stderr


def test_a_cell_does_not_start_a_cluster():
    # Were the check to fail, Ray would find nothing here to start a cluster with.
    done = python("import ray, toolcell.ray; ray.init = None; toolcell.ray.Cell()")
    assert b"call ray.init() before opening a cell" in done.stderr
