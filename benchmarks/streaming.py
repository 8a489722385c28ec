"""The memory of one process that fits a mixture to 1e8 rows of Parquet. The files take 1.6 GB of temporary space."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import plates
from benchmarks.harness import Disagreement, Report, agree, isolated
from benchmarks.scale import MEANS, MIXTURE, parquet_parts

MOST_BYTES = 10**9


def _fit(folder: Path) -> Callable[[], Any]:
    def work() -> Any:
        fit = plates.parse(MIXTURE).observe(folder).fit()
        return fit.params["mu"], fit.iterations

    return work


def run(quick: bool) -> Report:
    parts = 18 if quick else 100
    with parquet_parts(parts) as folder:
        ours = isolated(_fit, folder, memory=MOST_BYTES, timeout=3600)
    if ours.failure:
        raise Disagreement(f"the fit ended: {ours.failure}")
    means, updates = ours.value
    agree("the means", means, MEANS, 0.01)
    peak = (ours.peak_bytes or 0) / 10**6
    note = f"A mixture fitted to {parts}e6 rows: {updates} updates in {ours.seconds:.0f} s, peaking at {peak:.0f} MB."
    return Report("Larger than memory", notes=[note])
