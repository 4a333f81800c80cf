"""The docs' Python blocks run, their links lead somewhere, and the reference has every pass."""

import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import graphopt
from graphopt.rewriting.registry import REGISTERED
from tests.support import weights

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
ANY_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
REFERENCE = ROOT / "docs" / "passes.md"


def pages(chosen):
    return pytest.mark.parametrize("page", chosen, ids=[str(p.relative_to(ROOT)) for p in chosen])


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Examples assume `model/`, with grouped convolutions and an MLP, and `inputs.npz`."""
    folder, layers = tmp_path_factory.mktemp("docs"), keras.layers
    keras.utils.set_random_seed(0)
    images = keras.Input((32, 32, 3), name="images")
    stem = layers.Conv2D(8, 4, strides=4)(images)
    mixed = layers.Conv2D(8, 3, groups=8, padding="same")(stem)
    mixed = layers.Conv2D(8, 5, groups=8, padding="same")(mixed)
    hidden = layers.Dense(32, activation="gelu")(layers.LayerNormalization()(mixed))
    pooled = layers.GlobalAveragePooling2D()(stem + layers.Dense(8)(hidden))
    keras.Model(images, layers.Dense(10)(pooled)).export(folder / "model", verbose=False)
    np.savez(folder / "inputs.npz", images=weights(4, 32, 32, 3))
    return folder


@pytest.fixture
def own_catalogue():
    """Forgets the passes that a page registers."""
    known = {entry.name for entry in graphopt.list_passes()}
    yield
    for name in REGISTERED.keys() - known:
        del REGISTERED[name]


@pages([page for page in PAGES if PYTHON_BLOCK.search(page.read_text())])
def test_python_blocks_run(page, workspace, own_catalogue, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(workspace, tmp_path / "scratch"))
    text, namespace = page.read_text(), {"__name__": "example"}
    for block in PYTHON_BLOCK.finditer(text):
        # Blank lines in front make a traceback name the page's own line.
        source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
        exec(compile(source, str(page), "exec"), namespace)


def prose_of(page):
    return ANY_BLOCK.sub("", page.read_text())


def links_of(page):
    """Each relative link's file, and its anchor or an empty string."""
    prose = re.sub(r"`[^`]*`", "", prose_of(page))
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose)
    return [(page.parent / name if name else page, anchor) for name, anchor in found]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages(PAGES)
def test_relative_links_exist(page):
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links_of(page)
        if not target.exists() or (anchor and anchor not in anchors_of(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    readme, *manual = PAGES
    assert set(manual) <= {target for target, _ in links_of(readme)}


def test_the_reference_lists_each_pass_with_its_contract():
    rows = re.findall(r"\| \[`([\w-]+)`\]\(#\1\) \| ([\w, -]+) \|", prose_of(REFERENCE))
    listed = {entry.name: f"{entry.fidelity}, {entry.use}" for entry in graphopt.list_passes()}
    assert dict(rows) == listed


def test_the_reference_describes_each_option():
    section = re.compile(r"^### (\S+)\n(.*?)(?=^#{2,3} |\Z)", re.MULTILINE | re.DOTALL)
    sections = dict(section.findall(prose_of(REFERENCE)))
    missing = [
        f"{entry.name}:{option}"
        for entry in graphopt.list_passes()
        for option in entry.options
        if not re.search(rf"`{option}[`=]", sections[entry.name])
    ]
    assert missing == []
