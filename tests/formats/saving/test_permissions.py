"""Writing over a file lets nobody read it who could not before."""

import os
import stat

import pytest

import seqviz
from seqviz import SeqvizError, token_rows
from seqviz.cli import main
from seqviz.formats.safe_writing import atomic_write
from tests.checks import builders as make
from tests.support import ROOT, SAMPLES

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these are POSIX permissions")
CONFIG = SAMPLES / "tiny-text-and-image.yaml"
ROWS = ROOT / "tests" / "formats" / "released" / "token-rows-1.safetensors"


def command(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    assert stop.value.code == 0


def plan(path):
    (lengths := path.with_name("lengths.csv")).write_text("length\n3\n9\n5\n", encoding="utf-8")
    command("plan", lengths, "--budget", 16, "-o", path)


WRITERS = {
    "dump": lambda path: seqviz.save(make.packed([[3, 4]]), path),
    "token rows": lambda path: token_rows.save_rows(token_rows.open_rows(ROWS).rows(), path),
    "pack": lambda path: command("pack", CONFIG, "-o", path),
    "report": lambda path: command("report", CONFIG, "-o", path),
    "plan": plan,
}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def old_file(path, mode):
    path.write_bytes(b"old")
    path.chmod(mode)
    return path


@pytest.mark.parametrize("writer", WRITERS)
def test_a_private_file_behind_a_link(writer, tmp_path):
    (tmp_path / "store").mkdir()
    target = old_file(tmp_path / "store" / "real", 0o600)
    (link := tmp_path / "link.csv").symlink_to("store/real")
    WRITERS[writer](link)
    assert (link.is_symlink(), mode_of(target), list(target.parent.iterdir())) == (True, 0o600, [target])
    assert target.read_bytes() != b"old"


@pytest.mark.parametrize("writer", ["dump", "token rows"])
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400])
def test_a_file_keeps_its_mode_and_gets_a_new_time(writer, mode, tmp_path):
    os.utime(path := old_file(tmp_path / "a", mode), (1000, 1000))
    WRITERS[writer](path)
    assert mode_of(path) == mode and path.stat().st_mtime > 1000


@pytest.mark.parametrize("writer", ["dump", "token rows"])
@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o077, 0o600)])
def test_a_new_file_follows_the_umask(writer, umask, mode, tmp_path):
    os.umask(umask)
    WRITERS[writer](tmp_path / "a")
    assert mode_of(tmp_path / "a") == mode


def test_the_temporary_file_is_private_from_the_start(tmp_path):
    with atomic_write(old_file(tmp_path / "a", 0o600)) as temporary:
        assert mode_of(temporary) == 0o600


def test_a_file_that_is_asked_to_be_private(tmp_path):
    for path in (tmp_path / "new", old_file(tmp_path / "old", 0o644)):
        with atomic_write(path, private=True) as temporary:
            assert mode_of(temporary) == 0o600
        assert mode_of(path) == 0o600


def test_the_owner_and_the_group_stay_or_the_group_loses_its_rights(tmp_path, monkeypatch):
    path = old_file(tmp_path / "a", 0o640)
    groups = [4321] if os.geteuid() == 0 else [group for group in os.getgroups() if group != path.stat().st_gid]
    if not groups:
        pytest.skip("this user is in only one group")
    owner = 1234 if os.geteuid() == 0 else os.geteuid()
    os.chown(path, owner, groups[0])
    WRITERS["dump"](path)
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (owner, groups[0], 0o640)

    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "chown", refuse)
    WRITERS["dump"](path)
    assert mode_of(path) == 0o600


def test_a_pipe_and_a_loop_of_links_are_refused_and_stay(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (loop := tmp_path / "loop").symlink_to("loop")
    for path in (pipe, loop):
        with pytest.raises(SeqvizError, match="cannot be written"):
            WRITERS["dump"](path)
    assert pipe.is_fifo() and loop.is_symlink()
