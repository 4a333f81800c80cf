"""Compiles a frozen graph ahead of time: a header, object files, an example and a Makefile."""

import math
import os
import re
import shlex
import tempfile
from importlib import resources
from pathlib import Path
from string import Template

from graphopt.analysis.entry_points import select_signature
from graphopt.formats.detect import parse
from graphopt.ir import Program, Signature, TensorRef, types
from graphopt.targets.aot.compiler import compile_ahead
from graphopt.targets.aot.runner import symbols
from graphopt.targets.job import ConversionError, Job, saved_for_converter
from graphopt.tfapi.lazy import tf

HEADER = "model.h"


class _Template(Template):
    delimiter = "@@"  # Make needs the dollar sign.


def write_aot(program: Program, folder: Path, job: Job) -> None:
    signature = select_signature(program)
    words = re.findall("[A-Za-z][A-Za-z0-9]*", folder.name)
    cpp_class = "".join(word.capitalize() for word in words).removesuffix("Model") + "Model"
    fields = {
        "cpp_class": cpp_class,
        "inputs": _table(dict(signature.inputs)),
        "outputs": _table(dict(signature.outputs)),
        "tensorflow": shlex.quote(tf.sysconfig.get_lib()).replace("$", "$$").replace("#", r"\#"),
        "libraries": _libraries(),
        "runtime": _runtime(),
        "abi": tf.sysconfig.CXX11_ABI_FLAG,
    }
    folder.mkdir()
    with saved_for_converter(_with_symbols(program)) as scratch:
        job.call(_compile, scratch, signature.name, folder.absolute(), cpp_class)
    (folder / "model_makefile.inc").unlink()  # Its flags are not enough to link.
    fields["objects"] = " ".join(sorted(file.name for file in folder.glob("*.o")))
    for name in ("Makefile", "main.cc"):
        text = resources.files(__package__).joinpath(f"{name}.in").read_text(encoding="utf-8")
        (folder / name).write_text(_Template(text).substitute(fields), encoding="utf-8")


def _runtime() -> str:
    """What the libraries lack of XLA's runtime. Its files differ between releases."""
    home = Path(tf.sysconfig.get_lib())
    files = sorted(home.glob("xla_aot_runtime_src/tensorflow/compiler/tf2xla/*.cc"))
    return " ".join(f"$(TF)/{file.relative_to(home).as_posix()}" for file in files)


def _libraries() -> str:
    """TensorFlow tells how this system names one of the two."""
    flags = " ".join(flag for flag in tf.sysconfig.get_link_flags() if flag.startswith("-l"))
    return f"{flags.replace('framework', 'cc')} {flags}"


def _table(refs: dict[str, TensorRef]) -> str:
    rows = []
    for key, symbol in symbols(refs).items():
        ref = refs[key]
        if math.isinf(size := types.byte_count(ref.shape, ref.dtype)):
            raise ConversionError(
                f"The shape of {key} depends on the data, and compiled code needs a fixed one."
            )
        described = f"{ref.dtype} {types.format_shape(ref.shape)}"
        rows.append(f'    {{"{symbol}", {size}}},  // {described}\n')
    return "".join(rows)


def _with_symbols(program: Program) -> Program:
    """The keys become parts of C++ names."""
    renamed, signature = program.copy(), select_signature(program)
    sides = signature.inputs, signature.outputs
    inputs, outputs = ({s: refs[key] for key, s in symbols(refs).items()} for refs in sides)
    renamed.declare(Signature(signature.name, inputs, outputs))
    return renamed


def _compile(scratch: Path, signature: str, folder: Path, cpp_class: str) -> None:
    os.environ["TEST_TMPDIR"] = tempfile.gettempdir()  # Where its leftovers go.
    _, saved_model, _ = parse(scratch / "saved_model.pb")
    prefix = (folder / HEADER).with_suffix("")
    compile_ahead(saved_model.meta_graphs[0], signature, prefix, cpp_class)
