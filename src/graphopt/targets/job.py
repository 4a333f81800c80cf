"""A converter's process, and the time that it has left."""

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from graphopt.analysis.shape_branches import Sizes
from graphopt.errors import BugError, CheckError, HungError, RunError
from graphopt.formats.detect import SAVED_MODEL_FILES
from graphopt.formats.writer import saved_model_of, write_message
from graphopt.ir import Program
from graphopt.ir.program import Carried
from graphopt.scratch import Folder
from graphopt.workers.worker import Calling

T = TypeVar("T")


class ConversionError(CheckError):
    """The model cannot be taken to the target. Nothing was written."""


class Job:
    def __init__(
        self,
        converter: str,
        worker: Calling,
        timeout: float | None,
        usual_shapes: Sizes | None = None,
    ) -> None:
        self._converter, self._worker = converter, worker
        self.usual_shapes = usual_shapes
        """Of the call that the result will be checked on, if it may favour that one."""
        self.state: Mapping[str, Carried] = {}
        """The inputs and outputs that a target which `keeps_state` turns into variables again."""
        self._deadline = None if timeout is None else time.monotonic() + timeout

    @property
    def seconds_left(self) -> float | None:
        return None if self._deadline is None else self._deadline - time.monotonic()

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        try:
            return self._worker.call(function, *arguments, timeout=self.seconds_left)
        except HungError as error:
            raise ConversionError(f"{self._converter} failed: {error}. Raise --timeout.") from error
        except (RunError, BugError) as error:
            raise ConversionError(f"{self._converter} failed: {error}.") from error


@contextlib.contextmanager
def saved_for_converter(program: Program) -> Iterator[Path]:
    """As a SavedModel, the one input format in which converters take a signature."""
    with Folder() as scratch:
        write_message(saved_model_of([program]), False, Path(scratch, SAVED_MODEL_FILES[0]))
        yield scratch
