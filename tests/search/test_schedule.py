from graphopt.search.schedule import Schedule


def test_the_suggested_budget_allows_for_attempts_that_change_nothing(monkeypatch):
    now = 0
    monkeypatch.setattr("graphopt.search.schedule.time.monotonic", lambda: now)
    schedule = Schedule(30)
    for _ in range(4):
        schedule.begin_attempt()
    now = 20
    schedule.end_trial(compiles=False)
    assert schedule.enough_for(attempts=10, finishing_seconds=10) == 90


def test_a_trial_takes_time_even_if_every_earlier_one_compiled(monkeypatch):
    now = 0
    monkeypatch.setattr("graphopt.search.schedule.time.monotonic", lambda: now)
    schedule = Schedule(30)
    now = 24
    schedule.end_trial(compiles=True)
    assert not schedule.has_time_for_trial(compiles=False)
