"""The side files that commands write: HTML pages and traces."""

from collections.abc import Iterable
from pathlib import Path

from graphopt.cli import common
from graphopt.errors import InputError

html_option = common.file_option("--html", "Also write a self-contained page.")


def check_page(page: Path | None, models: Iterable[Path]) -> None:
    """Before the work starts. A page may replace an earlier one, but no part of a model."""
    if page is None:
        return
    if page.is_dir():
        raise InputError(f"{page} is a folder. Name a file to write.")
    for model in (path.resolve() for path in models):
        is_inner = model.name in ("saved_model.pb", "saved_model.pbtxt")
        if page.resolve().is_relative_to(model.parent if is_inner else model):
            raise InputError(f"Writing {page} would change the model. Choose another file.")


def write_page(page: Path, content: str) -> None:
    from graphopt.formats import atomic

    atomic.write_text(page, content)
