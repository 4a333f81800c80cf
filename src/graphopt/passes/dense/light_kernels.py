"""Forms that TensorFlow does not hand to oneDNN, whose setup outweighs a small op's work."""

from graphopt.analysis.fact import same_size
from graphopt.analysis.tails import why_tail_matters
from graphopt.ir import Node, Value
from graphopt.passes.dense.products import as_matrix_product
from graphopt.rewriting import Any, Op, PassContext, Rewriter, apply_rules, register_pass, rule
from graphopt.rewriting.place import Place, Stake, Try
from graphopt.rewriting.recognisers.einsum import contraction_at

_PLAIN_PRODUCT = "BatchMatMulV3"
_PLACE = Place(
    "layout",
    # A loop's step is mostly small ops.
    [Try(0.02, by_site=True, onednn_gain=0.06, also=Stake(0.0, {"While"}, onednn_gain=0.25))],
    after=["weight-layout"],
    foreseen=False,
    does="use lighter kernels",
)


@register_pass("light-kernels", use="inference", place=_PLACE)
def light_kernels(context: PassContext) -> None:
    """Write products and softmaxes in the forms that start fastest, which suits small ones."""
    apply_rules(context, [subtract_bias, plain_product, plain_einsum, plain_softmax])


@rule(Op("BiasAdd", Op("MatMul", name="product", shared=True), Any("bias")))
def subtract_bias(rw: Rewriter, product: Node, bias: Value) -> Value | None:
    """Grappler fuses an added bias into the product, and leaves a subtracted one alone."""
    if bias.dtype != "float32":
        return None
    rw.require(rw.static_shape(bias) == (rw.static_dim(product.output(), 1),), "the sizes differ")
    return rw.op("Sub", product.output(), rw.const(-rw.fixed_weight(bias)))


@rule(Op("BatchMatMulV2", Any("a"), Any("b"), name="product"))
def plain_product(rw: Rewriter, product: Node, a: Value, b: Value) -> Value | None:
    if a.dtype != "float32":
        return None
    return rw.op(_PLAIN_PRODUCT, a, b, Tout=a.dtype, **product.pick("adj_x", "adj_y"))


@rule(Op("Einsum", Any("a"), Any("b"), name="einsum"))
def plain_einsum(rw: Rewriter, einsum: Node, a: Value, b: Value) -> Value | None:
    labels = contraction_at(rw.scope, einsum)
    if labels is None or not labels.batch.isalpha() or a.dtype != "float32":
        return None
    left, right, _, batch, *_ = labels
    own, other = (rw.fact(value).sizes or () for value in (a, b))
    unsure = [x for x in batch if not same_size(own[left.index(x)], other[right.index(x)])]
    for label in unsure:
        # Einsum demands equal sizes, where the product would broadcast. So does this split, and
        # unlike a Reshape it survives Grappler.
        parts = rw.vector([rw.size_of(a, left.index(label)), 0])
        b = rw.op("SplitV", b, parts, right.index(label), num_split=2)
    return as_matrix_product(rw, a, b, labels, _PLAIN_PRODUCT)


@rule(Op("Softmax", Any("x")))
def plain_softmax(rw: Rewriter, x: Value) -> Value | None:
    if x.dtype != "float32":
        return None
    # Grappler joins a Softmax and its Log, which then cannot underflow.
    reason = why_tail_matters(rw.context.facts, rw.root.output(), is_activation=True)
    rw.require(reason is None, reason or "")
    return rw.op("Exp", rw.op("LogSoftmax", x))
