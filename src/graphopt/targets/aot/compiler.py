"""What `saved_model_cli aot_compile_cpu` runs."""

import contextlib
import platform
import sys
from pathlib import Path

from graphopt.tfapi.lazy import LazyModule, Proto

_compiler = LazyModule("tensorflow.python.tools.saved_model_aot_compile")


def compile_ahead(meta_graph: Proto, signature: str, prefix: Path, cpp_class: str) -> None:
    """For a graph without variables. It changes XLA's flags, so it needs a process of its own."""
    system = "apple-darwin" if sys.platform == "darwin" else "pc-linux"
    # The prefix becomes part of the symbols' names, so it is given without its folder.
    with contextlib.chdir(prefix.parent):
        _compiler.aot_compile_cpu_meta_graph_def(
            None,
            meta_graph,
            f"./{prefix.name}",
            signature,
            cpp_class,
            f"{platform.machine()}-{system}",
            "",
        )
