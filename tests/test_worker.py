import gc

from graphopt.workers.worker import Worker


def test_a_worker_loads_keras_only_for_code_that_asks_for_it():
    """A user's own passes and metrics run there too."""
    loaded = "[name in __import__('sys').modules for name in ('tensorflow', 'keras')]"
    with Worker() as worker:
        assert worker.call(eval, loaded) == [True, False]
        assert worker.call(gc.isenabled)
        worker.call(exec, "from tensorflow.keras.optimizers import Adam; Adam()", {})
        assert worker.call(eval, loaded) == [True, True]
