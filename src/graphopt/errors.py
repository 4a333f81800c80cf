"""The errors that graphopt raises on purpose. Each message names a cause and a next step."""


class GraphoptError(Exception):
    """Base of every deliberate error."""


class InputError(GraphoptError):
    """A model, a feed, an option or a path that graphopt cannot use."""


class RunError(InputError):
    """A runtime could not load or run a model."""


class PassError(GraphoptError):
    """A pass broke the rules of the rewrite engine."""


class CheckError(GraphoptError):
    """A result does not run, or does not compute what its original does."""
