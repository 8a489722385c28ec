"""What must hold for any text at all, for the seeded test and for a coverage-guided fuzzer alike.

To fuzz: `pip install atheris`, then `python -m tests.language.mutation -max_total_time=120`.
"""

import contextlib
import random
import re
import sys

from plates.errors import PlatesError

_PIECES = re.compile(r"\w+|\s+|[=!<>]=|.")
_ODD = [
    "-1",
    "0",
    "1e308",
    "2^62",
    "9" * 30,
    "0.5",
    "[]",
    "[[]]",
    "?",
    '""',
    "`",
    "\\",
    "\0",
    "é",
    "{0}",
    ":",
]


def exercise_model(text):
    """A result or a PlatesError; and whatever parses is printed as text that parses to the same tree."""
    from plates.language.checking.checker import check
    from plates.language.parsing.parser import is_incomplete, parse_statements
    from plates.language.printer import print_model
    from plates.language.writing.story import story

    is_incomplete(text)
    try:
        statements = parse_statements(text)
    except PlatesError as error:
        return str(error)
    assert parse_statements(print_model(statements)) == statements
    try:
        program = check(statements)
    except PlatesError as error:
        return str(error)
    return story(program) + story(program, latex=True)


def exercise_query(program, text):
    from plates.language.checking.questions import check_query
    from plates.language.parsing.parser import parse_query
    from plates.language.printer import print_query

    try:
        query = parse_query(text)
    except PlatesError as error:
        return str(error)
    assert parse_query(print_query(query)) == query
    assert parse_query(text + "\n") == query  # the line end keeps it from the shortcut for plain queries
    with contextlib.suppress(PlatesError):
        return check_query(program, query).text


def mutated(rng, text, donors):
    """A few tokens replaced, mostly by tokens of the same sort, so that much of it reaches the checker."""
    pieces, pool = _PIECES.findall(text), _PIECES.findall(rng.choice([text, rng.choice(donors)]))
    for _ in range(rng.randint(1, 3) if pieces and pool else 0):
        place, start, choice = rng.randrange(len(pieces)), rng.randrange(len(pool)), rng.random()
        if choice < 0.6:
            place = rng.choice([i for i, piece in enumerate(pieces) if piece.isalnum()] or [place])
            pieces[place] = rng.choice([piece for piece in pool if piece.isalnum()] + _ODD)
        elif choice < 0.8:
            pieces[place] += "".join(pool[start : start + rng.randint(1, 8)])
        else:
            pieces[place] = rng.choice(["", *_ODD])
    return "".join(pieces)


def fuzz():
    import atheris

    with atheris.instrument_imports(include=["plates"]):
        import plates.language.writing.story  # noqa: F401
        from tests.language.corpus import MODELS, QUERIES, QUERY_MODEL, checked

    program, models = checked(QUERY_MODEL), list(MODELS.values())

    def run(data):
        text = data[1:].decode(errors="replace")
        return exercise_query(program, text) if data[:1] == b"?" else exercise_model(text)

    def mutate(data, size, seed):
        rng = random.Random(seed)
        if rng.random() < 0.2:
            return atheris.Mutate(data, size)
        if rng.random() < 0.2 or len(data) < 4:
            data = rng.choice(["?" + rng.choice(QUERIES), "." + rng.choice(models)]).encode()
        text = mutated(rng, data[1:].decode(errors="replace"), QUERIES if data[:1] == b"?" else models)
        return (data[:1] + text.encode())[:size]

    atheris.Setup([*sys.argv, "-len_control=0", "-timeout=10"], run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    fuzz()
