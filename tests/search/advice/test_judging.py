import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphopt.measure.timing.paired import SpeedUp
from graphopt.search.advice.judging import judge
from graphopt.search.advice.reasons import reasons
from graphopt.search.advice.results import Advice, Measurement, Setup


def judged(
    depthwise=None, step=0.1, xla=1.25, mixed=0.5, shapes=1, calls=None, kernels=0.4, error=0.01
):
    """XLA takes 2 s for each shape, and the plain model nothing."""

    def setup(name, ratio, each=0.0, error=0.0):
        found = Measurement(
            step_seconds=step / ratio,
            speed_up=SpeedUp(ratio, ratio, ratio),
            compile_seconds=each * shapes,
            new_shape_seconds=each if shapes > 1 else None,
            compilations=shapes if each else 0,
            recompilations=shapes - 1 if each else 0,
            shapes_run=shapes,
            peak_memory_bytes=1 << 30,
            error=error,
        )
        return Setup(name, [name], found)

    setups = [
        setup("plain", 1.0),
        setup("xla", xla, each=2.0),
        Setup("clustered", [], problem="it <b>crashed</b>"),
        setup("mixed", mixed, error=error),
    ]
    setups += [setup("depthwise", depthwise)] if depthwise else []
    advice = Advice(setups, [{"x": (1, 8)}] * shapes, calls, False, "bfloat16", kernels)
    judge(advice, is_repeatable=True)
    advice.reasons = list(reasons(advice))
    return advice


@pytest.mark.parametrize(
    ("case", "recommended", "words"),
    [
        ({}, "xla", "graphopt rewrite --pass xla"),
        ({"xla": 1.11, "depthwise": 2.3}, "depthwise", "Use depthwise: 2.30x ("),
        ({"calls": 50}, "plain", "too late for your 50"),
        ({"calls": 500, "shapes": 20}, "plain", "19 recompilation(s) over 20 shapes"),
        ({"calls": 50_000, "shapes": 20}, "xla", "Pad the inputs to a few lengths: with 3"),
        ({"step": 1e-4, "xla": 0.8}, "plain", "too small to repay the dispatch"),
        ({"xla": 1.01}, "plain", "no fast low-precision kernels"),
        ({"mixed": 2.0, "kernels": 3.0}, "mixed", "Check the accuracy"),
        ({"mixed": 2.0, "error": 0.5}, "xla", "outputs are off by 0.5"),
        ({"xla": 0.5, "kernels": 3.0}, "plain", "too light on products"),
    ],
)
def test_the_advice_follows_the_measurements(case, recommended, words):
    advice = judged(**case)
    assert advice.recommended == recommended
    assert any(words in reason for reason in advice.reasons)


@given(st.floats(1.1, 10), st.integers(1, 20))
def test_break_even_is_where_the_totals_cross(ratio, shapes):
    calls = judged(xla=ratio, shapes=shapes).setup("xla").break_even_calls
    for count, wins in ((calls - 2, False), (calls + 1, True)):
        plain, xla, *_ = judged(xla=ratio, shapes=shapes, calls=count).setups
        assert (xla.total_seconds < plain.total_seconds) == wins


def test_a_notebook_shows_the_table_and_keeps_text_as_text():
    html = judged(calls=50)._repr_html_()
    assert "Break-even" in html
    assert "&lt;b&gt;crashed" in html
