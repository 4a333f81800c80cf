"""Says in plain words what the measurements show."""

from collections.abc import Iterator

from graphopt.measure.timing.paired import WORTHWHILE
from graphopt.search.advice.judging import break_even
from graphopt.search.advice.measuring import CLUSTERED, DEPTHWISE, MIXED, XLA
from graphopt.search.advice.results import PLAIN, Advice, Measurement, Setup

_TINY_SECONDS = 1e-3
_FEW_SHAPES = 3
_FAST_KERNELS = 1.2


def reasons(advice: Advice) -> Iterator[str]:
    plain = advice.setups[0].measurement
    assert plain is not None
    yield _verdict(advice)
    yield from _about_xla(advice, plain)
    yield from _about_recompiling(advice, plain)
    yield from _about_precision(advice, plain)
    for setup in advice.setups:
        if setup.name == DEPTHWISE != advice.recommended and setup.measurement:
            yield f"The depthwise kernel for grouped convolutions: {setup.measurement.speed_up}."


def _verdict(advice: Advice) -> str:
    horizon = "in the long run" if advice.calls is None else f"over {advice.calls:,} calls"
    best = advice.setup(advice.recommended)
    if best.name == PLAIN or best.measurement is None:
        return f"Keep the plain model: neither XLA nor mixed precision pays {horizon}."
    return (
        f"Use {best.name}: {best.measurement.speed_up}. It is the best {horizon}. "
        f"{_how(advice, best)}"
    )


def _how(advice: Advice, setup: Setup) -> str:
    if not advice.train:
        return f"Get it with graphopt rewrite {' '.join(f'--pass {p}' for p in setup.passes)}."
    compiles_step = setup.name.endswith(XLA)
    passes = setup.passes[:-1] if compiles_step else setup.passes
    steps = [f"graphopt.accelerate(..., passes={passes}, train=True)"] if passes else []
    steps += ["jit_compile=True on the training step"] if compiles_step else []
    return f"Get it with {' and '.join(steps)}."


def _about_xla(advice: Advice, plain: Measurement) -> Iterator[str]:
    for name, subject in ((XLA, "XLA on the whole model"), (CLUSTERED, "XLA on clusters")):
        setup = advice.setup(name)
        found, calls = setup.measurement, setup.break_even_calls
        if found is None or setup.problem:
            yield f"{subject} is no option: {setup.problem}."
        elif calls is not None:
            is_too_late = advice.calls is not None and calls > advice.calls
            yield (
                f"{subject} makes a step {found.speed_up.ratio:.2f}x faster, and repays its "
                f"{found.compile_seconds:.1f} s of compiling after {calls:,} calls"
                + (f": too late for your {advice.calls:,}." if is_too_late else ".")
            )
        elif plain.step_seconds < _TINY_SECONDS:
            yield (
                f"{subject} does not help: at {plain.step_seconds * 1e6:.0f} us a step, the model "
                "is too small to repay the dispatch. Batch more work into each call."
            )
        else:
            yield (
                f"{subject} {_pace(found)}: fusing the light ops saves less than XLA loses against "
                "TensorFlow's own kernels and threads."
            )


def _about_recompiling(advice: Advice, plain: Measurement) -> Iterator[str]:
    measured = [advice.setup(name).measurement for name in (XLA, CLUSTERED)]
    found = next((m for m in measured if m is not None and m.recompilations), None)
    if found is None:
        return
    count = len(advice.shapes)
    padded = break_even(plain, found, count, min(_FEW_SHAPES, count))
    remedy = "Pad the inputs to a few lengths"
    if padded is not None and count > _FEW_SHAPES:
        remedy += f": with {_FEW_SHAPES}, it repays after about {padded:,} calls"
    yield (
        f"XLA recompiles for each new input shape, such as each sequence length: "
        f"{found.recompilations} recompilation(s) over {count} shapes, at "
        f"{found.new_shape_seconds or 0:.2f} s each. {remedy}."
    )


def _about_precision(advice: Advice, plain: Measurement) -> Iterator[str]:
    setup, dtype, speed = advice.setup(MIXED), advice.low_precision, advice.low_precision_speed
    found = setup.measurement
    if found is None or setup.problem:
        yield f"Mixed precision is no option: {setup.problem}."
    elif found.speed_up.ratio > WORTHWHILE:
        yield (
            f"Mixed precision makes a step {found.speed_up.ratio:.2f}x faster, and moves the "
            f"outputs by {found.error:.2g} of their scale. Check the accuracy on your own data."
        )
    elif speed is None or speed < _FAST_KERNELS:
        evidence = "does not run" if speed is None else f"runs at {speed:.2f}x the speed of float32"
        yield (
            f"Mixed precision {_pace(found)}: this device has no fast low-precision kernels (a "
            f"{dtype} matrix product {evidence})."
        )
    else:
        size = "too small" if plain.step_seconds < _TINY_SECONDS else "too light on products"
        yield (
            f"Mixed precision {_pace(found)}: a {dtype} matrix product is {speed:.1f}x faster "
            f"here, but the model is {size} to repay the casts."
        )


def _pace(found: Measurement) -> str:
    ratio = found.speed_up.ratio
    return f"makes a step {1 / ratio:.2f}x slower" if ratio < 1 / WORTHWHILE else "gains nothing"
