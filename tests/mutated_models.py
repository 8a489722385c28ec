"""Any model at all must give a result or a PlatesError from each stage, without a warning from numpy."""

import random
import warnings
from contextlib import suppress
from pathlib import Path

import plates
from tests.language.mutation import mutated

EXAMPLES = [path.read_text() for path in sorted(Path(__file__).parents[1].glob("examples/*.plate"))]


def mutant(seed):
    """An example with a few tokens changed. Its comments go, so that the changes fall on what counts."""
    rng = random.Random(seed)
    lines = rng.choice(EXAMPLES).splitlines()
    return mutated(rng, "\n".join(line.partition("#")[0] for line in lines), EXAMPLES)


def exercise(text):
    """Whether it was a model."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        try:
            model = plates.parse(text).observe()
        except plates.PlatesError:
            return False
        for query in model.queries[:2] or ["P(*)"]:
            with suppress(plates.PlatesError):
                str(model.query(query, method="exact"))
        for work in model.render, lambda: str(model.forget().simulate(0)):
            with suppress(plates.PlatesError):
                work()
    return True
