"""Common GPUs, from their datasheets. Nothing here was measured on one."""

from graphopt.cost.device import Device
from graphopt.limits import MIB

# Dense rates. The float32 rate is that of TensorFloat-32 where TensorFlow uses it by default.
_GPUS = {
    # name: float32 TFLOP/s, with TF32, float16 TFLOP/s, GB/s, GiB
    "t4": (8.1, 8.1, 65, 320, 16),
    "v100": (15.7, 15.7, 125, 900, 16),
    "l4": (30.3, 60, 121, 300, 24),
    "a100": (19.5, 156, 312, 1555, 40),
    "h100": (67, 494, 989, 3350, 80),
    "rtx-4090": (82.6, 82.6, 165, 1008, 24),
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
    plain, single, half, bandwidth, memory = _GPUS[name]
    return Device(
        name,
        "datasheet",
        peak_flops=single * 1e12,
        half_peak_flops=half * 1e12,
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
