import dataclasses
import json
import re
import shutil
import subprocess
from urllib.parse import unquote

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from graphopt.report.cost_data import ops_csv
from graphopt.report.html import charts, cost_page
from graphopt.rewriting.results import SketchNode
from tests.support import placeholder, save_graph

HOSTILE = '=$x^$<img src=x onerror="alert(1)">'
# Runs in a page that frames the report, since the report's own policy forbids other scripts.
DRIVER = """<iframe src="report.html" width="1100" height="500"></iframe>
<pre id="result"></pre><script>
onload = () => {
  const page = frames[0].document, table = page.querySelector("table.sortable");
  const ops = () => [...table.tBodies[0].rows].map((row) => row.cells[1].textContent);
  const sort = (column) => { table.tHead.rows[0].cells[column].firstChild.click(); return ops(); };
  const filter = (words) => {
    const box = page.querySelector("input");
    box.value = words;
    box.dispatchEvent(new Event("input"));
    return [ops(), page.querySelector("output").textContent];
  };
  const under = (mark) => {
    mark.scrollIntoView({ block: "center" });
    const { x, y, width, height } = mark.getBoundingClientRect();
    return page.elementFromPoint(x + width / 2, y + height / 2).closest(".mark");
  };
  result.textContent = encodeURIComponent(JSON.stringify({
    first: ops(), byOp: sort(1), byFlops: sort(5), byFlopsAgain: sort(5),
    filtered: filter("IMG tanh"), nothing: filter("absent"), all: filter(""),
    pointedAt: [...page.querySelectorAll(".mark")].map((m) => under(m).firstChild.textContent),
    images: page.images.length, text: page.body.textContent,
    charts: [...page.querySelectorAll("svg")].map((svg) => svg.getBoundingClientRect().width),
  }));
};</script>"""


@pytest.fixture(scope="module")
def estimate(tmp_path_factory):
    def build():
        tf.tanh(placeholder(200, 300) @ placeholder(300, 100)) + 1

    plain = graphopt.estimate(save_graph(tmp_path_factory.mktemp("html") / "graph.pb", build))
    ops = [dataclasses.replace(op, name=f"{HOSTILE}/{op.name}") for op in plain.ops]
    return dataclasses.replace(plain, ops=ops)


@pytest.fixture(scope="module")
def page(estimate):
    return cost_page([(HOSTILE, estimate)])


def test_names_stay_text_and_nothing_is_fetched(page, estimate):
    assert "<img" not in page
    assert not re.search(r"<(link|script)[^>]*(href|src)=|url\((?!#)|href=\"(?!#)", page)
    assert ops_csv([("", estimate)]).splitlines()[1].startswith("\"'=")


def test_the_page_works_in_a_browser(page, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if browser is None:
        pytest.skip("Chromium is not installed")
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    (tmp_path / "driver.html").write_text(DRIVER)
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'browser'}"]
    command = [browser, *flags, "--dump-dom", (tmp_path / "driver.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=600, check=True).stdout
    seen = json.loads(unquote(re.search(r'<pre id="result">(.*?)</pre>', dom)[1]))
    assert seen["first"][0] == "MatMul"
    assert seen["byOp"] == ["AddV2", "MatMul", "Tanh"]
    assert seen["byFlops"] == seen["byFlopsAgain"][::-1] == ["MatMul", "Tanh", "AddV2"]
    assert (seen["images"], len(seen["charts"])) == (0, 4)
    assert min(seen["charts"]) > 100
    assert f"{HOSTILE}/Tanh" in seen["text"]
    assert (seen["filtered"], seen["nothing"]) == ([["Tanh"], "1 of 3"], [[], "0 of 3"])
    assert seen["all"] == [seen["byFlopsAgain"], "3 of 3"]
    dots, columns = seen["pointedAt"][:3], seen["pointedAt"][3:]
    names = [f"{HOSTILE}/{name}" for name in ("matmul", "Tanh", "add")]
    assert sorted(title.splitlines()[0] for title in dots) == sorted(names)
    sizes = ["MatMul: 430 KiB", "Tanh: 156 KiB", "AddV2: 156 KiB"]
    assert [title.splitlines() for title in columns] == [*map(list, zip(names, sizes, strict=True))]


def test_a_large_model_keeps_every_row_and_its_peak_in_a_bounded_drawing(estimate):
    ops = [
        dataclasses.replace(estimate.ops[0], name=f"op{i}", live_bytes=2048 if i == 777 else 1024)
        for i in range(2500)
    ]
    page = cost_page([("large", dataclasses.replace(estimate, ops=ops))])
    assert (page.count("<td>op"), page.count("<tr hidden>")) == (2500, 1500)
    assert page.count('class="mark"') == 1 + 300
    assert "and 2499 more like it" in page
    assert "<title>op777\nMatMul: 2 KiB</title>" in page


def test_no_arrowhead_lies_in_a_box():
    inputs = {"a": (), "b": (), "sum": ("a", "b", "next"), "next": ("sum",), "out": ("sum", "a")}
    nodes = [SketchNode(name, "AddV2", (1, 8), read, True) for name, read in inputs.items()]
    svg = charts.dataflow(nodes, "after")

    def outlines(style):
        paths = re.findall(rf'<path d="([^"]*)"[^>]*style="{style}', svg)
        return [np.array(re.findall(r"-?[\d.]+", d), float).reshape(-1, 2) for d in paths]

    boxes, heads = outlines("fill: #ffffff; stroke: #009e73"), outlines("fill: #555555")
    assert (len(boxes), len(heads)) == (5, 6)
    for head in heads:
        gaps = [np.maximum(box.min(0) - head, head - box.max(0)).max(1).min() for box in boxes]
        assert 0 < min(gaps) < 4
