import io
import random

import pytest

import toolcell

LARGE = random.Random(1).randbytes(9 << 20)


def test_a_large_file_passes_in_pieces_and_ends_with_its_mode(cell, workdir):
    assert cell.write_file("a/b", io.BytesIO(LARGE), parents=True, mode=0o400) == len(LARGE)
    assert (workdir / "a/b").read_bytes() == LARGE == cell.read_file(workdir / "a/b")
    assert max(map(len, cell.read_pieces("a/b"))) < 1 << 20
    assert cell.read_file("a/b", offset=5, length=5 << 20) == LARGE[5 : 5 + (5 << 20)]
    assert [(it.name, it.mode, it.size) for it in cell.list_dir("a")] == [("b", 0o400, len(LARGE))]
    cell.remove("a", recursive=True)
    with pytest.raises(toolcell.RequestError) as raised:
        cell.stat("a")
    assert raised.value.data == {"kind": "io_failed", "errno": 2}


def test_a_program_gets_its_words_and_bytes(cell):
    result = cell.run(["sh", "-c", 'cat; echo "$0" >&2; kill $$', "$x"], stdin=b"\0\xff")
    assert (result.stdout, result.stderr, result.status) == (b"\0\xff", b"$x\n", 143)
    with pytest.raises(TypeError, match="list of words"):
        cell.run("ls -l")


@pytest.mark.anyio
async def test_the_same_under_asyncio(workdir):
    async with toolcell.AsyncCell(workdir, mode="acceptEdits") as cell:
        await cell.make_dir("a")
        await cell.write_file("a/b", LARGE)
        await cell.write_file("a/b", b"!", append=True)
        assert await cell.read_file("a/b") == LARGE + b"!"
        assert (await cell.stat("a/b")).size == (await cell.list_dir("a"))[0].size
        await cell.remove("a/b")
        assert (await cell.run(["ls"], cwd="a")).stdout == b""
