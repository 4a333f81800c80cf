"""The geometry of a convolution or pooling node."""

from dataclasses import dataclass, replace
from typing import TypeAlias

from graphopt.analysis import op_kinds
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


def channel_axis(node: Node) -> int:
    return 1 if node.attr("data_format", "NHWC").startswith("NC") else -1


def group_count(conv: Node, x: Shape, kernel: Shape) -> int | None:
    """For a convolution of inputs of these shapes. None when they do not tell."""
    if not x or not kernel or len(x) != len(kernel) or len(x) < 4:
        return None
    channels, per_group = x[channel_axis(conv)], kernel[-2]
    return channels // per_group if channels and per_group and not channels % per_group else None


def is_grouped(conv: Node, x: Shape, kernel: Shape) -> bool:
    return conv.op in op_kinds.FULL_CONVOLUTIONS and group_count(conv, x, kernel) not in (1, None)


def window_of(node: Node, kernel: Shape) -> Pair | None:
    """Of a convolution with such a kernel, or of a pooling in NHWC."""
    shape = node.attr("ksize")[1:] if "Pool" in node.op else kernel
    return (shape[0], shape[1]) if shape and shape[0] and shape[1] else None
