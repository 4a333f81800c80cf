import pytest
import tensorflow as tf

from graphopt import InputError
from graphopt.analysis.entry_points import select_signature
from graphopt.analysis.frames import v1_nesting
from graphopt.ir import TensorRef
from tests.support import placeholder

v1 = tf.compat.v1


def two_heads():
    hidden = tf.negative(placeholder(None, 3), "hidden")
    tf.nn.top_k(hidden, name="top")
    tf.add(hidden, placeholder(3, name="offset"), "shifted")
    placeholder(name="unread")


def test_a_bare_graph_gives_its_leaves_and_takes_what_they_need(program_of):
    signature = select_signature(program_of(two_heads))
    assert set(signature.outputs) == {"top", "top:1", "shifted"}
    assert signature.outputs["top:1"].dtype == "int32"
    assert signature.inputs == {
        "x": TensorRef("x:0", "float32", (None, 3)),
        "offset": TensorRef("offset:0", "float32", (3,)),
    }


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({"outputs": "top:1"}, {"x"}),
        ({"outputs": "shifted", "inputs": "hidden"}, {"hidden", "offset"}),
    ],
)
def test_named_tensors_cut_the_graph(program_of, options, inputs):
    signature = select_signature(program_of(two_heads, **options))
    assert (set(signature.inputs), list(signature.outputs)) == (inputs, [options["outputs"]])


@pytest.mark.parametrize("use_resource", [False, True])
def test_variables_are_initialised_and_saving_is_no_output(program_of, use_resource):
    def build():
        used, _ = (v1.Variable(2.0, name=n, use_resource=use_resource) for n in ("used", "other"))
        tf.multiply(placeholder(), used, "y")
        v1.train.Saver([used])

    assert select_signature(program_of(build, outputs="y")).setup == (("used/Assign",),)
    outputs = select_signature(program_of(build)).outputs
    assert "y" in outputs
    assert [name for name in outputs if name.startswith("save") or "Assign" in name] == []


def test_a_named_op_without_outputs_is_run_first(program_of):
    program = program_of(lambda: (two_heads(), tf.no_op("init")), outputs="shifted,init")
    signature = select_signature(program)
    assert (list(signature.outputs), signature.setup) == (["shifted"], (("init",),))


def test_the_default_signature_or_else_the_first_by_name(program_of):
    program = program_of(two_heads)
    with pytest.raises(InputError, match="Use --outputs"):
        select_signature(program, "predict")
    for name, chosen in [("rank", "rank"), ("embed", "embed"), ("serving_default",) * 2]:
        program.meta.signature_def[name].outputs["y"].name = "shifted:0"
        assert select_signature(program).name == chosen
    assert select_signature(program, "rank").name == "rank"


def test_what_lies_in_a_v1_branch_cannot_be_fetched(program_of):
    def build():
        x = placeholder()
        low, high = tf.raw_ops.Switch(data=x, pred=x > 0)
        tf.sin(high, "inside")
        tf.identity(tf.raw_ops.Merge(inputs=[-low, high])[0], "y")

    program = program_of(build)
    nesting = v1_nesting(program.main)
    assert [nesting[node] for node in program.main_nodes("x", "inside", "y")] == [(), ("",), ()]
    assert list(select_signature(program).outputs) == ["y"]
