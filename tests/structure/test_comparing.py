import json

import numpy as np
import pytest
import tensorflow as tf

import graphopt
from tests.support import placeholder, save_graph, save_model, weights

KERNEL = "kernel/.ATTRIBUTES/VARIABLE_VALUE"


def export(path, mixer="mixer"):
    kernel = tf.Variable(weights(3, 3, 1, 4), name="kernel")
    grouped = tf.function(lambda x: tf.nn.conv2d(x, kernel, 1, "SAME"), jit_compile=True)

    def serve(x):
        with tf.name_scope(mixer):
            x = grouped(x)
        _, x = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, tf.nn.leaky_relu(y)), (0, x))
        return {"y": x}

    return save_model(path, serve, [1, 6, 6, 4], kernel=kernel)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return export(tmp_path_factory.mktemp("diff") / "model")


def changes(found):
    return {
        each.layer: sorted((node.kind, node.op, *node.details) for node in each.nodes)
        for each in found.layers
    }


@pytest.fixture
def graph_diff(tmp_path):
    return lambda *builds: graphopt.diff(
        *(save_graph(tmp_path / f"{index}.pb", build) for index, build in enumerate(builds))
    )


def test_another_export_and_a_resave_are_the_same(model, tmp_path):
    loaded = tf.saved_model.load(str(model))
    tf.saved_model.save(loaded, str(tmp_path / "resaved"), signatures=dict(loaded.signatures))
    for other in (tmp_path / "resaved", export(tmp_path / "again", "mixer_1")):
        assert graphopt.load(other).functions.keys() != graphopt.load(model).functions.keys()
        found = graphopt.diff(model, other)
        assert (found.same, found.ops, found.layers) == (True, [], [])


def test_a_rewrite_changes_only_its_site(model, cli, tmp_path):
    graphopt.rewrite(model, "depthwise", output=tmp_path / "out", verify=False)
    assert changes(graphopt.diff(model, tmp_path / "out")) == {
        "mixer": [
            ("added", "Const"),
            ("added", "Reshape"),
            ("changed", "DepthwiseConv2dNative", "was Conv2D"),
        ]
    }
    code, out, _ = cli("diff", model, tmp_path / "out")
    assert (code, out.splitlines()[0]) == (0, "The models differ in 1 layer(s).")
    assert "DepthwiseConv2dNative (was Conv2D), +Const, +Reshape" in out
    assert out.splitlines()[-1].startswith("Next: graphopt view ")
    report = json.loads(cli("diff", model, tmp_path / "out", "--json").out)
    assert (report["same"], report["weights"], report["signatures"]) == (False, [], [])
    assert {"op": "Conv2D", "before": 1, "after": 0} in report["ops"]


def test_a_changed_variable(model):
    other = graphopt.load(model)
    other.weights[KERNEL] = other.weights[KERNEL] + np.eye(36, 1).reshape(3, 3, 1, 4).astype("f")
    found = graphopt.diff(model, other)
    (weight,) = found.weights
    assert (weight.name, weight.after) == ("kernel", "float32 [3,3,1,4]")
    assert weight.max_difference == pytest.approx(1)
    assert changes(found) == {
        "mixer": [("changed", "ReadVariableOp", "value"), ("changed", "VarHandleOp", "value")]
    }


def test_a_changed_attribute_inside_a_loop(model):
    other = graphopt.load(model)
    for node in other.program.nodes:
        if node.op == "LeakyRelu":
            node.set_attr("alpha", 0.3)
    assert changes(graphopt.diff(model, other)) == {
        "while": [("changed", "LeakyRelu", "alpha: (default) -> 0.3")]
    }


def test_a_changed_constant_is_a_weight_however_it_is_encoded(graph_diff):
    def scaled(value):
        return lambda: tf.multiply(placeholder(20), tf.constant(value, shape=[20], name="w"), "y")

    assert graph_diff(scaled(2.0), scaled([2.0] * 20)).same
    (weight,) = graph_diff(scaled(2.0), scaled([2.0] * 19 + [2.5])).weights
    assert (weight.name, weight.max_difference) == ("w", 0.5)


def test_swapped_operands_and_an_inserted_op(graph_diff):
    def build(order=1, between=tf.identity):
        x = placeholder(3)
        tf.subtract(*[tf.sin(x), between(tf.cos(x))][::order], "y")

    assert changes(graph_diff(build, lambda: build(order=-1))) == {
        "": [("changed", "Sub", "input 0: Sin:0 -> Cos:0", "input 1: Cos:0 -> Sin:0")]
    }
    assert changes(graph_diff(build, lambda: build(between=tf.abs))) == {"": [("added", "Abs")]}


def test_a_read_that_no_longer_waits_for_a_write(graph_diff):
    def build(waits):
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[])
        write = tf.raw_ops.AssignVariableOp(resource=handle, value=placeholder())
        with tf.control_dependencies([tf.group([write])] if waits else []):
            tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

    (found,) = changes(graph_diff(lambda: build(True), lambda: build(False))).values()
    assert found == [("changed", "ReadVariableOp", "waits for other ops")]


def test_signatures(graph_diff):
    found = graph_diff(lambda: tf.sin(placeholder(3), "y"), lambda: tf.sin(placeholder(None), "z"))
    assert [(each.part, each.before, each.after) for each in found.signatures] == [
        ("input x", "float32 [3]", "float32 [?]"),
        ("output y", "float32 [*]", None),
        ("output z", None, "float32 [*]"),
    ]


def test_tables_and_assets(tmp_path):
    def saved(name, word):
        (tmp_path / "notes.txt").write_text(word)
        asset = tf.saved_model.Asset(tmp_path / "notes.txt")
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([word], [1]), 0)
        spec = tf.TensorSpec([1], tf.string)
        return save_model(tmp_path / name, lambda x: table.lookup(x), spec, table=table, a=asset)

    first = saved("a", "cat")
    assert graphopt.diff(first, saved("b", "cat")).same
    found = graphopt.diff(first, saved("c", "dog"))
    assert (found.other_graphs, found.assets) == (["(loading)"], ["assets/notes.txt"])


def test_each_table_is_compared_with_its_own_contents(tmp_path):
    for name, text in (("one", "a,b\nb,c\n"), ("two", "c,a\nd,b\n")):
        (tmp_path / f"{name}.txt").write_text(text)

    def listed(*values):
        return tf.lookup.KeyValueTensorInitializer(["a", "b"], tf.constant(values, tf.int64))

    def read(name, column=0):
        path = str(tmp_path / f"{name}.txt")
        return tf.lookup.TextFileInitializer(path, tf.string, column, tf.int64, -1, delimiter=",")

    def saved(name, *initializers):
        tables = [tf.lookup.StaticHashTable(each, -1) for each in initializers]
        spec = tf.TensorSpec([1], tf.string)
        return save_model(tmp_path / name, lambda x: [t.lookup(x) for t in tables], spec, t=tables)

    first = saved("a", listed(1, 2), listed(3, 4), read("one"), read("two"))
    others = [
        saved("b", listed(1, 2), listed(3, 4), read("one"), read("two")),
        saved("c", listed(3, 4), listed(1, 2), read("one"), read("two")),
        saved("d", listed(1, 2), listed(3, 4), read("two"), read("one")),
        saved("e", listed(1, 2), listed(3, 4), read("one", 1), read("two")),
    ]
    assert [graphopt.diff(first, other).same for other in others] == [True, False, False, False]


def test_a_nan_in_both_weights_is_no_difference(graph_diff):
    def scaled(last):
        return lambda: tf.multiply(placeholder(2), [np.nan, last], "y")

    assert graph_diff(scaled(1.0), scaled(3.0)).weights[0].max_difference == 2


def test_texts_that_print_alike_differ(graph_diff):
    def joined(separator):
        return lambda: tf.strings.reduce_join(placeholder(2, dtype=tf.string), 0, False, separator)

    assert not graph_diff(joined("\n"), joined("\\n")).same


def test_a_constant_in_the_other_v1_branch(graph_diff):
    def build(taken):
        ports = tf.raw_ops.Switch(data=(flag := placeholder(dtype=tf.bool)), pred=flag)
        pivots, values = [tf.identity(port) for port in ports], []
        for value, pivot in zip((1.0, 2.0), pivots[::taken], strict=True):
            with tf.control_dependencies([pivot]):
                values.append(tf.constant(value))
        tf.raw_ops.Merge(inputs=values)

    assert graph_diff(lambda: build(1), lambda: build(1)).same
    assert not graph_diff(lambda: build(1), lambda: build(-1)).same


def test_what_a_tf1_loader_assigns(tmp_path):
    def saved(name, value):
        v1 = tf.compat.v1
        with tf.Graph().as_default(), v1.Session() as session:
            scale, x = v1.Variable(1.0), placeholder(2)
            session.run(scale.initializer)
            signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x * scale})
            builder = v1.saved_model.Builder(str(tmp_path / name))
            builder.add_meta_graph_and_variables(
                session, ["serve"], {"serving_default": signature}, main_op=scale.assign(value).op
            )
            builder.save()
        return tmp_path / name

    first = saved("a", 2.0)
    assert graphopt.diff(first, saved("b", 2.0)).same
    assert graphopt.diff(first, saved("c", 3.0)).other_graphs == ["(loading)"]


def test_a_table_filled_from_the_same_constants_by_other_ops(tmp_path):
    def saved(name, combine):
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            values = combine(tf.constant([5, 7]), tf.constant([1, 2]))
            table = tf.lookup.StaticHashTable(
                tf.lookup.KeyValueTensorInitializer(["a", "b"], values), 0
            )
            x, filling = placeholder(1, dtype=tf.string), tf.compat.v1.tables_initializer()
            tf.compat.v1.saved_model.simple_save(
                session, str(tmp_path / name), {"x": x}, {"y": table[x]}, filling
            )
        return tmp_path / name

    first = saved("a", tf.subtract)
    others = [saved("b", tf.subtract), saved("c", tf.add), saved("d", lambda a, b: b - a)]
    assert [graphopt.diff(first, other).same for other in others] == [True, False, False]


def test_assets_that_changed_places(tmp_path):
    def saved(name, files):
        for file in files:
            (tmp_path / file).write_text(file)
        assets = [tf.saved_model.Asset(tmp_path / file) for file in files]
        return save_model(
            tmp_path / name, lambda x: [x, *map(tf.io.read_file, assets)], [1], assets=assets
        )

    first = saved("a", ["one", "two"])
    assert graphopt.diff(first, saved("b", ["one", "two"])).same
    assert not graphopt.diff(first, saved("c", ["two", "one"])).same


def test_equal_variables_that_signatures_share_otherwise(tmp_path):
    def saved(name, read):
        module, spec = tf.Module(), [tf.TensorSpec([])]
        module.state = state = [tf.Variable(0.0), tf.Variable(0.0)]
        module.add = tf.function(lambda x: state[0].assign_add(x), input_signature=spec)
        module.get = tf.function(lambda x: state[read] + x, input_signature=spec)
        tf.saved_model.save(module, str(tmp_path / name), {"add": module.add, "get": module.get})
        return tmp_path / name

    first = saved("a", 0)
    assert graphopt.diff(first, saved("b", 0)).same
    assert graphopt.diff(first, saved("c", 1)).other_graphs == ["get"]


def test_a_saved_function_outside_the_signatures(tmp_path):
    def saved(name, op):
        inner = tf.Module()
        inner.embed = tf.function(lambda x: op(x), input_signature=[tf.TensorSpec([2])])
        return save_model(tmp_path / name, lambda x: x + 1, [2], encoder=inner)

    first = saved("a", tf.sin)
    assert graphopt.diff(first, saved("b", tf.sin)).same
    assert graphopt.diff(first, saved("c", tf.cos)).other_graphs == ["encoder.embed()"]


def test_a_resave_with_tables_and_assets_is_the_same(tmp_path):
    (tmp_path / "words.txt").write_text("a\nb\n")
    initializers = [
        tf.lookup.KeyValueTensorInitializer(["a"], [1]),
        tf.lookup.TextFileInitializer(str(tmp_path / "words.txt"), tf.string, -2, tf.int64, -1),
    ]
    tables = [tf.lookup.StaticHashTable(each, -1) for each in initializers]
    spec = tf.TensorSpec([1], tf.string)
    first = save_model(tmp_path / "a", lambda x: [t.lookup(x) for t in tables], spec, t=tables)
    loaded = tf.saved_model.load(str(first))
    tf.saved_model.save(loaded, str(tmp_path / "b"), signatures=dict(loaded.signatures))
    assert graphopt.diff(first, tmp_path / "b").same


def test_equal_variables_that_only_changed_names(tmp_path):
    def saved(name, names):
        state = [tf.Variable(0.0, name=each) for each in names]

        def step(x):
            return state[0].assign_add(x) * state[1].assign_sub(tf.sin(x))

        return save_model(tmp_path / name, step, [], state=state)

    assert graphopt.diff(saved("a", ["h", "c"]), saved("b", ["c", "h"])).same
