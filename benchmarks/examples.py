"""Every example with a plate, on 100 and 10,000 times its data: the time of its fit and queries, and peak memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import plates
from benchmarks.harness import Measure, Report, bytes_text, isolated, table, time_text
from plates.queries.tables import labelled

FOLDER = Path(__file__).parent.parent / "examples"
SECONDS = 10
# The sizes that grow, where that is not the one named N or T. Two share the growth.
GROWING = {
    "author_topic": ["D"],
    "blockmodel": ["N", "N"],
    "dawid_skene": ["I"],
    "denoising": ["H", "W"],
    "lda": ["D"],
    "markov_field": ["H", "W"],
    "matrix_factorisation": ["N", "M"],
}
GROUPS = {"parity_code": ["C"], "varying_slopes": ["J"]}  # further sizes, which keep pace
# They have no rows of data to grow, or the suite `fields` times them at size.
LEFT_OUT = {"ab_test", "clusters", "diagnosis", "elimination_star", "em_symbols", "segmentation"}


def _repeated(model: plates.Model, name: str, sizes: dict[str, int], times: int) -> Any:
    """The example's own values over and over, with its blanks only once."""
    bound, item = model.bound, model.program.declarations[name]
    values, domain = bound.values[name], bound.domain_of(name)
    if domain.shape is None:
        return np.split(values.array, np.cumsum(bound.sizes["N"])[:-1]) * times
    array = values.array.reshape(*domain.shape, *bound.shape(name))
    shape = [sizes.get(model.program.plates[plate].size) for plate in item.plates]
    array = array[
        np.ix_(*(np.arange(new or old) % old for new, old in zip(shape, domain.shape, strict=True)))
    ]
    if item.type.size in sizes:  # an index, whose groups are new ones each time
        old = bound.size(item.type.size)
        return (array.T + old * (np.arange(len(array)) // domain.count)).T
    return labelled(bound, item.type, array)


def grown(name: str, times: int) -> tuple[str, dict[str, Any]]:
    """The example's text without its data, and `times` as much data.

    Inputs repeat. Observations are simulated from one draw of what the example's own data says of the unknowns
    that do not grow; those of Markov fields and of ragged plates repeat too.
    """
    model = plates.load(FOLDER / f"{name}.plate")
    bound, items = model.bound, model.program.declarations
    names = GROWING.get(name) or ["T" if "T" in bound.sizes else "N"]
    factor = round(times ** (1 / len(names)))
    sizes = {size: bound.size(size) * factor for size in [*names, *GROUPS.get(name, ())]}
    given = [key for key in bound.values if items[key].role in ("input", "observed")]
    bare = model.forget().set(T=sizes["T"]) if "T" in items else model.forget()
    if any(item.role == "factor" for item in items.values()) or any(map(np.ndim, bound.sizes.values())):
        return bare.text, {key: _repeated(model, key, sizes, times) for key in given}
    inputs = {key: _repeated(model, key, sizes, times) for key in given if items[key].role == "input"}
    truth = model.fit(seed=0).model if _has_params(model) else model
    shared = [
        key
        for key, item in items.items()
        if item.role == "latent"
        and sizes.keys().isdisjoint(
            [*(model.program.plates[plate].size for plate in item.plates), *item.type.shape]
        )
    ]
    draw = truth.sample(1, seed=0) if shared else {}
    held = {key: draw[key][0] * (times if name == "change_point" and key == "tau" else 1) for key in shared}
    source = truth.forget().set(sizes).observe(**inputs, **held)
    simulated = source.simulate(seed=0, prior=not held)
    data = {key: simulated[key] for key in given if key not in inputs}
    for key in data:
        data[key] = labelled(bound, items[key].type, data[key])
        if (at := bound.values[key].at) is not None:  # the example's blanks stay, since queries ask for them
            domain = bound.domain_of(key)
            blanks = np.unravel_index(np.setdiff1d(np.arange(domain.count), at), domain.shape)
            data[key] = data[key].astype(np.result_type(data[key], float))
            data[key][blanks] = np.nan
    return bare.text, inputs | data


def _has_params(model: plates.Model) -> bool:
    return any(item.role == "param" for item in model.program.declarations.values())


def _answers(text: str, data: dict[str, Any]) -> Callable[[], str]:
    def work() -> str:
        try:
            model, methods = plates.parse(text).observe(**data), []
            observed = any(item.role == "observed" for item in model.program.declarations.values())
            if observed and _has_params(model):
                fit = model.fit(seed=0)
                str(fit)
                model, methods = fit.model, [f"fit by {fit.method}"]
            for query in model.queries:
                answer = model.query(query, seed=0)
                str(answer)
                methods.append(answer.method)
        except plates.PlatesError:
            return "refused"
        return ", ".join(dict.fromkeys(methods))

    return work


def _cells(name: str, times: int) -> tuple[Measure, list[str]]:
    try:
        found = isolated(_answers, *grown(name, times), timeout=SECONDS)
    except plates.PlatesError:
        found = Measure(failure="too large to simulate")
    return found, [time_text(found), bytes_text(found.peak_bytes), found.value or ""]


def run(quick: bool) -> Report:
    rows = []
    for path in sorted(FOLDER.glob("*.plate")):
        if path.stem not in LEFT_OUT and plates.load(path).program.plates:
            small, cells = _cells(path.stem, 100)
            rows.append(
                [path.stem, *cells, *([""] * 3 if quick or small.failure else _cells(path.stem, 10_000)[1])]
            )
    header = ["Example", "100 times", "Peak", "Method", "10,000 times", "Peak", "Method"]
    return Report("Examples at size", notes=[table(header, rows)])
