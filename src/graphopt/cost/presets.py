"""Common GPUs, from their datasheets. Nothing here was measured on one."""

from graphopt.cost.device import Device
from graphopt.limits import MIB

# Dense rates, on tensor cores where the GPU has them for that type. TensorFlow uses them for
# float32 by default, as TensorFloat-32. Before Ampere there are none for bfloat16.
_GPUS = {
    # name: TFLOP/s in float32, with TF32, in float16, bfloat16 and float64; GB/s; GiB
    "t4": (8.1, 8.1, 65, 8.1, 0.25, 320, 16),
    "v100": (15.7, 15.7, 125, 15.7, 7.8, 900, 16),
    "l4": (30.3, 60, 121, 121, 0.47, 300, 24),
    "a100": (19.5, 156, 312, 312, 19.5, 1555, 40),
    "h100": (67, 494, 989, 989, 67, 3350, 80),
    "rtx-4090": (82.6, 82.6, 165, 165, 1.29, 1008, 24),
}
# Assumed shares of the roofline.
_EFFICIENCIES = {
    "matmul": 0.6,
    "conv": 0.5,
    "matvec": 0.7,
    "depthwise": 0.4,
    "grouped": 0.3,
    "elementwise": 0.8,
    "function": 0.8,
    "move": 0.7,
    "loop": 0.8,
}
NAMES = tuple(_GPUS)


def preset(name: str) -> Device:
    plain, single, half, brain, double, bandwidth, memory = _GPUS[name]
    return Device(
        name,
        "datasheet",
        peak_flops=single * 1e12,
        half_peak_flops=half * 1e12,
        peaks={"bfloat16": brain * 1e12, "float64": double * 1e12, "complex128": double * 1e12},
        bandwidths=[(1, bandwidth * 1e9)],
        dispatch_seconds=2e-6,
        launch_seconds=5e-6,
        call_seconds=2e-4,
        xla_launch_seconds=2e-5,
        memory_bytes=memory * 1024 * MIB,
        grappler_ops=plain * 1e12,
        grappler_bandwidth=bandwidth * 1e9,
        efficiencies={kernel: [[share]] for kernel, share in _EFFICIENCIES.items()},
    )
