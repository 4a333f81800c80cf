"""The docs' Python blocks run, top to bottom, and their links lead somewhere."""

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


@pages(PAGES)
def test_relative_links_exist(page):
    prose = re.sub(r"`[^`]*`", "", ANY_BLOCK.sub("", page.read_text()))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
