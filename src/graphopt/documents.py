"""The JSON files that users keep. Each names its format and its version."""

import json
from pathlib import Path
from typing import Any

from graphopt.errors import InputError
from graphopt.limits import MIB


def read_document(path: Path, kind: str, form: str, newest: int, next_step: str) -> dict[str, Any]:
    """The other entries. `kind` is what messages call such a file, and `form` its `format`."""
    try:
        with path.open("rb") as stream:
            document = json.loads(stream.read(16 * MIB))  # Bytes, so that a BOM is understood.
    except OSError as error:
        raise InputError(f"Cannot read the {kind} {path}: {error.strerror}. {next_step}") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"The {kind} {path} is not valid JSON: {error}. {next_step}") from None
    if not isinstance(document, dict) or document.pop("format", None) != form:
        raise InputError(f"{path} is not a {kind}. {next_step}")
    version = document.pop("version", None)
    if type(version) is not int or version < 1:
        raise InputError(f"The {kind} {path} has no valid version. {next_step}")
    if version > newest:
        raise InputError(
            f"The {kind} {path} has version {version}, and this graphopt reads up to {newest}. "
            "Upgrade graphopt."
        )
    return document
