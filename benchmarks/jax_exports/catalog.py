"""The networks, each with the sizes at which it is called. The first is timed and counted."""

import numpy as np

VOCABULARY, POSITIONS, WIDTH, HEADS, LAYERS = 2000, 256, 128, 4, 3

_IMAGES = [(1, 224, 224, 3), (3, 224, 224, 3)]
_TOKENS = [(2, 40), (1, 1), (5, 17)]
SHAPES = {
    "convnext-tiny": _IMAGES,
    "mobilenet-v2": _IMAGES,
    "lstm": [(2, 50, 64), (1, 1, 64), (5, 13, 64)],
    "transformer": _TOKENS,
    "efficientnet-b0": _IMAGES,
    "resnet-50": _IMAGES,
    "masked-bilstm": _TOKENS,
    "unet": [(1, 96, 96, 3), (3, 96, 96, 3)],
}


def feeds(shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    if len(shape) > 2:
        return {"x": random.uniform(0, 1, shape).astype(np.float32)}
    is_padding = np.arange(shape[1]) > random.integers(shape[1] // 2, shape[1], (shape[0], 1))
    return {"x": np.where(is_padding, 0, random.integers(1, VOCABULARY, shape)).astype(np.int32)}
