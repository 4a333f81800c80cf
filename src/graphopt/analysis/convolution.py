"""The geometry of a two-dimensional convolution or pooling node."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from graphopt.ir import Node, Shape

Pair: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class ConvLayout:
    """Pairs are (height, width), whatever the data format."""

    channels_last: bool
    strides: Pair
    dilations: Pair
    padding: str
    explicit: tuple[Pair, Pair]
    """Zeros before and after each spatial axis, where the padding is EXPLICIT."""

    @classmethod
    def of(cls, node: Node) -> "ConvLayout":
        channels_last = node.attr("data_format", "NHWC") == "NHWC"
        h, w = (1, 2) if channels_last else (2, 3)
        strides, dilations = node.attr("strides"), node.attr("dilations") or [1] * 4
        pads = node.attr("explicit_paddings") or [0] * 8
        return cls(
            channels_last,
            (strides[h], strides[w]),
            (dilations[h], dilations[w]),
            node.attr("padding"),
            ((pads[2 * h], pads[2 * h + 1]), (pads[2 * w], pads[2 * w + 1])),
        )

    @property
    def channel_axis(self) -> int:
        return 3 if self.channels_last else 1

    def pads(self, axis: int, window: int, size: int | None = None) -> Pair | None:
        """Zeros around spatial axis 0 or 1. None when they depend on a size that is unknown."""
        if self.padding != "SAME":
            return self.explicit[axis]
        stride = self.strides[axis]
        if size is None and stride > 1 and window > 1:
            return None
        reach = (window - 1) * self.dilations[axis] + 1
        total = max(reach - ((size or 0) % stride or stride), 0)
        return total // 2, total - total // 2

    def spatial_pads(self, window: Pair, input_shape: Shape) -> list[Pair] | None:
        """`pads` for both axes."""
        first = 1 if self.channels_last else 2
        sizes = input_shape[first : first + 2] if input_shape else (None, None)
        rows, columns = (self.pads(axis, window[axis], sizes[axis]) for axis in (0, 1))
        return [rows, columns] if rows and columns else None

    def padding_attrs(
        self, window: Pair, input_shape: Shape, pads: list[Pair]
    ) -> dict[str, object]:
        """VALID or SAME where they say the same, since more kernels and converters know those."""
        if pads == [(0, 0), (0, 0)]:
            return {"padding": "VALID", "explicit_paddings": []}
        if pads == replace(self, padding="SAME").spatial_pads(window, input_shape):
            return {"padding": "SAME", "explicit_paddings": []}
        spatial = [*pads[0], *pads[1]]
        listed = [0, 0, *spatial, 0, 0] if self.channels_last else [0, 0, 0, 0, *spatial]
        return {"padding": "EXPLICIT", "explicit_paddings": listed}
