import csv
import dataclasses
import io
import json

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.cost.profiles import profile_text, reference_device
from tests.support import placeholder, save_graph, save_model, weights

MACS = 16 * 16 * 32 * (49 + 8)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    spatial, mixing = tf.Variable(weights(7, 7, 1, 32)), tf.Variable(weights(1, 1, 32, 8))
    grouped = tf.function(lambda x: tf.nn.conv2d(x, spatial, 1, "SAME"), jit_compile=True)

    def serve(x):
        with tf.name_scope("spatial"):
            x = grouped(x)
        with tf.name_scope("mixing"):
            return tf.nn.conv2d(x, mixing, 1, "SAME")

    path = tmp_path_factory.mktemp("cost") / "model"
    return save_model(path, serve, [None, 16, 16, 32], kept=[spatial, mixing])


def test_json_has_the_totals_and_advice(cli, model):
    outcome = cli("cost", model, "--json")
    report = json.loads(outcome.out)
    assert (outcome.code, report["macs"], report["flops"]) == (0, MACS, 2 * MACS)
    assert (report["parameters"], report["uncounted"]) == (49 * 32 + 32 * 8, [])
    assert report["peak_memory_bytes"] == 2 * 16 * 16 * 32 * 4
    assert report["bytes"] == sum(op["bytes"] for op in report["ops"])
    assert report["predicted_seconds"] > 0
    assert report["by_scope"][0]["name"] == "spatial"
    assert report["advice"][0]["action"] == "depthwise"
    assert report["advice"][0]["predicted_speed_up"] > 1.1


@pytest.mark.parametrize(
    ("middle", "clusters"),
    [
        (tf.sin, 1),
        (lambda y: tf.random.shuffle(y, seed=1), 2),
        (lambda y: tf.strings.to_number(tf.strings.as_string(y)), 0),
    ],
    ids=["whole", "in parts", "refused"],
)
def test_advice_on_xla_prices_what_the_pass_would_write(tmp_path, middle, clusters):
    kernel = tf.Variable(weights(64, 64))

    def serve(x):
        return tf.tanh(middle(tf.tanh(x @ kernel) * x) @ kernel) + 1

    model = save_model(tmp_path / "model", serve, [32, 64], kernel=kernel)
    before = graphopt.estimate(model, advice=True)
    gains = [each.predicted_speed_up for each in before.advice if each.kind == "xla"]
    graphopt.rewrite(model, "jit-cluster:whole=true", output=tmp_path / "xla", verify=False)
    after = graphopt.estimate(tmp_path / "xla")
    assert len({op.cluster for op in after.ops if op.is_compiled}) == clusters
    gain = before.predicted_seconds / after.predicted_seconds
    assert gains == pytest.approx([gain] if clusters else [], rel=1e-3)


@pytest.mark.parametrize("train", [False, True])
def test_xla_is_not_priced_for_a_loop_that_it_could_not_train(tmp_path, train):
    kernel = tf.Variable(weights(8, 8))

    def serve(x):
        return tf.while_loop(lambda i, _: i < 5, lambda i, y: (i + 1, y @ kernel), [0, x])[1]

    model = save_model(tmp_path / "model", serve, [4, 8], kernel=kernel)
    estimate = graphopt.estimate(model, train=train, advice=True)
    assert estimate.uncounted == []
    assert ("xla" in {each.kind for each in estimate.advice}) != train


@pytest.mark.parametrize("train", [False, True])
def test_clusters_are_not_advised_where_a_session_could_not_train_them(tmp_path, train):
    def build():
        y = placeholder(512, 512) * tf.constant(weights(512))
        return tf.abs(y * y + y) * y - y

    free = graphopt.Device("free", "rough", 1e9, [(1, 1e9)], 1e-6, 0, 0)
    model = save_graph(tmp_path / "model.pb", build)
    advice = graphopt.estimate(model, device=free, train=train, advice=True).advice
    assert any("jit-cluster" in each.action for each in advice) != train


@pytest.mark.parametrize(("gain", "advised"), [(1.06, {}), (1.14, {"jit-cluster": 1.14})])
def test_clusters_are_advised_only_for_a_clear_gain(tmp_path, gain, advised):
    model = save_model(tmp_path / "model", lambda x: tf.abs(x * x + x) * x - x, [512, 512])
    free = graphopt.Device("free", "rough", 1e9, [(1, 1e9)], 1e-6, 0, 0)
    before = graphopt.estimate(model, device=free, advice=True)
    after = before.predicted_seconds / before.advice[0].predicted_speed_up
    diluting = (before.predicted_seconds - gain * after) / (gain - 1)
    diluted = dataclasses.replace(free, call_seconds=diluting)
    advice = graphopt.estimate(model, device=diluted, advice=True).advice
    assert {each.action: each.predicted_speed_up for each in advice} == pytest.approx(advised)


def test_text_says_what_is_rough_and_assumed(cli, model):
    out = cli("cost", model).out
    for phrase in ("times are rough", "[1,16,16,32]", "--pass depthwise", "compute"):
        assert phrase in out
    assert "not validated" in cli("cost", model, "--device", "a100", "--no-advice").out


def test_a_checked_profile_gives_a_range(cli, model, tmp_path):
    (file := tmp_path / "desk.json").write_text(profile_text(reference_device()))
    report = json.loads(cli("cost", model, "--json", "--no-advice", "--device", file).out)
    low, high = report["range_seconds"]
    assert 0.5 * report["predicted_seconds"] < low < report["predicted_seconds"] < high
    assert report["device"]["check"] == reference_device().check
    out = cli("cost", model, "--no-advice", "--device", file, "--html", tmp_path / "page.html").out
    assert "(likely " in out.splitlines()[0]
    assert "(likely " in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert graphopt.estimate(model, device="t4").range_seconds is None


def test_a_server_calls_in_a_session_and_gets_no_advice_to_compile(cli, model, tmp_path):
    usual, served = (graphopt.estimate(model, target=t) for t in ("tensorflow", "serving"))
    assert (usual.in_session, served.in_session) == (False, True)
    assert served.predicted_seconds < usual.predicted_seconds
    out = cli("cost", model, "--target", "serving").out
    assert "off under serving" in out
    assert ("XLA on the whole" in out, "jit-cluster" in out) == (False, False)
    assert "--target serving" in out.splitlines()[-1]
    assert "does not train" in cli("cost", model, "--target", "serving", "--train").err
    assert "Choose from: serving, tensorflow" in cli("cost", model, "--target", "onnx").err
    graph = save_graph(tmp_path / "graph.pb", lambda: -placeholder(4))
    assert graphopt.estimate(graph).in_session


def test_shapes_training_and_grappler(cli, model):
    def report(*options):
        return json.loads(cli("cost", model, "--json", "--no-advice", *options).out)

    assert report("--shape", "x=3,16,16,32")["macs"] == 3 * MACS
    assert report("--train")["macs"] == 16 * 16 * 32 * (2 * 49 + 3 * 8)
    assert report("--model", "grappler")["flops"] == 2 * 16 * 16 * 32 * (49 * 32 + 8)


def test_the_largest_batch_fits_and_the_next_does_not(cli, model):
    batch = json.loads(cli("cost", model, "--json", "--no-advice", "--memory", "10MiB").out)
    for extra, fits in ((0, True), (1, False)):
        estimate = graphopt.estimate(
            model, shapes={"x": (batch["largest_batch"] + extra, 16, 16, 32)}
        )
        assert (estimate.parameter_bytes + estimate.peak_memory_bytes <= 10 << 20) == fits
    assert graphopt.estimate(model, memory_bytes=100).largest_batch == 0


def test_two_models(cli, model, tmp_path):
    other = graphopt.rewrite(model, "depthwise", output=tmp_path / "other", verify=False).output
    report = json.loads(cli("cost", model, other, "--json", "--no-advice").out)
    assert report["difference"]["macs"] == 0
    assert report["difference"]["predicted_seconds"] < 0
    assert "DepthwiseConv2dNative" in cli("cost", model, other, "--no-advice").out


def test_csv(cli, model):
    rows = list(csv.DictReader(io.StringIO(cli("cost", model, "--csv").out)))
    assert sum(int(row["macs"]) for row in rows) == MACS


def test_given_inputs_decide_a_loop(tmp_path):
    def build():
        steps, x = placeholder(name="steps", dtype=tf.int32), placeholder(4, 4)
        _, y = tf.while_loop(lambda i, _: i < steps, lambda i, y: (i + 1, y @ y), [0, x])
        tf.identity(y, "y")

    feeds = {"steps": np.int32(6), "x": weights(4, 4)}
    estimate = graphopt.estimate(save_graph(tmp_path / "g.pb", build), inputs=feeds, outputs="y")
    assert (estimate.macs, estimate.assumptions) == (6 * 64, [])
    assert "Multiply-accumulates" in str(estimate)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--device", "abacus"], "no device named"),
        (["--memory", "lots"], "Cannot read --memory"),
        (["--csv", "--json"], "Give one"),
        (["--shape", "x=1,2"], "but the model takes"),
        (["--html", "{model}/saved_model.pb"], "would change the model"),
        (["--html", "{model}/.."], "is a folder"),
    ],
)
def test_bad_options(cli, model, options, message):
    outcome = cli("cost", model, *(option.format(model=model) for option in options))
    assert outcome.code == 2
    assert message in outcome.err


def test_profile_pairs_kernels_with_predictions(cli, model, tmp_path):
    trace, page = tmp_path / "trace.json", tmp_path / "page.html"
    outcome = cli("profile", model, "--json", "--calls", "2", "--trace", trace, "--html", page)
    report = json.loads(outcome.out)
    kernels = {kernel["op"].removeprefix("_MklNative"): kernel for kernel in report["kernels"]}
    assert report["advice"][0]["action"] == "depthwise"
    assert kernels["(XLA cluster)"]["flops"] == 2 * 16 * 16 * 32 * 49
    assert kernels["Conv2D"]["name"] == "mixing/Conv2D"
    assert kernels["Conv2D"]["predicted_seconds"] > 0
    slices = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert sum(event["name"].endswith("Conv2D") for event in slices) == 2
    assert "mixing/Conv2D" in page.read_text()


def test_a_trace_and_a_page_cannot_share_a_file(cli, model, tmp_path):
    outcome = cli("profile", model, "--trace", tmp_path / "out", "--html", tmp_path / "out")
    assert (outcome.code, list(tmp_path.glob("out"))) == (2, [])
    assert "a file of its own" in outcome.err


def test_the_page_of_a_rewrite_draws_the_site(cli, model, tmp_path):
    page = tmp_path / "page.html"
    outcome = cli("rewrite", model, "-p", "depthwise", "-o", tmp_path / "out", "--html", page)
    assert outcome.code == 0
    before, after = page.read_text().split("<figcaption>")[1:3]
    assert before.startswith("Before") and ">Conv2D<" in before
    assert ">DepthwiseConv2dNative<" in after.partition("</figure>")[0]
