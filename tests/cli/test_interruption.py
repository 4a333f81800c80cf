"""Whatever stops a rewrite, an earlier output stays whole and no new one is half written."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
import tensorflow as tf

from graphopt.formats import atomic
from tests.support import save_model

CALLS_BACK_WHEN_LOADED = """
import pathlib
from graphopt.targets.tensorflow import tf2

run = tf2.Tf2Runner.run
def announced(*arguments):
    pathlib.Path(__file__).with_name("running").touch()
    return run(*arguments)
tf2.Tf2Runner.run = announced
"""


def contents(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}


@pytest.fixture
def folder(tmp_path):
    """Holds `model`, which never returns from a call, and an earlier output `out`."""
    scale = tf.Variable(1.0)

    def endless(x):
        return tf.while_loop(lambda v: v < 2, lambda v: [tf.sin(v) * scale], [tf.sin(x)])

    model = save_model(tmp_path / "work" / "model", endless, [], scale=scale)
    shutil.copytree(model, model.with_name("out"))
    return model.parent


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)), 2, "No space left on device"),
        (KeyboardInterrupt(), 130, "Interrupted"),
    ],
    ids=["full disk", "ctrl-c"],
)
def test_a_failure_while_writing(folder, cli, monkeypatch, error, code, message):
    def copy_a_part(_source, target):
        target.write_bytes(b"half")
        raise error

    before = contents(folder)
    monkeypatch.setattr(shutil, "copyfile", copy_a_part)
    outcome = cli("rewrite", folder / "model", "-o", folder / "out", "--force", "--no-verify")
    assert (outcome.code, message in outcome.err) == (code, True)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("name", "number"),
    [("rewrite", signal.SIGINT), ("optimize", signal.SIGINT), ("rewrite", signal.SIGKILL)],
    ids=["ctrl-c", "ctrl-c in a search", "kill"],
)
def test_a_signal_while_tensorflow_is_stuck_in_the_model(folder, tmp_path, cli, name, number):
    (tmp_path / "hook.py").write_text(CALLS_BACK_WHEN_LOADED)
    before = contents(folder)
    arguments = [name, folder / "model", "-o", folder / "out", "--force"]
    command = [sys.executable, "-m", "graphopt", *arguments, "--import", tmp_path / "hook.py"]
    with subprocess.Popen(command) as process:
        try:
            while process.poll() is None and not (tmp_path / "running").exists():
                time.sleep(0.1)
            time.sleep(0.5)
            workers = psutil.Process(process.pid).children(recursive=True)
            process.send_signal(number)
            assert process.wait(120) == (130 if number == signal.SIGINT else -number)
        finally:
            process.kill()
    _, alive = psutil.wait_procs(workers, 5)
    assert workers
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []
    if number == signal.SIGKILL:
        assert before.items() <= contents(folder).items()
        assert cli(*arguments, "--no-verify").code == 0  # The next run clears the hidden draft.
        assert sorted(child.name for child in folder.iterdir()) == ["model", "out"]
    else:
        assert contents(folder) == before


def test_replacing_works_where_folders_cannot_be_swapped(folder, cli, monkeypatch):
    monkeypatch.setattr(atomic, "_renamed", lambda *_: False)
    (folder / "out" / "stale").touch()
    assert (
        cli("rewrite", folder / "model", "-o", folder / "out", "--force", "--no-verify").code == 0
    )
    assert not (folder / "out" / "stale").exists()
    assert sorted(child.name for child in folder.iterdir()) == ["model", "out"]
