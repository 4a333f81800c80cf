"""Makes quantised files out of a float conversion, with the target's own quantiser."""

import shutil
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import get_args

from graphopt.errors import InputError
from graphopt.formats.state_files import state_file
from graphopt.ir import Program
from graphopt.limits import seconds_until
from graphopt.measure.bridged import holding_state
from graphopt.measure.subject import Subject, outline
from graphopt.porting.conversion import Conversion
from graphopt.rewriting.results import Caveat
from graphopt.targets import Target
from graphopt.targets.job import ConversionError, Job
from graphopt.targets.lowering.quantising import is_trained_range
from graphopt.targets.quantising import Layers, Order, Scheme
from graphopt.targets.runner import Arrays
from graphopt.workers import conditions
from graphopt.workers.worker import Calling

_IN_WORDS = {
    "int8": "Weights and activations are 8-bit integers. An activation beyond the range that "
    "calibration saw is clipped.",
    "dynamic": "Weights are 8-bit integers, and activations are scaled to those in each call.",
    "float16": "Weights are 16-bit floats.",
}
_TRAINED = (
    "The layers between the model's FakeQuant ops are 8-bit integers in those ranges, and no data "
    "calibrates them. Other layers may be in float."
)
_INTEGER_ENDS = Caveat(
    "integer-ends",
    "The float inputs and outputs are int8 now. The file has a scale and a zero point for each: "
    "real = scale * (int8 - zero_point).",
)


@dataclass(frozen=True)
class Quantization:
    scheme: Scheme
    keep_float: tuple[str, ...] = ()
    """The layers that stay in float32, as the target's file names them."""
    integer_only: bool = False
    route: str = ""
    """The way to the float file, on which those names depend."""

    def check(self, target: Target) -> None:
        if self.scheme not in get_args(Scheme):
            choices = ", ".join(get_args(Scheme))
            raise InputError(f"There is no scheme {self.scheme}. Choose from: {choices}.")
        if target.quantiser is None:
            raise InputError(f"This {target.name} export has no quantiser. Leave out --quantize.")
        if self.integer_only and not target.has_integer_only:
            raise InputError(f"--integer-only does not apply to {target.name}. Leave it out.")
        if self.integer_only and (self.scheme != "int8" or self.keep_float):
            raise InputError("--integer-only goes with --quantize int8, and without --keep-float.")


def has_trained_ranges(program: Program) -> bool:
    return any(map(is_trained_range, program.nodes))


class Quantising:
    """One scheme for one float file. What its variants have in common is made once."""

    def __init__(
        self,
        conversion: Conversion,
        wanted: Quantization,
        calibration: Iterable[Arrays],
        is_trained: bool,
        scratch: Path,
        worker: Calling,
    ) -> None:
        """If the model `is_trained` with ranges, int8 takes those."""
        self._conversion, self._worker, self.target = conversion, worker, conversion.route
        self._takes_ranges = is_trained and wanted.scheme == "int8"
        source = conversion.file().path
        folder = Path(tempfile.mkdtemp(dir=scratch))
        self._order = Order(wanted.scheme, source, calibration, folder, wanted.integer_only)
        self._layers: Layers | None = None
        if conversion.prepared.state and wanted.scheme == "int8" and not self._takes_ranges:
            raise InputError("A model with state cannot be calibrated. Use --quantize dynamic.")

    def layers(self, deadline: float | None = None) -> Layers:
        """Those that may stay in float."""
        if self._layers is None and self.target.quantiser and not self._takes_ranges:
            program = self._conversion.prepared.model.program
            self._layers = self.target.quantiser.layers(self._order, program, self._job(deadline))
        return self._layers or {}

    def named(self, patterns: Iterable[str]) -> tuple[str, ...]:
        """Each pattern is a layer's name, or a part of it between slashes."""
        layers, found = self.layers(), []
        for pattern in patterns:
            inside = [name for name in layers if f"/{pattern}/" in f"/{name}/"]
            if not layers:
                raise InputError(
                    "Only --quantize dynamic and a calibrated int8 choose among layers, if the "
                    "model has any. Leave out --keep-float."
                )
            if not inside:
                close = ", ".join(get_close_matches(pattern, layers, 4, cutoff=0))
                raise InputError(f"No quantised layer is named {pattern}. The nearest: {close}.")
            found += [pattern] if pattern in layers else inside
        return tuple(dict.fromkeys(found))

    def write(self, path: Path, kept: Collection[str], deadline: float | None = None) -> Subject:
        """To a fresh `path`, or raises ConversionError."""
        order, prepared, target = self._order, self._conversion.prepared, self.target
        layers = self.layers(deadline)
        chosen = {name: names for name, names in layers.items() if name not in kept}
        if self._takes_ranges:
            twin = target.with_trained_ranges(order.integer_only)
            self._conversion.convert_as(twin, path, deadline)
        elif not chosen and order.scheme != "float16" and not order.integer_only:
            raise ConversionError(
                f"No layer is left that {target.name} quantises as {order.scheme}; its weights may "
                "be too small. Try another scheme, or leave out --quantize."
            )
        elif target.quantiser is not None:
            floats = {name: layers[name] for name in kept}
            target.quantiser.write(order, chosen, floats, path, self._job(deadline))
        if state_file(order.source).exists():
            shutil.copyfile(state_file(order.source), state_file(path))
        face = outline(prepared.signature, prepared.signature.name, path)
        subject = Subject(path, path.name, face, target=target)
        return holding_state(subject, {} if target.keeps_state else prepared.state, None)

    def caveats(self, path: Path) -> list[Caveat]:
        order = self._order
        found = [Caveat("quantized", _TRAINED if self._takes_ranges else _IN_WORDS[order.scheme])]
        before, after = (
            {op for op, _ in self.target.contents(p).foreign} for p in (order.source, path)
        )
        if own := ", ".join(sorted(after - before)):
            found.append(Caveat("runtime-ops", f"Other runtimes may lack the op {own}."))
        return [*found, _INTEGER_ENDS] if order.integer_only else found

    def _job(self, deadline: float | None) -> Job:
        timeout = seconds_until(deadline) or conditions.current().longest_seconds
        job = Job("The quantiser", self._worker, timeout, self._conversion.favoured_shapes)
        job.state = self._conversion.prepared.state if self.target.keeps_state else {}
        return job
