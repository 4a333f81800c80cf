"""Requires the TensorFlow that is installed, since several packages provide the one module.

No static requirement can say that: `tensorflow` would be written over a `tensorflow-cpu`, and a
resolver would upgrade either to suit the newest ONNX.
"""

import importlib.metadata
import os
import re
import site
import sys

_REQUIRED = [
    "click>=8.1",
    "filelock>=3.12",
    "jinja2>=3.1",
    "matplotlib>=3.8",
    "networkx>=3.2",
    "numpy>=1.26",
    "onnx>=1.17,!=1.19.0",  # That one admits an ml-dtypes with which it does not import.
    "onnxruntime>=1.32",
    "protobuf",
    "psutil>=5.9",
    "rich>=13",
    "tf2onnx>=1.17",
]
_OLDEST = (2, 15)


def tensorflow_requirement(folders: list[str]) -> str:
    if given := os.environ.get("GRAPHOPT_TENSORFLOW"):
        return given
    for found in filter(_is_tensorflow, importlib.metadata.distributions(path=folders)):
        if tuple(map(int, re.findall(r"\d+", found.version)[:2])) < _OLDEST:
            sys.exit(
                f"graphopt needs TensorFlow 2.15 or later, and would replace your {found.name} "
                f"{found.version}. Install it into an environment of its own."
            )
        return f"{found.name}=={found.version}"
    return "tensorflow>=2.15"


def _is_tensorflow(package: importlib.metadata.Distribution) -> bool:
    if re.fullmatch("tensorflow([-_](cpu|macos))?", package.name or ""):
        return True
    return "\ntensorflow/__init__.py," in (package.read_text("RECORD") or "")


if __name__ == "__main__":
    from setuptools import setup

    # pip takes the environment off the path while it builds, but runs on its interpreter.
    own = site.getsitepackages()
    if sys.prefix == sys.base_prefix:
        own.insert(0, site.getusersitepackages())
    setup(install_requires=[*_REQUIRED, tensorflow_requirement(own)])
