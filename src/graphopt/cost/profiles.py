"""Where devices come from."""

from graphopt.cost.device import Device


def find_device() -> Device:
    efficiencies = {
        "matmul": 0.85, "conv": 0.8, "matvec": 0.5, "depthwise": 0.15, "grouped": 0.01,
        "xla/grouped": 0.007, "function": 0.15, "transpose": 0.2, "softmax": 0.15, "elementwise": 0.9,
    }  # fmt: skip
    points = {kernel: [[efficiency]] for kernel, efficiency in efficiencies.items()}
    bandwidths = [(8e6, 60e9), (64e6, 25e9)]
    return Device(
        "this machine", "rough", 150e9, bandwidths, 1e-6, 2e-4, 3e-5, 6e-10, efficiencies=points
    )
