"""The time for `plates watch` to answer a click, beside twice the bare `marginals` call plus the transfer.

Each click adds one observation from a simulated case, so no question is asked twice. The transfer is the same
request to a route that sends back as many bytes and does no work.
"""

import json
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

import plates
from benchmarks.harness import Report, agree, reference_data
from plates.shell.options import Drawing, Inference, Inputs
from plates.shell.page.explorer import ROUTES, Explorer
from plates.shell.page.server import make_server

NETWORKS = ("alarm", "hepar2")
CASES, QUICK_CASES, CLICKS = 60, 10, 8  # clicks in each case


def clicks(model: plates.Model, cases: int, same_variables: bool) -> Iterator[dict[str, str]]:
    """With the same variables in every case, each elimination's plan is made only once."""
    table = model.sample(cases, seed=1).tables()[0]
    for case in range(cases):
        rng = np.random.default_rng(0 if same_variables else case)
        names = rng.choice(list(table), CLICKS, replace=False).tolist()
        for count in range(1, CLICKS + 1):
            yield {name: str(table[name][case]) for name in names[:count]}


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    value = work(*arguments)
    return time.perf_counter() - start, value


def compare(path: Path, cases: int, same_variables: bool) -> list[float]:
    """The median times of a click, the bare call and the transfer."""
    model, times, filler = plates.load(path), [], {"text": ""}
    server = make_server(Explorer(path, Inputs(), Inference(), Drawing()), 0)
    threading.Thread(target=server.serve_forever).start()

    def post(route: str, body: str) -> bytes:
        connection.request("POST", route, body.encode())
        return connection.getresponse().read()

    try:
        with (
            closing(HTTPConnection(*server.server_address)) as connection,
            patch.dict(ROUTES, {"/transfer": lambda *_: filler}),
        ):
            post("/diagram", "{}")
            seen = set()
            with patch.object(plates.Model, "render", side_effect=AssertionError("a click made a layout")):
                for given in clicks(model, cases, same_variables):
                    body = json.dumps({"given": [f"{name} = {state}" for name, state in given.items()]})
                    if body in seen:
                        continue
                    seen.add(body)
                    click, reply = timed(post, "/marginals", body)
                    bare, marginals = timed(model.marginals, given)
                    filler["text"] = " " * len(reply)
                    times.append((click, bare, timed(post, "/transfer", body)[0]))
                    shown = json.loads(reply)["contents"]
                    for name, posterior in marginals.items():
                        agree(f"{path.name}, {name}", shown[name], posterior.probs, 0, 1e-6)
    finally:
        server.shutdown()
        server.server_close()
    return [statistics.median(column) for column in zip(*times, strict=True)]


def run(quick: bool) -> Report:
    report = Report("The live page", peer="2 × `marginals` + transfer")
    for name in NETWORKS:
        for work, same_variables in ("A click on a new variable", False), ("A click on a new state", True):
            path = reference_data() / "networks" / f"{name}.bif.gz"
            click, bare, transfer = compare(path, QUICK_CASES if quick else CASES, same_variables)
            case = f"{name} (`marginals` {bare * 1e3:.2f} ms, transfer {transfer * 1e3:.2f} ms)"
            report.add(work, case, click, 2 * bare + transfer, target=1)
    return report
