import json
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from graphopt.rewriting import registry
from graphopt.workers import extensions
from tests.support import placeholder, save_graph, save_model, weights

USER_PASS = '''
from graphopt.rewriting import Any, Op, apply_rules, register_pass, rule

@register_pass("square-by-hand")
def square_by_hand(context, *, op: str = "Mul"):
    """Write Square as a product."""

    @rule(Op("Square", Any("x")))
    def product(rw, x):
        return rw.op(op, x, x)

    apply_rules(context, [product])
'''


@pytest.fixture
def graph(tmp_path):
    def build():
        x = tf.nn.conv2d(placeholder(None, 6, 6, 4), weights(3, 3, 1, 4), 1, "SAME", name="single")
        tf.square(tf.nn.conv2d(x, weights(3, 3, 2, 4), 1, "SAME", name="paired"), "y")

    return save_graph(tmp_path / "net.pb", build)


@pytest.fixture
def user_pass(tmp_path, cli, monkeypatch):
    cli("passes")
    monkeypatch.setattr(extensions, "LOADED_MODULES", [])
    (tmp_path / "mine.py").write_text(USER_PASS)
    yield ["--import", tmp_path / "mine.py"]
    registry.REGISTERED.pop("square-by-hand", None)


def test_the_main_job_says_what_it_did_and_where_it_wrote(graph, cli):
    code, out, err = cli("rewrite", graph, "--pass", "depthwise")
    assert (code, "Error" in err) == (0, False)
    assert "depthwise: 1 applied, 1 declined\n  declined 1: each group reads 2 channels" in out
    assert "assumed shapes: x [1,6,6,4]" in out
    assert "Also checked at x [3,6,6,4]" in out
    assert out.startswith(f"Wrote {graph.with_name('net-optimized.pb')}: 1 site")
    assert cli("rewrite", graph).code == 2
    assert cli("rewrite", graph, "--force").code == 0


def test_explain_lists_each_site(graph, cli):
    out = cli("rewrite", graph, "-p", "depthwise", "--explain", "--no-verify").out
    assert "applied single: grouped to depthwise" in out
    assert "declined paired: each group reads 2 channels" in out
    assert "Not verified." in out


def test_json_is_all_that_reaches_stdout(tmp_path, cli):
    def noisy(x):
        tf.print("noise", output_stream=sys.stdout)
        return x * 1.0

    path = save_model(tmp_path / "m", noisy, [None])
    np.savez(tmp_path / "feeds.npz", x=[1.0, 2.0])
    out = cli("rewrite", path, "-p", "simplify", "--inputs", tmp_path / "feeds.npz", "--json").out
    document = json.loads(out)
    assert (document["ok"], document["output"]) == (True, str(tmp_path / "m-optimized"))
    assert {c["runtime"] for c in document["verification"]["comparisons"]} == {"tf2", "session"}
    assert json.loads(cli("rewrite", tmp_path / "absent", "--json").out)["ok"] is False


def test_a_users_pass_is_listed_and_applied(graph, cli, user_pass):
    assert "Write Square as a product.\n    op=STR" in cli("passes", *user_pass).out
    code, out, _ = cli("rewrite", graph, "-p", "square-by-hand", *user_pass)
    assert (code, "square-by-hand: 1 applied" in out) == (0, True)


def test_a_wrong_pass_exits_with_1_and_writes_nothing(graph, cli, user_pass):
    code, out, _ = cli("rewrite", graph, "-p", "square-by-hand:op=AddV2", *user_pass)
    assert code == 1
    assert "The first tensor that differs is y:0" in out
    assert not graph.with_name("net-optimized.pb").exists()


def test_verify_exits_by_its_verdict(tmp_path, cli):
    first, second = (
        save_graph(tmp_path / f"{scale}.pb", lambda s=scale: tf.multiply(placeholder(9), s, "y"))
        for scale in (1.0, 1.01)
    )
    assert cli("verify", first, first).code == 0
    assert cli("verify", first, second).code == 1
    assert cli("verify", first, second, "--tolerance", 0.1).code == 0


def test_help_and_the_catalogue_do_not_import_tensorflow():
    script = (
        "import sys; from graphopt.cli.main import main; main(['--help']); main(['passes']); "
        "sys.exit('tensorflow' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "depthwise (exact, trainable)" in done.stdout) == (0, True)
