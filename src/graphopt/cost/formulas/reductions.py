"""Reductions, softmax and normalisation."""

import math

from graphopt.analysis import op_kinds
from graphopt.cost.formulas.elementwise import TRANSCENDENTAL_FLOPS
from graphopt.cost.formulas.work import Work, formula, one_pass, runs
from graphopt.cost.ops import FlatOp


@formula(op_kinds.REDUCTIONS)
def _reduce(op: FlatOp) -> Work:
    source, axes = op.inputs[0], op.inputs[1].integers
    rank = len(source.shape)
    reduced = {axis % max(rank, 1) for axis in axes or [-1]}
    merged = runs(source.shape, (axis in reduced for axis in range(rank)))
    # To keep a NaN, these can take ten times as long as a sum.
    extreme = "/extreme" * (op.type in ("Max", "Min"))
    if len(merged) <= 1 or merged[-1][0]:
        length = source.elements / max(op.output.elements, 1)
        return one_pass(op, f"reduce/inner{extreme}", source, 1, length)
    variant = "outer" if len(merged) == 2 else "middle"
    return one_pass(op, f"reduce/{variant}{extreme}", source, 1, merged[-1][1])


@formula("BiasAddGrad")
def _bias_gradient(op: FlatOp) -> Work:
    return one_pass(op, "reduce/outer", op.inputs[0], 1, op.output.elements)


@formula(
    "ArgMax ArgMin Cumsum Cumprod CumulativeLogsumexp L2Loss InTopK InTopKV2 Where Unique UniqueV2 "
    "UniqueWithCounts Bincount DenseBincount RequantizationRange LowerBound UpperBound ListDiff "
    "SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd UnsortedSegmentSum "
    "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd"
)
def _scan(op: FlatOp) -> Work:
    return one_pass(op, "reduce/scan", op.inputs[0], 1)


@formula("TopK TopKV2")
def _top(op: FlatOp) -> Work:
    return one_pass(op, "reduce/scan", op.inputs[0], math.ceil(math.log2(op.output.shape[-1] + 1)))


@formula("Softmax LogSoftmax SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits")
def _softmax(op: FlatOp) -> Work:
    logits = op.inputs[0]
    return one_pass(op, "softmax", logits, TRANSCENDENTAL_FLOPS + 4, logits.shape[-1])


@formula(
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 FusedBatchNormGrad FusedBatchNormGradV2 "
    "FusedBatchNormGradV3 BatchNormWithGlobalNormalization"
)
def _batch_norm(op: FlatOp) -> Work:
    source = op.inputs[0]
    size = (source.elements, op.inputs[2].elements)
    if op.attr("is_training") or "Grad" in op.type:
        # With channels first, it is how Keras 2 spells a layer norm.
        kind = "normalise/training" + "/rows" * (op.attr("data_format") == "NCHW")
        return Work(kind, size, 6 * source.elements, 4 * source.bytes)
    return Work("normalise", size, 2 * source.elements, 2 * source.bytes)


@formula("LRN LRNGrad")
def _local_response(op: FlatOp) -> Work:
    flops = 2 * op.attr("depth_radius") + 3 + TRANSCENDENTAL_FLOPS
    return one_pass(op, "function/pow", op.output, flops)
