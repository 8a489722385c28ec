"""The cellwise primitives on vectors. The C library's functions take one number at a time, so these are our own.

They are within a few units in the last place. Numbers below 1e-307 count as zero.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, reduce

import numpy as np

from plates.compiler.code import NUMBERS, Code, Value, Vector, module_text, pointer
from plates.compiler.machine import Module

_LOG_TWO = (0.6931471803691238, 1.9082149292705877e-10)  # the first times any exponent is exact
_SMALLEST = 8 * float(np.finfo(float).tiny)  # that has a logarithm
_WHOLE = 2.0**52  # the last bits of this plus a small whole number are that number
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)  # numbers 2, 4, … 14
_SHIFT = 8  # from here up, the series of Stirling and its derivative have converged


def _polynomial(x: Vector, coefficients: Sequence[Value]) -> Vector:
    """Lowest power first, by Estrin's scheme, whose steps do not wait for one another."""
    if len(coefficients) == 1:
        return x.code.lift(coefficients[0])
    pairs = [
        x.builtin("fmuladd", odd, even)
        for even, odd in zip(coefficients[::2], coefficients[1::2], strict=False)
    ]
    return _polynomial(x * x, [*pairs, *coefficients[2 * len(pairs) :]])


def _exponential(x: Vector) -> tuple[Vector, Vector]:
    """2ᵏ⁻¹ and eʳ - 1, where x = k log 2 + r."""
    twos = (x * (1 / math.log(2))).builtin("rint")
    rest = twos.builtin("fmuladd", -_LOG_TWO[1], twos.builtin("fmuladd", -_LOG_TWO[0], x))
    series = (rest * rest).builtin(
        "fmuladd", _polynomial(rest, [1 / math.factorial(n) for n in range(2, 14)]), rest
    )
    return (twos + (_WHOLE + 1022)).on_bits("shl", 52), series


def exp(x: Vector) -> Vector:
    half, series = _exponential(x)
    return (x < -707).where(0.0, (x > 710).where(math.inf, half * series.builtin("fmuladd", 2.0, 2.0)))


def expm1(x: Vector) -> Vector:
    half, series = _exponential(x)
    return (x < -707).where(-1.0, (x > 710).where(math.inf, 2 * half.builtin("fmuladd", series, half - 0.5)))


def _logarithm(x: Vector, less_one: Vector | None) -> Vector:
    """x = 2ᵏ (1 + f), and log(1 + f) is twice the inverse hyperbolic tangent of f / (2 + f)."""
    twos = (x * math.sqrt(0.5)).on_bits("lshr", 52).on_bits("or", 0x433 << 52) - (_WHOLE + 1022)
    f = x * ((_WHOLE + 1025) - twos).on_bits("shl", 52) * 0.25 - 1
    f = f if less_one is None else twos.compared("oeq", 0.0).where(less_one, f)
    s = f / (2 + f)
    near = s * _polynomial(s * s, [2 / n for n in range(1, 23, 2)])
    found = twos.builtin("fmuladd", math.log(2), near)
    edge = (x < 0).where(math.nan, (x < _SMALLEST).where(-math.inf, x))
    return ((x >= _SMALLEST) & (x < math.inf)).where(found, edge)


def log(x: Vector) -> Vector:
    return _logarithm(x, None)


def log1p(x: Vector) -> Vector:
    return _logarithm(x + 1, x)


def gammaln(x: Vector) -> Vector:
    """For x from zero up."""
    small = x < _SHIFT
    far, product = small.where(x + _SHIFT, x), reduce(operator.mul, [x + n for n in range(_SHIFT)])
    series = _polynomial(
        (1 / far) * (1 / far), [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
    )
    stirling = (far - 0.5) * (log(far) - 1) + (math.log(2 * math.pi) - 1) / 2 + series * (1 / far)
    return (x < 0).where(math.nan, stirling - log(small.where(product, 1.0)))


def psi(x: Vector) -> Vector:
    """The derivative of `gammaln`."""
    small = x < _SHIFT
    far, product, slope = small.where(x + _SHIFT, x), x, x.code.lift(1.0)
    for n in range(1, _SHIFT):
        product, slope = product * (x + n), slope.builtin("fmuladd", x + n, product)
    square = (1 / far) * (1 / far)
    series = square * _polynomial(square, [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)])
    return log(far) - 0.5 * (1 / far) - series - small.where(slope / product, 0.0)


def _scaled_erfc(z: float) -> float:
    """exp(z²) erfc(z), far out by Laplace's continued fraction."""
    if z < 2:
        return math.exp(z * z) * math.erfc(z)
    return 1 / math.sqrt(math.pi) / reduce(lambda rest, n: z + n / 2 / rest, range(100, 0, -1), z)


@cache
def _normal_tail_series() -> list[float]:
    """Of exp(z²) erfc(z) / t in powers of 2t - 1, where t = 3 / (3 + z)."""
    ratio = np.vectorize(lambda y: _scaled_erfc(6 / (y + 1) - 3) * 2 / (y + 1))
    return list(np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebinterpolate(ratio, 23)))


def log_ndtr(x: Vector) -> Vector:
    """The log of the standard normal's cdf."""
    t = 3 / (3 + abs(x) * math.sqrt(0.5))
    scaled = t * _polynomial(2 * t - 1, _normal_tail_series()) * 0.5
    below, exponent = x < 0, x * x * -0.5
    less = -scaled * exp(exponent)
    return _logarithm(below.where(scaled, less + 1), below.where(scaled - 1, less)) + below.where(
        exponent, 0.0
    )


_LONG = {function.__name__: function for function in (exp, expm1, log, log1p, gammaln, psi, log_ndtr)}


@cache
def _library() -> Module:
    functions = []
    for name, function in _LONG.items():
        code = Code()
        code.do(f"ret {function(Vector(code, '%x'))}")
        functions.append((f"{NUMBERS} @vector_{name}({NUMBERS} %x)", code))
    return Module(module_text(functions), library=True)


def _maximum(a: Vector, b: Vector) -> Vector:
    return ((b > a) | b.compared("uno", b)).where(b, a)


def _minimum(a: Vector, b: Vector) -> Vector:
    return ((b < a) | b.compared("uno", b)).where(b, a)


SHORT: dict[str, Callable[..., Vector]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": lambda a, b: a.compared("oeq", b),
    "not_equal": lambda a, b: a.compared("une", b),
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_not": operator.invert,
    "where": Vector.where,
    "maximum": _maximum,
    "minimum": _minimum,
    "times": lambda a, b: a.where(a * b, 0.0),
    "square": lambda x: x * x,
    "sqrt": lambda x: x.builtin("sqrt"),
    "power": lambda a, b: a.builtin("pow", b),
    "sin": lambda x: x.builtin("sin"),
    "cos": lambda x: x.builtin("cos"),
    "sign": lambda x: (x > 0) - (x < 0),
    "floor": lambda x: x.builtin("floor"),
    "as_integer": lambda x: x.builtin("trunc"),
    "as_float": lambda x: x.numbers,
    "constant": lambda x: x,
}
_COMPOSED: dict[str, Callable[[Callable[[str, Vector], Vector], Vector], Vector]] = {
    "expit": lambda call, x: (x < 0).where(call("exp", -abs(x)), 1.0) * (1 / (1 + call("exp", -abs(x)))),
    "softplus": lambda call, x: (x > 0).where(x, 0.0) + call("log1p", call("exp", -abs(x))),
    "tanh": lambda call, x: (x > 0).where(-1.0, 1.0) * (less := call("expm1", -abs(x + x))) / (2 + less),
}
COSTLY = {*_LONG, *_COMPOSED}
AVAILABLE = {*SHORT, *COSTLY}


def _called(name: str, x: Vector) -> Vector:
    return x.code.vector(f"call {NUMBERS} {pointer(_library().address(f'vector_{name}'))}({x.numbers})")


def _written_out(name: str, x: Vector) -> Vector:
    return _LONG[name](x.numbers)


def computed(name: str, operands: Sequence[Vector], inline: bool) -> Vector:
    """Long functions run faster `inline`, and compile faster as calls."""
    if name in SHORT:
        return SHORT[name](*operands)
    call = _written_out if inline else _called
    return _COMPOSED[name](call, *operands) if name in _COMPOSED else call(name, *operands)
