import math

from hypothesis import given
from hypothesis import strategies as st

from graphopt.search.lossy.sensitivity import Ranking, put_back


def searched(errors, limit, may_measure=lambda: True):
    """The fewest layers that sufficed, and how many files were measured."""
    measured, enough = [], [tuple(errors)]

    def error_of(group):
        measured.append(group)
        return sum(errors[name] for name in group)

    def suffices(kept):
        holds = error_of([name for name in errors if name not in kept]) <= limit
        enough.extend([kept] * holds)
        return holds

    assert put_back(Ranking(list(errors), error_of), suffices, may_measure, lambda: True)
    return min(enough, key=len), len(measured)


@given(st.integers(2, 200), st.integers(0, 199))
def test_one_outlier_is_found_in_few_measurements(count, place):
    errors = {str(n): 10_000 if n == place % count else 1 for n in range(count)}
    kept, measured = searched(errors, limit=count)
    assert kept == (str(place % count),) and measured <= 2 * math.log2(count) + 4


@given(st.lists(st.integers(1, 1000), min_size=2, max_size=30), st.floats(0.01, 0.99))
def test_no_fewer_layers_would_do(sizes, share):
    kept, _ = searched({str(n): size for n, size in enumerate(sizes)}, share * sum(sizes))
    assert sum(sorted(sizes, reverse=True)[len(kept) - 1 :]) > share * sum(sizes)


def test_without_time_to_rank_it_still_finds_a_part():
    kept, _ = searched(dict.fromkeys("abcdefgh", 1), 5, lambda: False)
    assert len(kept) == 3
