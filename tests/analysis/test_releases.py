import pytest
import tensorflow as tf

import graphopt
from graphopt.analysis.releases import writer_of
from graphopt.rewriting.building import Builder
from tests.support import placeholder, save_graph


def written_by(path, producer):
    """Its ops are all in TensorFlow 1.0."""
    save_graph(path, lambda: tf.raw_ops.Add(x=placeholder(3), y=placeholder(3, name="z"), name="y"))
    graph = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    graph.versions.producer = producer
    path.write_bytes(graph.SerializeToString())
    return path


@pytest.fixture
def adding(own_passes):
    def register(op, **attrs):
        @graphopt.register_pass("add")
        def add(context):
            (total,) = context.graphs[0].find("Add")
            copy = Builder(total).op(op, total.inputs[0], **attrs)
            total.graph.set_input(total, 0, copy)
            context.applied(total, "added")

    return register


@pytest.mark.parametrize(
    ("producer", "release"), [(0, ()), (24, (1, 3)), (27, (1, 11)), (134, (1, 15)), (1650, (2, 15))]
)
def test_a_graphs_stamp_gives_the_oldest_release_that_may_have_written_it(
    tmp_path, producer, release
):
    assert writer_of(graphopt.load(written_by(tmp_path / "g.pb", producer)).program) == release


@pytest.mark.parametrize(("producer", "has_caveat"), [(0, True), (24, True), (27, False)])
def test_an_op_that_the_writer_lacks_is_a_caveat(tmp_path, adding, producer, has_caveat):
    adding("EnsureShape", shape=[3])
    result = graphopt.rewrite(written_by(tmp_path / "g.pb", producer), "add", verify=False)
    assert [caveat.kind for caveat in result.caveats] == ["newer-tensorflow"] * has_caveat
    assert all("1.11 or later, for EnsureShape" in text for text in result.warnings)


@pytest.mark.parametrize("truncates", [False, True])
def test_a_newer_attribute_is_left_out_at_its_default(tmp_path, adding, truncates):
    adding("Cast", DstT="float32", Truncate=truncates)
    result = graphopt.rewrite(written_by(tmp_path / "g.pb", 24), "add", verify=False)
    (cast,) = result.model.program.main.find("Cast")
    assert ("Truncate" in cast.attrs, bool(result.caveats)) == (truncates, truncates)


def test_an_input_that_is_newer_than_its_stamp_needs_no_caveat(tmp_path, adding):
    adding("EnsureShape", shape=[3])
    first = graphopt.rewrite(written_by(tmp_path / "g.pb", 24), "add", verify=False)
    assert graphopt.rewrite(first.model, "add", verify=False).caveats == []
