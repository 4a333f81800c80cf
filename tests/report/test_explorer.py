import contextlib
import http.client
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from urllib.parse import urlsplit

import pytest
import tensorflow as tf

from graphopt.api.viewing import panes
from graphopt.ir.attrs import encode
from graphopt.report.explorer.documents import documents_of
from graphopt.report.explorer.nesting import nested
from graphopt.report.explorer.serving import Viewer
from tests.support import placeholder, save_graph, save_model, weights

HOSTILE = [
    '<img src=x onerror="alert(1)">',
    "</script><script>alert(1)<\\script>",
    "[link](example.invalid)",
    "__proto__",
    "a;b(*/c___group___/<b>名前😀\\/'one'",
    "a;b(*/c___group___/<b>名前😀\\/constructor",
]


@pytest.fixture
def explorer():
    pytest.importorskip("model_explorer")


def chain(path, last="Tanh"):
    graph_def, kind = tf.compat.v1.GraphDef(), encode("float32", "type")
    shape = encode((2, 3), "shape")
    graph_def.node.add(name="x", op="Placeholder", attr={"dtype": kind, "shape": shape})
    for name in [*HOSTILE, "head/first", "head/out"]:
        op = last if name == "head/out" else "Sin"
        graph_def.node.add(name=name, op=op, input=[graph_def.node[-1].name], attr={"T": kind})
    path.write_bytes(graph_def.SerializeToString())
    return path


def drawn(*paths, **options):
    documents = documents_of(panes(paths, **options)[0])
    return [document["graphs"][0] for document in documents.graphs], documents


def labels(graph):
    return {node["id"].strip(): node["label"] for node in graph["nodes"]}


def filled(graph):
    """The groups that have a colour."""
    patterns = [c["namespaceRegex"] for c in graph["groupNodeConfigs"] if "backgroundColor" in c]
    return [g for g in graph["groupNodeAttributes"] if any(re.match(p, g) for p in patterns)]


@contextlib.contextmanager
def served(documents):
    with Viewer() as viewer:
        viewer.load(documents)
        threading.Thread(target=viewer.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield viewer
        finally:
            viewer.shutdown()


def status(url, path, **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status


def test_the_slow_layer_is_coloured(tmp_path):
    def build():
        product = tf.matmul(placeholder(500, 500), weights(500, 500), name="net/big/product")
        product = tf.reshape(product, [1, -1], "net/big/row")
        tf.abs(product[0, 0], name="net/small/size")

    path = save_graph(tmp_path / "g.pb", build)
    (graph,), documents = drawn(path)
    assert filled(graph) == ["net/big"]
    assert labels(graph)["net/small/size"] == "small: Abs"
    times = documents.node_data[0][str(path)]["results"]
    assert [name.strip() for name, time in times.items() if "bgColor" in time] == [
        "net/big/product"
    ]
    (product,) = (node for node in graph["nodes"] if node["label"] == "MatMul")
    assert product["outputsMetadata"][0]["attrs"][0]["value"].strip() == "[500,500]"
    assert {"key": "macs", "value": "125000000"} in product["attrs"]


def test_only_the_changed_node_and_its_layer_are_marked(tmp_path):
    graphs, _ = drawn(chain(tmp_path / "a.pb"), chain(tmp_path / "b.pb", "Relu"))
    for graph, op in zip(graphs, ["Tanh", "Relu"], strict=True):
        marked = {name: label for name, label in labels(graph).items() if label.endswith(")")}
        assert (marked, filled(graph)) == ({"head/out": f"{op} (changed)"}, ["head"])


def test_blockers_are_marked_inside_functions(tmp_path):
    compiled = tf.function(lambda x: tf.sin(x), jit_compile=True)

    def serve(x):
        with tf.name_scope("wave"):
            return tf.cos(compiled(x))

    (graph,), _ = drawn(save_model(tmp_path / "model", serve, [2]), target="serving")
    marked = {name: label for name, label in labels(graph).items() if label.endswith(")")}
    assert marked == {"wave/Sin": "Sin (removable)"}


def test_a_model_that_cannot_run_or_be_priced_is_shown(tmp_path):
    graph_def = tf.compat.v1.GraphDef(node=[{"name": "check", "op": "ControlTrigger"}])
    (tmp_path / "g.pb").write_bytes(graph_def.SerializeToString())
    (pane,), _ = panes([tmp_path / "g.pb"], measured=True)
    assert list(pane.graph) == ["check"]
    assert [re.search(r"no (\w+) times", w)[1] for w in pane.warnings] == ["measured", "predicted"]


def test_no_group_is_crowded():
    groups = nested({f"n{index}": "net" for index in range(50_000)})
    assert groups["n0"] == ("net", "part 1 of 200", "part 1 of 2")
    assert max(Counter(groups.values()).values()) == 125


def test_the_server_answers_nothing_but_the_page(explorer, tmp_path):
    with served(drawn(path := chain(tmp_path / "a.pb"))[1]) as viewer:
        graphs = "/api/v1/load_graphs_json?graph_index=0"
        assert viewer.server_address[0] == "127.0.0.1"
        assert status(viewer.url, graphs, Host="localhost:9") == 200
        assert status(viewer.url, graphs, Host="example.invalid") == 403
        assert status(viewer.url, f"/api/v1/read_text_file?path={path}") == 404
        assert status(viewer.url, "/../server.py") == 404
        assert not re.search(rb"(url\(|href=\"|src=\")https?:", viewer.page)


def test_a_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "model_explorer", None)
    code, _, err = cli("view", "model")
    assert code == 2
    assert "the extra `view`" in err


def test_a_busy_port_is_reported_first(explorer, cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        code, _, err = cli("view", "absent", "--port", busy.getsockname()[1])
    assert code == 2
    assert "Choose another with --port" in err


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a signal")
def test_the_command_serves_until_ctrl_c(explorer, tmp_path):
    command = [sys.executable, "-m", "graphopt", "view", chain(tmp_path / "a.pb"), "--no-browser"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--json"], **pipes) as process:
        try:
            report = json.loads("".join(iter(process.stdout.readline, "}\n")) + "}")
            assert report["models"][0]["nodes"] == 10
            assert status(report["url"], "/") == 302
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate()[1].strip(), process.returncode) == ("Interrupted.", 130)


def test_in_a_browser_names_stay_text_and_nothing_leaves_the_machine(explorer, tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not installed")
    _, documents = drawn(chain(tmp_path / "a.pb"), chain(tmp_path / "b.pb", "Relu"))
    with served(documents) as viewer, api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, requests, faults = browser.new_page(viewport={"width": 1600, "height": 900}), [], []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda note: note.type == "error" and faults.append(note.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.goto(viewer.url)
        before, after = page.locator("info-panel").first, page.locator("info-panel").nth(1)
        before.get_by_text("Tanh (changed)").first.wait_for()
        after.get_by_text("Relu (changed)").first.wait_for()
        for name in HOSTILE:
            message = {"cmd": "model-explorer-select-node-by-node-id", "nodeId": f" {name}"}
            page.evaluate("message => postMessage(message)", message)
            shown = name.replace("\\/", "/")  # The side panel takes that for an escape.
            before.get_by_text(shown, exact=True).filter(visible=True).first.wait_for()
            assert before.locator("img, script, a[href]").count() == 0
        assert "New version" not in page.inner_text("body")
        browser.close()
    assert faults == []
    assert [url for url in requests if not url.startswith(viewer.url)] == []
