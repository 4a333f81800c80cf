"""Which models exist, what exports each, and which files of inputs come with it."""

from dataclasses import dataclass

BATCHES = (1, 8)


@dataclass(frozen=True)
class Entry:
    """One model. The exporter is named, not imported, to keep TensorFlow out of the caller."""

    module: str
    function: str
    keras2: bool = False
    extra_inputs: tuple[str, ...] = ()


CATALOG = {
    "focalnet-tiny": Entry("vision", "focalnet_tiny"),
    "convnext-tiny": Entry("vision", "convnext_tiny"),
    "mobilenet-v2": Entry("vision", "mobilenet_v2"),
    "efficientnet-b0": Entry("vision", "efficientnet_b0"),
    "resnet-50": Entry("vision", "resnet_50"),
    "distilbert": Entry(
        "distilbert", "export", keras2=True, extra_inputs=("calibration", "heldout")
    ),
    "lstm-gru": Entry("recurrent", "export"),
    "t5-small": Entry("t5", "export", keras2=True),
    "unet": Entry("unet", "export"),
    "minilm": Entry("minilm", "export", keras2=True),
    "ranking": Entry("ranking", "export"),
    "convnext-tiny-fresh": Entry("vision", "convnext_tiny_fresh"),
    "focalnet-tiny-keras2": Entry("vision", "focalnet_tiny", keras2=True),
    "resnet-50-pretrained": Entry("pretrained_resnet", "export", keras2=True),
}
EXTRAS = ("convnext-tiny-fresh", "focalnet-tiny-keras2", "resnet-50-pretrained")
ZOO = tuple(name for name in CATALOG if name not in EXTRAS)
CORE = ZOO[:8]
"""The models over which means are taken, so that those of different commits compare."""


def entry(name: str) -> Entry:
    if name not in CATALOG:
        raise ValueError(f"unknown model {name!r}; choose from {', '.join(CATALOG)}")
    return CATALOG[name]


def batch_file(name: str, batch: int) -> str:
    if batch not in BATCHES:
        raise ValueError(f"sample inputs exist for batches {BATCHES}, not {batch}")
    return f"{name}.npz" if batch == 1 else f"{name}.batch{batch}.npz"


def extra_file(name: str, kind: str) -> str:
    return f"{name}.{kind}.npz"


def input_files(name: str) -> list[str]:
    extras = [extra_file(name, kind) for kind in entry(name).extra_inputs]
    return [batch_file(name, batch) for batch in BATCHES] + extras
