"""Likelihoods that are Gaussian in their argument once each instance has a weight: logistic ones, and Student's t.

The weights are Pólya-Gamma variables (Polson, Scott and Windle, 2013) or Gamma variables, which the model leaves out.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from plates.builtins.families.continuous import Normal, StudentT
from plates.builtins.families.discrete import Bernoulli, Binomial
from plates.builtins.functions import Function
from plates.builtins.numerics import LOG_TWO_PI
from plates.evaluation.branches import branches, log_density
from plates.evaluation.values import Value, constant
from plates.exact.factors.factor import Factor
from plates.exact.lowering.gaussian import gaussian_factors
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.symbols import Linear, Opaque
from plates.language.program import Declaration
from plates.methods.variational.ascent.marginals import Marginal, Mode
from plates.methods.variational.ascent.products.monomials import ProductEvaluator
from plates.methods.variational.ascent.products.squares import Entry, Squares
from plates.methods.variational.ascent.summands import Counts, Known, Summand, unsuited
from plates.record.node import Operand, varies
from plates.runtime.arrays import Array, Generator

FAMILIES = (Bernoulli(), Binomial(), StudentT())
_EVEN = constant(0.5)
_LEAST_LOGIT = 0.01  # below which the weights hardly change, and their formulas cancel
_DRAWN_TERMS = 2  # of the series of Gamma variables that a Pólya-Gamma variable is


class ScaleMixture(Squares):
    """With the best weights, it is the log likelihood at the root of each instance's mean square."""

    def __init__(self, factor: Factor, marginals: Mapping[str, Marginal], known: Known) -> None:
        super().__init__(factor, marginals, known)
        if not self.groups:
            raise unsuited(self.label, "it reads no unknowns of its own row")
        self._rest = 0.0  # what the weights add to the bound

    @abstractmethod
    def start(self) -> None:
        """As if every residual were small."""

    @abstractmethod
    def update(self, mode: Mode) -> None: ...

    def value(self) -> float:
        return super().value() + self._rest


class _Student(ScaleMixture):
    degrees: Array

    def start(self) -> None:
        self.weights = None

    def update(self, mode: Mode) -> None:
        squares, shape = np.maximum(-2 * self.by_instance(), 0), (self.degrees + 1) / 2
        if isinstance(mode, str):
            self.weights = 2 * shape / (self.degrees + squares)
            self._rest = float(np.sum(self.weights * squares / 2 - shape * np.log1p(squares / self.degrees)))
        else:
            self.weights = 2 * mode.standard_gamma(shape, self.count) / (self.degrees + squares)


class _Logistic(ScaleMixture):
    """For the logit f, it stands for `excess * f - trials * log(cosh(f / 2))`. Its residual is a column less f."""

    trials: Array
    excess: Array  # of the successes over half the trials

    def _read(self, factor: Factor, known: Known) -> tuple[list[Entry], Operand]:
        entries, coefficients = super()._read(factor, known)
        column = Entry(0, 0, len(self._data), (), len(coefficients))
        return [*entries, column], np.concatenate([coefficients, np.ones(1)])

    def _weigh(self, weights: Array) -> None:
        self.weights, self.columns = weights, [self.excess / np.where(weights > 0, weights, 1)]

    def start(self) -> None:
        self._weigh(self.trials / 4 * np.ones(self.count))

    def update(self, mode: Mode) -> None:
        self.columns = [np.zeros(self.count)]
        size = np.sqrt(np.maximum(-2 * self.by_instance(), _LEAST_LOGIT**2))
        if isinstance(mode, str):
            self._weigh(weights := self.trials * np.tanh(size / 2) / (2 * size))
            log_cosh = size / 2 + np.log1p(np.exp(-size)) - np.log(2)
            self._rest = float(
                np.sum(weights * (size**2 + self.columns[0] ** 2) / 2 - self.trials * log_cosh)
            )
        else:
            self._weigh(polya_gamma(self.trials, size, mode))


def polya_gamma(counts: Array, sizes: Array, rng: Generator) -> Array:
    """The series' small terms are drawn as one Gamma variable, which has their mean and their variance."""
    tanh, found = np.tanh(sizes / 2), np.zeros(len(sizes))
    mean, variance = tanh / (2 * sizes), (2 * tanh - sizes * (1 - tanh * tanh)) / (4 * sizes * sizes * sizes)
    for term in range(_DRAWN_TERMS):
        scale = 2 / ((np.pi * (2 * term + 1)) ** 2 + sizes * sizes)
        found += scale * rng.standard_gamma(counts, len(sizes))
        mean, variance = mean - scale, variance - scale * scale
    return found + rng.standard_gamma(counts * mean * mean / variance) * variance / mean


class _LogitEvaluator(ProductEvaluator):
    """Notes the argument of each sigmoid of unknowns, and puts an even chance in its place."""

    logits: list[Value]

    def call(self, function: Function, arguments: Sequence[Value]) -> Value:
        if function.name != "sigmoid" or not isinstance(arguments[0], Linear):
            return super().call(function, arguments)
        self.logits.append(arguments[0])
        return _EVEN


def scale_mixtures(
    lowering: Lowering, item: Declaration, marginals: Mapping[str, Marginal], known: Known
) -> list[Summand]:
    """For an observed variable of one of the `FAMILIES`."""

    def read(evaluator: _LogitEvaluator) -> list[Summand]:
        evaluator.logits = []
        x, (branch, *others) = evaluator.read(item.name, evaluator.frame.at), branches(evaluator, item)
        given, student = dict(branch.arguments), branch.family == StudentT()
        if len(evaluator.logits) != (not student) or given.get("p", _EVEN) is not _EVEN:
            raise unsuited(item.name, "it reads unknowns through more than a sum, or one sigmoid of a sum")
        if student:
            y, gaussian = x, {"mean": given["loc"], "sd": given["scale"]}
            given |= {"loc": x, "scale": constant(1.0)}
        else:
            y, gaussian = constant(0.0), {"mean": evaluator.logits[0], "sd": constant(1.0)}
        if (
            others
            or x.rank
            or any(type(own) is not Value or varies(own.array) for own in (x, *given.values()))
        ):
            raise unsuited(item.name, "it is no single draw with known trials or degrees of freedom")
        if type(gaussian["sd"]) is not Value:  # it can be a leftover
            raise Opaque(gaussian["sd"])
        (factor,) = gaussian_factors(evaluator, replace(branch, family=Normal(), arguments=gaussian), y)
        if not factor.gaussian:
            raise unsuited(item.name, "some of its elements read no unknowns")
        peak = log_density(evaluator, replace(branch, arguments=given), x) + LOG_TWO_PI / 2
        found: _Student | _Logistic
        if student:
            found = _Student(factor, marginals, known)
            found.degrees = given["df"].array.squeeze()
        else:
            found = _Logistic(factor, marginals, known)
            found.trials = given.get("n", constant(1)).array.squeeze()
            found.excess = x.array - found.trials / 2 * np.ones(factor.count)
        return [found, Counts(factor, marginals), Counts(evaluator.factor(peak, item.name), marginals)]

    lowering = lowering.evaluated_by(_LogitEvaluator)
    return [summand for _, own in lowering.over(lowering.frame(item), read, item.name) for summand in own]
