"""Regressions with their standard errors, beside statsmodels. Our times include binding the data."""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import statsmodels.api as sm
from sklearn.linear_model import LogisticRegression
from statsmodels.miscmodels.ordinal_model import OrderedModel

import plates
from benchmarks.harness import Report, agree, table, whole_process, with_allocations


class Kind(NamedTuple):
    law: str
    params: str
    draw: Callable[[np.random.Generator, np.ndarray], np.ndarray]
    peer: str  # as code, so that a process without plates can run it too


# The peer's default of 35 quasi-Newton steps stops short of four digits, so two kinds ask for more.
KINDS = {
    "Linear": Kind(
        "Normal(ETA, s)",
        "param s : positive",
        lambda rng, eta: rng.normal(eta),
        "sm.OLS(y, x).fit()",
    ),
    "Logit": Kind(
        "Bernoulli(sigmoid(ETA))",
        "",
        lambda rng, eta: 1 * (rng.logistic(eta) > 0),
        "sm.Logit(y, x).fit(disp=0)",
    ),
    "Probit": Kind(
        "Bernoulli(normal_cdf(ETA))",
        "",
        lambda rng, eta: 1 * (rng.normal(eta) > 0),
        "sm.Probit(y, x).fit(disp=0)",
    ),
    "Poisson": Kind(
        "Poisson(exp(ETA))",
        "",
        lambda rng, eta: rng.poisson(np.exp(eta)),
        "sm.Poisson(y, x).fit(disp=0)",
    ),
    "Negative binomial": Kind(
        "NegativeBinomial(mean=exp(ETA), shape=1 / alpha)",
        "param alpha : positive",
        lambda rng, eta: rng.poisson(np.exp(eta) * rng.gamma(2, 0.5, len(eta))),
        "sm.NegativeBinomial(y, x).fit(disp=0, maxiter=200)",
    ),
    "Ordinal": Kind(
        "OrderedLogistic(ETA, c)",
        "param c : ordered[3]",
        lambda rng, eta: np.digitize(rng.logistic(eta), [-1, 0, 1.5]),
        'OrderedModel(y, x, distr="logit").fit(method="lbfgs", disp=0)',
    ),
}

_READ = "import sys, numpy as np; x, y = np.load(sys.argv[1] + '/data.npz').values()\n"
_WRITE = "np.savez(sys.argv[1] + '/out.npz')"
OUR_PROCESS = _READ + "import plates; plates.parse({text!r}).observe(x=x, y=y).fit().se\n" + _WRITE
THEIR_PROCESS = (
    _READ
    + "import statsmodels.api as sm; from statsmodels.miscmodels.ordinal_model import OrderedModel; {call}.bse\n"
    + _WRITE
)
MIXED = """
param w : real[D]; param tau : positive; param s : positive
plate j in J { u[j] ~ Normal(0, tau) }
plate n in N {
  input x[n] : real[D]; input g[n] : index[J]
  observed y[n] ~ Normal(w @ x[n] + u[g[n]], s)
}
"""


def run(quick: bool) -> Report:
    report, shrink = Report("Regressions", peer="statsmodels"), 10 if quick else 1
    with warnings.catch_warnings(action="ignore"):
        memory = [with_errors(report, name, 10**5 // shrink) for name in KINDS]
        logistic(report, 10**6 // shrink)
        for rows, groups in (10**5, 1000), (10**4, 50):
            mixed(report, rows // shrink, groups)
    report.notes.append("Peak memory is what Python and numpy allocate during the fit.")
    header = ["Kind", "Allocated", "Without `observe`'s copy", "By statsmodels", "Our process", "Its process"]
    report.notes.append(table(header, memory))
    return report


def regression(name: str, rows: int, width: int) -> tuple[plates.Model, np.ndarray, np.ndarray]:
    rng, kind = np.random.default_rng(0), KINDS[name]
    x = rng.normal(size=(rows, width))
    if name != "Ordinal":
        x[:, 0] = 1
    law = kind.law.replace("ETA", "w @ x[n]")
    text = f"param w : real[D]\n{kind.params}\nplate n in N {{ input x[n] : real[D]; observed y[n] ~ {law} }}"
    return plates.parse(text), x, kind.draw(rng, x @ rng.normal(0, width**-0.5, width))


def _ours(model: plates.Model, **data: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    fit = model.observe(**data).fit()
    return fit.params["w"], fit.se["w"]


def _theirs(fit: Any, width: int) -> tuple[np.ndarray, np.ndarray]:
    return fit.params[:width], fit.bse[:width]


def with_errors(report: Report, name: str, rows: int, width: int = 10) -> list[str]:
    """Gives its row of the table of memory."""
    model, x, y = regression(name, rows, width)
    peer = partial(eval, KINDS[name].peer, {"sm": sm, "OrderedModel": OrderedModel, "x": x, "y": y})
    ours, theirs = with_allocations(lambda: _ours(model, x=x, y=y), lambda: _theirs(peer(), width), budget=2)
    agree(f"{name}: estimates and errors", ours.value, theirs.value, 1e-4)
    report.add(f"With standard errors, N={rows:,}, D={width}", name, ours, theirs, 2)
    x.flags.writeable = False
    own = with_allocations(lambda: _ours(model, x=x, y=y), lambda: None, budget=0)[0]
    with TemporaryDirectory() as folder:
        np.savez(Path(folder, "data.npz"), x=x, y=y)
        scripts = OUR_PROCESS.format(text=model.text), THEIR_PROCESS.format(call=KINDS[name].peer)
        whole = [whole_process(Path(folder), "-c", script, folder) for script in scripts]
    peaks = (ours.peak_bytes, own.peak_bytes, theirs.peak_bytes, *(each.peak_bytes for each in whole))
    return [name, *(f"{peak / 2**20:.1f} MB" for peak in peaks)]


def logistic(report: Report, rows: int, width: int = 20) -> None:
    model, x, y = regression("Logit", rows, width)
    peer = LogisticRegression(C=np.inf, fit_intercept=False)
    frozen = x.copy()
    frozen.flags.writeable = False
    for case, data in ("an array that `observe` copies", x), ("a read-only array", frozen):
        ours, theirs = with_allocations(lambda: model.observe(x=data, y=y).fit(), lambda: peer.fit(x, y), 3)  # noqa: B023
        agree("coefficients", ours.value.params["w"], peer.coef_[0], 2e-3)
        report.add(f"Logistic, N={rows:,}, D={width}", case, ours, theirs, 2, "scikit-learn")


def mixed(report: Report, rows: int, groups: int, width: int = 4) -> None:
    rng, model = np.random.default_rng(0), plates.parse(MIXED)
    x, g = np.column_stack([np.ones(rows), rng.normal(size=(rows, width - 1))]), np.arange(rows) % groups
    y = rng.normal(x @ rng.normal(size=width) + rng.normal(0, 0.7, groups)[g])
    ours, theirs = with_allocations(
        lambda: _ours(model, x=x, y=y, g=g),
        lambda: _theirs(sm.MixedLM(y, x, g).fit(reml=False), width),
        budget=2,
    )
    agree("estimates and errors", ours.value, theirs.value, 2e-4)
    report.add("Linear mixed model with standard errors", f"N={rows:,}, {groups:,} groups", ours, theirs, 2)
