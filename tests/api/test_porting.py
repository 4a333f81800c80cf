import pytest

import graphopt
from graphopt import InputError


def test_a_loaded_model_is_inspected_with_its_edits(dense):
    frozen = graphopt.rewrite(dense, "freeze", verify=False).model
    assert graphopt.inspect(dense) == graphopt.inspect(graphopt.load(dense))
    assert graphopt.inspect(dense).ops["ReadVariableOp"] == 1
    assert "ReadVariableOp" not in graphopt.inspect(frozen).ops


def test_a_bare_graph_gets_a_signature_with_output_shapes(heads):
    found = graphopt.inspect(heads, outputs="sine")
    assert {key: ref.shape for key, ref in found.signatures[""].outputs.items()} == {
        "sine": (None, 3)
    }
    assert found.ops == {"Placeholder": 1, "Neg": 1, "Sin": 1}
    assert (found.target, found.blockers, found.file_bytes) == (None, [], heads.stat().st_size)


def test_an_unknown_target_lists_the_known_ones(dense, tmp_path):
    with pytest.raises(InputError, match=r"no target abacus\. Choose from: .*no-xla"):
        graphopt.inspect(dense, "abacus")
    with pytest.raises(InputError, match=r"no target abacus\. Choose from: .*graphdef"):
        graphopt.export(dense, "abacus", tmp_path / "out")


def test_export_checks_the_signature_and_the_output_before_it_converts(dense, tmp_path):
    output = tmp_path / "out.pb"
    output.write_text("earlier")
    with pytest.raises(InputError, match="no signature named predict"):
        graphopt.export(dense, "graphdef", output, force=True, verify=False, signature="predict")
    with pytest.raises(InputError, match="--force"):
        graphopt.export(dense, "graphdef", output, verify=False)
    assert output.read_text() == "earlier"
