"""TF Serving with its default settings, under which XLA is off."""

from collections.abc import Sequence
from pathlib import Path

from graphopt.errors import InputError
from graphopt.formats.detect import SAVED_MODEL_FILES, Format, is_version, versions_in
from graphopt.formats.model import Model
from graphopt.ir import Signature
from graphopt.targets.runner import Arrays
from graphopt.targets.serving import warm_up
from graphopt.targets.target import register_target
from graphopt.targets.tensorflow import NoXla


@register_target
class Serving(NoXla):
    name = session = "serving"
    commands = ("inspect", "optimize", "cost")
    needs = ("clear-devices", "no-xla")
    runs_in_tensorflow, has_xla, competes = True, False, False

    def is_meant(self, model: Path, output: Path | None) -> bool:
        folder = model.resolve().parent if model.name in SAVED_MODEL_FILES else model.resolve()
        is_next_version = output is not None and is_version(output) and is_version(folder)
        return bool(versions_in(folder)) or (folder / warm_up.FILE).is_file() or is_next_version

    def check_source(self, model: Model) -> None:
        if model.format is not Format.SAVED_MODEL:
            raise InputError(
                f"TF Serving loads only SavedModels, and {model.source.name} is a "
                f"{model.format.value}. Leave out --target, and then apply `--pass no-xla`."
            )

    def recipe_path(self, output: Path) -> Path:
        """A server takes all that lies beside a version for another one."""
        if is_version(output):
            return output.resolve() / warm_up.FILE.with_name("graphopt.recipe.json")
        return super().recipe_path(output)

    def side_files(
        self, model: Model, signature: Signature, calls: Sequence[Arrays]
    ) -> dict[Path, bytes]:
        if not calls or not warm_up.can_request(model.program, signature, calls[0]):
            return {}
        return {warm_up.FILE: warm_up.extended(model.source / warm_up.FILE, signature, calls)}
