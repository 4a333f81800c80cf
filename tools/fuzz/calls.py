"""The feeds that a model is called with: an ordinary example, then awkward sizes and values."""

from dataclasses import dataclass

import numpy as np

MISSING = "missing values"


@dataclass(frozen=True)
class Call:
    name: str
    feeds: dict[str, np.ndarray]


def draw_calls(random: np.random.Generator, shape: list, example: list[int]) -> list[Call]:
    def sized(batch: int, *inner: int) -> np.ndarray:
        wanted = [batch, *inner[: len(shape) - 2], example[-1]]
        sizes = [fixed or size for fixed, size in zip(shape, wanted, strict=True)]
        return random.standard_normal(sizes, np.float32)

    inner = example[1:-1]
    inputs = {"the example": sized(*example[:-1]), "one row": sized(1, *inner)}
    if None in shape[1:]:
        inputs["odd sizes"] = sized(1, 7, 5)
        inputs["small sizes"] = sized(2, *random.integers(1, 4, 2))
        inputs["half the sizes"] = sized(4, *(size // 2 for size in inner))
    # These share the example's shape, which spares XLA a compilation.
    flat, missing = sized(*example[:-1]), sized(*example[:-1])
    flat[random.random(flat.shape[:-1]) < 0.4] = -80
    missing[random.random(missing.shape) < 0.15] = np.nan
    missing.flat[0] = np.nan
    inputs["large values"] = sized(*example[:-1]) * np.float32(100)
    inputs["a large mean"] = sized(*example[:-1]) + np.float32(50)
    inputs["flat rows"] = flat
    inputs[MISSING] = missing  # Last, since a NaN may stay in the model's state.
    return [
        Call(name, {"x": x, "flag": np.array(number % 2 == 0)})
        for number, (name, x) in enumerate(inputs.items())
    ]
