"""The kinds of query. A new kind is a row here, and a function in `queries/answering.py`."""

from typing import Literal, NamedTuple


class QueryKind(NamedTuple):
    """How a kind of query is written and checked, and which of the model's data bears on it."""

    # What stands before the bar. "quantities" are expressions, or conditions that together make an "event".
    takes: Literal["quantities", "event", "numbers", "variables", "nothing"]
    arity: int | None = None  # how many of them, if that is fixed
    usage: str = ""  # the hint for a wrong number
    star: bool = False  # whether `*` may stand for every unobserved variable
    empty: bool = False  # whether empty brackets mean `*`
    # "none" asks about the graph alone, so a bare name after the bar is a known variable. "inputs" leaves out
    # what is observed. A model without plates describes one case, and only "all cases" takes a table of many.
    data: Literal["none", "inputs", "one case", "all cases"] = "one case"
    explained: bool = True  # whether `explain` derives it
    tabled: bool = False  # whether a bare finite variable after the bar asks for a row at each state
    streams: bool = True  # whether a summary of the rows can stand for a table too large to hold


QUERY_KINDS = {
    "P": QueryKind("quantities", star=True, tabled=True),
    "E": QueryKind("numbers", 1, "E(a + b | …)", tabled=True),
    "map": QueryKind("variables", star=True, empty=True),
    "log_evidence": QueryKind("nothing", data="all cases"),
    "log_z": QueryKind("nothing", data="inputs"),
    "loo": QueryKind("nothing", data="all cases", explained=False),
    "independent": QueryKind("variables", 2, "independent(a, b | c)", data="none", explained=False),
    "information": QueryKind("variables", 1, "information(a | …)", explained=False, streams=False),
    "sensitivity": QueryKind("event", None, "sensitivity(a = yes | …)", explained=False, streams=False),
}
