import dataclasses
import json
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest
import tensorflow as tf

import graphopt
from graphopt.report.cost_data import ops_csv
from graphopt.report.html import cost_page
from tests.support import placeholder, save_graph

HOSTILE = '=$x^$<img src=x onerror="alert(1)">'
# Runs in a page that frames the report, since the report's own policy forbids other scripts.
DRIVER = """<iframe src="report.html"></iframe><pre id="result"></pre><script>
onload = () => {
  const page = frames[0].document, table = page.querySelector("table.sortable");
  const ops = () => [...table.tBodies[0].rows].map((row) => row.cells[1].textContent);
  const sort = (column) => { table.tHead.rows[0].cells[column].firstChild.click(); return ops(); };
  result.textContent = encodeURIComponent(JSON.stringify({
    first: ops(), byOp: sort(1), byFlops: sort(5), byFlopsAgain: sort(5),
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
    assert (seen["images"], len(seen["charts"])) == (0, 3)
    assert min(seen["charts"]) > 100
    assert f"{HOSTILE}/Tanh" in seen["text"]
