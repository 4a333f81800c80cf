"""`python -m tools.fuzz --graphs 2000`. Exits with 1 after any mismatch or crash."""

import faulthandler
import gc
import itertools
import logging
import os
import shutil
import sys
import tempfile
from collections import Counter
from pathlib import Path

import click


@click.command()
@click.option("--graphs", default=200, show_default=True, help="How many running graphs to try.")
@click.option("--seed", default=0, show_default=True, help="The first seed.")
@click.option("--pass", "names", multiple=True, help="Draw only from these passes.")
@click.option("--keep", type=click.Path(path_type=Path), help="Copy failing models here.")
def main(graphs: int, seed: int, names: tuple[str, ...], keep: Path | None) -> None:
    """Run random graphs before and after random sequences of passes."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    faulthandler.enable()
    from graphopt.passes import find_pass
    from tools.fuzz.sequences import built_in_passes
    from tools.fuzz.trial import run_trial

    logging.disable(logging.ERROR)
    passes = [find_pass(name) for name in names] or built_in_passes()
    gc.freeze()  # Each collection would scan all of TensorFlow's modules.
    verdicts: Counter[str] = Counter()
    applied = Counter({entry.name: 0 for entry in passes})
    seeds = itertools.count(seed)
    while verdicts.total() - verdicts["invalid"] < graphs:
        current = next(seeds)
        with tempfile.TemporaryDirectory() as scratch:
            trial = run_trial(current, Path(scratch), passes)
            if trial.failed and keep:
                shutil.copytree(scratch, keep / str(current), dirs_exist_ok=True)
        verdicts[trial.verdict] += 1
        applied.update(trial.applied)
        if trial.verdict != "ok":
            click.echo(f"seed {current}: {trial.verdict} in {' '.join(trial.passes)}")
            click.echo(f"  {trial.detail}")
        if verdicts.total() % 50 == 0:
            click.echo(f"So far: {_listed(verdicts)}")
    click.echo(f"Verdicts: {_listed(verdicts)}")
    click.echo(f"Graphs that each pass changed: {_listed(applied)}")
    sys.exit(bool(verdicts["mismatch"] or verdicts["crash"]))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.most_common())


if __name__ == "__main__":
    main()
