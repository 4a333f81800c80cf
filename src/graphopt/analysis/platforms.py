"""The platforms for which JAX has exported a module. It refuses to run on any other."""

from graphopt.ir import Node

CALL_MODULE = "XlaCallModule"
_PLATFORMS = {"cpu": ["CPU"], "gpu": ["CUDA", "ROCM"]}


def platform_index(module: Node) -> int:
    """Of the platform whose code a CPU runs."""
    platforms = module.attr("platforms")
    return platforms.index("CPU") if "CPU" in platforms else 0


def is_foreign(module: Node, device: str) -> bool:
    platforms = set(module.attr("platforms"))
    is_checked = "platform" not in (module.attr("disabled_checks") or ())
    return is_checked and bool(platforms) and platforms.isdisjoint(_PLATFORMS[device])


def relabel(module: Node, device: str) -> None:
    """Have the device run the code that a translation takes."""
    platforms = module.attr("platforms")
    platforms[platform_index(module)] = _PLATFORMS[device][0]
    module.set_attr("platforms", platforms)
