"""`python -m tools.op_history WHEEL ...` rewrites the table of what each TensorFlow has brought.

Give one wheel of each minor release, as `pip download --no-deps` fetches them.
"""

import json
import re
import sys
import zipfile
from pathlib import Path

from graphopt.analysis.releases import TABLE, Release, parse_release

_WRAPPERS = re.compile(r"(?!.*/contrib/).*/gen_\w+\.py")
_CALL = re.compile(r'(?:_apply_op_helper|apply_op)\(\s*"(\w+)",(.*?)name=name\)', re.DOTALL)
_GRAPH_VERSION = re.compile(r"#define TF_GRAPH_DEF_VERSION (\d+)")


def read(wheel: Path) -> tuple[int, dict[str, set[str]]]:
    """The version that it stamps on a graph, and the arguments of each op's Python wrapper."""
    with zipfile.ZipFile(wheel) as files:
        names = files.namelist()
        code = "".join(files.read(name).decode() for name in names if _WRAPPERS.fullmatch(name))
        header = files.read(next(n for n in names if n.endswith("core/public/version.h"))).decode()
    ops = {op: set(re.findall(r"(\w+)=", arguments)) for op, arguments in _CALL.findall(code)}
    return int(_GRAPH_VERSION.findall(header)[0]), ops


def release_of(wheel: Path) -> Release:
    return parse_release(wheel.name.split("-")[1])


def main(wheels: list[Path]) -> None:
    known: dict[str, set[str]] = {}
    lines = []
    for wheel in sorted(wheels, key=release_of):
        producer, ops = read(wheel)
        new = [op for op in ops if op not in known]
        new += [f"{op}.{name}" for op in ops.keys() & known.keys() for name in ops[op] - known[op]]
        entry = {"producer": producer, "new": " ".join(sorted(new)) if known else ""}
        known |= {op: names | known.get(op, set()) for op, names in ops.items()}
        lines.append(' "{}.{}": {}'.format(*release_of(wheel), json.dumps(entry)))
    TABLE.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
