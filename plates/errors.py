"""Everything that a user can get wrong."""


class PlatesError(Exception):
    """The base of every error whose cause lies in the user's model, data, query or files."""

    def _render_traceback_(self) -> list[str]:
        """For IPython: the user's own lines and the message, without the frames of this package and what it calls."""
        import traceback
        from itertools import takewhile
        from pathlib import Path

        frames, package = traceback.extract_tb(self.__traceback__), Path(__file__).parent
        users = [
            f"line {frame.lineno}: {frame.line}"
            for frame in takewhile(lambda frame: package not in Path(frame.filename).parents, frames)
            if "IPython" not in Path(frame.filename).parts
            and "get_ipython()" not in (frame.line or "")  # a magic, rewritten as Python
        ]
        return [*users, f"{type(self).__name__}: {self}"]


class ModelError(PlatesError):
    """The model's text or values are at fault."""


class DataError(PlatesError):
    """A table or inline data does not suit the model."""


class FormatError(PlatesError):
    """A file cannot be read or written in the format asked for."""


class QueryError(PlatesError):
    """The query is malformed or has no answer in this model."""


class Undefined(ModelError, QueryError):
    """A comparison, in the model or in the query, meets something that is not a number."""


class ImpossibleEvidence(QueryError):
    """The data and evidence have probability zero."""


class Improper(QueryError):
    """A flat prior leaves what was asked for without a distribution."""


class NoExactRoute(QueryError):
    """Elimination cannot answer; `variables` are the ones that block it."""

    def __init__(self, message: str, variables: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.variables = variables


class LimitError(PlatesError):
    """The input is past one of the limits in `plates.limits`."""


class TooLarge(NoExactRoute, LimitError):
    """An exact answer exists but costs more than the budget."""


class NotConverged(QueryError):
    """No approximation passed its diagnostics."""

    final = False  # whether it would be misleading to go on to another method


class SeparateModes(NotConverged):
    """Each chain mixes well, in a mode of its own."""

    final = True


class NoExpectation(NotConverged):
    """An average of this expression does not settle."""

    final = True

    def __str__(self) -> str:
        return (
            f"{self.args[0]} has tails too heavy for an expectation, which may not exist: "
            f"ask for P({self.args[0]}) and read its quantiles"
        )


class FitError(PlatesError):
    """The model cannot be fitted to this data."""


class ClusterError(PlatesError):
    """The Dask cluster cannot be reached, or cannot finish the work."""
