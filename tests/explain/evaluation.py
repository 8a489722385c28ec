"""The value of a printed formula, by numpy and scipy alone."""

import itertools
import operator
from functools import reduce

import numpy as np
from scipy import stats

RELATIONS = {
    "=": np.equal,
    "≠": np.not_equal,
    "<": np.less,
    ">": np.greater,
    "≤": np.less_equal,
    "≥": np.greater_equal,
}
RELATIONS |= {"and": np.logical_and, "or": np.logical_or, "is": lambda value, _: not np.isnan(value).any()}
PLAIN = {
    "add": lambda *terms: reduce(operator.add, terms),
    "times": lambda *factors: reduce(operator.mul, factors),
    "over": np.divide,
    "power": np.float_power,
    "dot": np.matmul,
    "outer": np.outer,
    "transpose": np.transpose,
    "inverse": lambda value: np.linalg.inv(value) if np.ndim(value) else 1 / value,
    "norm": lambda value: np.sum(value**2),
    "sqrt": np.sqrt,
    "log": np.log,
    "not": np.logical_not,
    "indicator": float,
    "column": lambda *parts: np.hstack(parts),
    "row": lambda *parts: np.column_stack(parts) if np.ndim(parts[0]) else np.array(parts),
    "cases": lambda *parts: next(value for value, test in zip(parts[::2], parts[1::2], strict=True) if test),
}
FUNCTIONS = {"diag": np.diag, "exp": np.exp}
DENSITIES = {
    "Bernoulli": stats.bernoulli.pmf,
    "Binomial": stats.binom.pmf,
    "Poisson": stats.poisson.pmf,
    "Geometric": lambda x, p: stats.geom.pmf(x + 1, p),
    "Multinomial": stats.multinomial.pmf,
    "Exponential": lambda x, rate: rate * np.exp(-rate * x),
    "LogNormal": lambda x, mean, sd: stats.lognorm.pdf(x, sd, scale=np.exp(mean)),
}


def normal(x, mean, covariance):
    seen = ~np.isnan(np.atleast_1d(x))
    residual, covariance = np.atleast_1d(x - mean)[seen], np.atleast_2d(covariance)[np.ix_(seen, seen)]
    return np.exp(-residual @ np.linalg.solve(covariance, residual) / 2) / np.sqrt(
        np.linalg.det(2 * np.pi * covariance)
    )


class Evaluator:
    """`worlds` are (probability, values of the hidden variables), and `new` the params after an update."""

    def __init__(self, values, worlds=(), new=None):
        self.values, self.worlds, self.new = values, worlds, new

    def length(self, size):
        return self.values[size] if isinstance(size, str) else size

    def assignments(self, indices):
        ranges = (
            [state.value for state in own.value]
            if isinstance(own.value, tuple)
            else range(self.length(own.value))
            for own in indices
        )
        return (dict(zip(indices, values, strict=True)) for values in itertools.product(*ranges))

    def mean(self, node, tests, at):
        """Of the node, times the tests' indicator."""
        worlds = ((p, Evaluator(self.values | world, new=self.new)) for p, world in self.worlds)
        return sum(
            p * own(node, at) if node else p for p, own in worlds if all(own(test, at) for test in tests)
        )

    def __call__(self, node, at):
        parts = node.parts
        match node.kind:
            case "number" | "word":
                return node.value
            case "name":
                return self.values[node.label]
            case "index":
                return at[node]
            case "identity":
                return np.eye(self.length(node.shape[0]))
            case "at":
                return self(parts[0], at)[tuple(int(self(own, at)) for own in parts[1:])]
            case "new":
                return Evaluator(self.values | self.new)(parts[0], at)
            case "best":
                return self.mean(parts[0], (), at)
            case "infix" if node.label == ",":
                return all(self(own, at) for own in parts)
            case "infix":
                return reduce(RELATIONS[node.label], (self(own, at) for own in parts))
            case "sum" | "product":
                under = [own if own.kind == "index" else None for own in parts[1:]]
                tests = [own for own in parts[1:] if own.kind != "index"]
                places = (at | own for own in self.assignments([*filter(None, under)]))
                terms = [self(parts[0], own) for own in places if all(self(test, own) for test in tests)]
                return sum(terms) if node.kind == "sum" else np.prod(terms)
            case "expectation":
                value, *tests = parts[0].parts if parts[0].label == "|" else parts
                return self.mean(value, tests, at) / self.mean(None, tests, at)
            case "normal":
                x, arguments = parts[0].parts
                return normal(self(x, at), *(self(own, at) for own in arguments.parts))
            case "call" if parts[0].label == "q":
                return self.mean(None, parts[1:], at)
            case "call" if parts[0].label in FUNCTIONS:
                return FUNCTIONS[parts[0].label](self(parts[1], at))
            case "call":
                x, arguments = parts[1].parts
                arguments = arguments.parts if arguments.label == "," else [arguments]
                return np.prod(DENSITIES[parts[0].label](self(x, at), *(self(own, at) for own in arguments)))
            case "times" if any(own.kind == "indicator" and not self(own, at) for own in parts):
                return 0.0  # even beside a blank
        return PLAIN[node.kind](*(self(own, at) for own in parts))


def posterior_worlds(log_joint, finite, continuous):
    """Weighted points that have the posterior's first two moments in each finite state; and the log evidence.

    `finite` maps names to (shape, number of states), and `continuous` maps them to shapes. The log joint must be
    quadratic in the latter, so that differences give its gradient and Hessian exactly.
    """
    ends = np.cumsum([0, *(int(np.prod(shape)) for shape in continuous.values())])
    size, found = ends[-1], []
    grids = (itertools.product(range(count), repeat=int(np.prod(shape))) for shape, count in finite.values())
    for states in itertools.product(*grids):
        fixed = {name: np.reshape(own, finite[name][0]) for name, own in zip(finite, states, strict=True)}

        def world(point, fixed=fixed):
            parts = zip(continuous.items(), ends, ends[1:], strict=False)
            return fixed | {name: point[start:end].reshape(shape) for (name, shape), start, end in parts}

        steps, centre = np.eye(size), log_joint(world(np.zeros(size)))
        if not size:
            found.append((centre, [fixed], fixed))
            continue
        singles = np.array([log_joint(world(step)) for step in steps])
        pairs = np.array([[log_joint(world(a + b)) for a in steps] for b in steps])
        precision = singles + singles[:, None] - pairs - centre
        mean = np.linalg.solve(precision, singles - centre + precision.diagonal() / 2)
        spokes = np.linalg.cholesky(np.linalg.inv(precision)).T * np.sqrt(size)
        log = log_joint(world(mean)) - np.linalg.slogdet(precision / (2 * np.pi))[1] / 2
        found.append((log, [world(mean + spoke) for spoke in (*spokes, *-spokes)], world(mean)))
    total = np.logaddexp.reduce([log for log, *_ in found])
    worlds = [(np.exp(log - total) / len(points), own) for log, points, _ in found for own in points]
    return worlds, total, max((peak for *_, peak in found), key=log_joint)
