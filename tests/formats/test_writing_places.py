"""Other runs, full disks and closed folders."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
import tensorflow as tf

import graphopt
from graphopt import scratch
from graphopt.formats import atomic
from tests.support import placeholder, save_graph, save_model, weights

KILLED = "import os; from graphopt.scratch import Folder; held = Folder(); os._exit(0)"


def stored(path, name="x"):
    if path.suffix:
        return save_graph(path, lambda: tf.sin(placeholder(3, name=name), "y"))
    kernel = tf.Variable(weights(4, 4))
    spec = tf.TensorSpec([None, 4], name=name)
    return save_model(path, lambda v: {"y": v @ kernel}, spec, kernel=kernel)


def inputs_of(path):
    return list(next(iter(graphopt.inspect(path).signatures.values())).inputs)


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("suffix", ["", ".pb"])
def test_the_later_of_two_writers_fails(tmp_path, suffix):
    first, second = stored(tmp_path / f"a{suffix}"), stored(tmp_path / f"b{suffix}", "z")
    output = tmp_path / f"out{suffix}"

    def progress(step):
        if step.startswith("Running the original"):
            graphopt.rewrite(second, output=output, verify=False)

    with pytest.raises(graphopt.InputError, match="already exists"):
        graphopt.rewrite(first, output=output, progress=progress)
    assert inputs_of(output) == ["z"]
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize("is_one_step", [True, False])
def test_an_output_that_appears_at_the_last_moment_stays(tmp_path, monkeypatch, is_one_step):
    monkeypatch.setattr(atomic, "_is_vacant", lambda _: True)
    if not is_one_step:
        monkeypatch.setattr(atomic, "_renamed", lambda *_: False)
    (output := tmp_path / "out").write_text("theirs")
    with pytest.raises(graphopt.InputError, match="already exists"), atomic.staged(output) as draft:
        draft.write_text("ours")
    assert output.read_text() == "theirs"


@pytest.mark.parametrize("flag", ["-o", "--recipe", "--html"])
def test_a_place_that_cannot_be_written_is_refused_before_the_search(
    tmp_path, cli, monkeypatch, flag
):
    model, closed, create = stored(tmp_path / "model"), tmp_path / "closed", os.mkdir
    closed.mkdir()

    def read_only(path, *mode):
        if str(path).startswith(f"{closed}{os.sep}"):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        create(path, *mode)

    monkeypatch.setattr(os, "mkdir", read_only)
    monkeypatch.setattr("graphopt.api.optimizing.Run", lambda *_: pytest.fail("It searches."))
    code, _, err = cli("optimize", model, flag, closed / "new" / "out")
    assert (code, "Cannot write" in err, "Read-only" in err) == (2, True, True)


def test_a_later_run_removes_what_a_killed_one_left_and_no_more(temporary, cli):
    subprocess.run([sys.executable, "-c", KILLED], check=True)
    (abandoned,) = temporary.iterdir()
    (temporary / "graphopt-mine" / "new").mkdir(parents=True)
    assert cli("passes").code == 0
    assert not abandoned.exists()
    with scratch.Folder() as live:
        subprocess.run([sys.executable, "-m", "graphopt", "passes"], check=True)
        assert live.is_dir()
    assert [child.name for child in temporary.iterdir()] == ["graphopt-mine"]


@pytest.mark.parametrize("is_named", [True, False])
def test_a_full_temporary_directory_is_not_blamed_on_the_output(
    tmp_path, temporary, monkeypatch, is_named
):
    usage = shutil.disk_usage(tmp_path)
    if not is_named:
        full = {temporary: usage._replace(free=0)}
        monkeypatch.setattr(shutil, "disk_usage", lambda path: full.get(path, usage))
    with (
        pytest.raises(graphopt.InputError, match=r"temporary directory.*TMPDIR"),
        scratch.Folder() as folder,
        atomic.staged(tmp_path / "out"),
    ):
        raise OSError(errno.ENOSPC, "full", str(folder / "file") if is_named else None)


def test_a_full_output_is_not_blamed_on_the_temporary_directory(tmp_path):
    with (
        pytest.raises(graphopt.InputError, match=r"Cannot write .*out: No space"),
        atomic.staged(tmp_path / "out") as draft,
        scratch.Folder(),
    ):
        raise graphopt.CheckError(f"The converter failed: {draft}; {os.strerror(errno.ENOSPC)}")
