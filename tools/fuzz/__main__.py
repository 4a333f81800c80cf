"""`python -m tools.fuzz --graphs 3000 --jobs 2`. Exits with 1 after any mismatch or crash."""

import contextlib
import itertools
import os
import queue
import shutil
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tools.fuzz.focus import FORMATS, TARGETS, Focus
from tools.fuzz.processes import Workers

if TYPE_CHECKING:
    from tools.fuzz.trial import Trial

_AHEAD = 16  # Seeds queued for each job, so that a slow one does not hold up the others.


@click.command()
@click.option("--graphs", default=200, show_default=True, help="How many running graphs to try.")
@click.option("--seed", default=0, show_default=True, help="The first seed.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="How many seeds run at a time.")
@click.option("--pass", "passes", multiple=True, help="Draw only from these passes.")
@click.option("--step", "steps", multiple=True, help="Draw these steps far more often.")
@click.option("--format", "formats", multiple=True, type=click.Choice(list(FORMATS)))
@click.option("--target", "targets", multiple=True, type=click.Choice(list(TARGETS)))
@click.option("--gradients", is_flag=True, help="Differentiate every trainable result.")
@click.option("--keep", type=click.Path(path_type=Path), help="Copy failing models here.")
def main(graphs: int, seed: int, jobs: int, keep: Path | None, **narrowed) -> None:
    """Run random graphs before and after random sequences of passes."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    from tools.fuzz.models import STEP_NAMES
    from tools.fuzz.sequences import built_in_passes

    focus, passes = Focus(**narrowed), [entry.name for entry in built_in_passes()]
    if unknown := set(focus.steps) - set(STEP_NAMES):
        raise click.UsageError(f"No step {unknown.pop()}. Choose from: {', '.join(STEP_NAMES)}.")
    verdicts, compared = Counter[str](), Counter[str]()
    applied = Counter(dict.fromkeys(focus.passes or passes, 0))
    with contextlib.closing(_trials(seed, graphs, jobs, focus, keep)) as trials:
        for trial in trials:
            verdicts[trial.verdict] += 1
            applied.update(trial.applied)
            compared.update(trial.compared)
            if trial.verdict != "ok":
                click.echo(f"seed {trial.seed}: {trial.verdict} in {' '.join(trial.passes)}")
                click.echo(f"  {trial.model}\n  {trial.detail}")
            if verdicts.total() % 50 == 0:
                click.echo(f"So far: {_listed(verdicts)}")
    click.echo(f"Verdicts: {_listed(verdicts)}")
    click.echo(f"Comparisons: {_listed(compared)}")
    click.echo(f"Graphs that each pass changed: {_listed(applied)}")
    sys.exit(bool(verdicts["mismatch"] or verdicts["crash"]))


def _trials(
    first: int, graphs: int, jobs: int, focus: Focus, keep: Path | None
) -> Iterator["Trial"]:
    """In the order of their seeds, until `graphs` of them have had a running original."""
    from tools.fuzz.trial import run_trial

    idle: queue.SimpleQueue[Workers] = queue.SimpleQueue()

    def run(seed: int) -> "Trial":
        workers = idle.get()
        try:
            with tempfile.TemporaryDirectory() as scratch:
                trial = run_trial(seed, Path(scratch), focus, workers)
                if trial.failed and keep:
                    shutil.copytree(scratch, keep / str(seed), dirs_exist_ok=True)
                return trial
        finally:
            idle.put(workers)

    with contextlib.ExitStack() as stack:
        for _ in range(jobs):
            idle.put(stack.enter_context(contextlib.closing(Workers())))
        pool = ThreadPoolExecutor(jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        seeds, pending = itertools.count(first), deque()
        while graphs > 0:
            while len(pending) < min(graphs, _AHEAD * jobs):
                pending.append(pool.submit(run, next(seeds)))
            trial = pending.popleft().result()
            graphs -= trial.verdict != "invalid"
            yield trial


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count}" for name, count in counts.most_common())


if __name__ == "__main__":
    main()
