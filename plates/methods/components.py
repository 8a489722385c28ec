"""Whether a model has components, as topics and factorisations do, judged from its structure alone."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator

from plates.builtins.pairings import CHANCE, PROPORTIONS
from plates.density.held import freedom, state_values
from plates.evaluation.mentions import sources, sources_in_role, through_lets
from plates.evaluation.problem import Problem
from plates.exact.lowering.unknowns import conjugate_prior, is_normal
from plates.language.program import Declaration, Distribution, Reference
from plates.language.syntax import Call, Number, Operation
from plates.language.trees import walk

_MANY_NUMBERS = 150  # continuous unknowns
LARGE = 2_000  # observed numbers, or params that are multiplied
HUGE = 30_000  # observed numbers, on which several chains from scattered starts take minutes
_MANY_WEIGHTS = 100  # of a decoder's layer, or of topics
_CROWD_BITS = 10  # of the joint states of one crowd, below which they are worth listing
_MOST_BITS, _GRID_BITS = 23, 18  # the same for all the crowds: beside a bound, and beside a grid
_KINKED = {"abs", "max", "min", "relu"}
_SPARSE = 0.25  # share of a matrix's cells that are observed


def latents(problem: Problem) -> list[Declaration]:
    """The random variables that bear on the data and have none themselves."""
    return [item for item in problem.relevant() if item.random and item.name not in problem.bound.values]


def numbers_in(problem: Problem, names: Iterable[str]) -> int:
    """Of a variable with data, only the elements that have it count."""
    bound, total = problem.bound, 0
    for name in names:
        known = bound.values.get(name)
        total += (
            bound.domain_of(name).count * math.prod(bound.shape(name)) if known is None else known.array.size
        )
    return total


def _families(item: Declaration) -> set[str]:
    return {node.family.name for node in item.distributions}


def _count(problem: Problem, name: str) -> int:
    return problem.bound.domain_of(name).count


def _crowds(problem: Problem) -> Iterator[tuple[float, float]]:
    """For each use of plated latent shares by a finite latent: the log to base two of the joint states that
    elimination would list, for the crowd of finite unknowns that one element ties together, and for them all."""
    plated = [item for item in latents(problem) if item.plates]
    finite = {item.name for item in plated if item.type.has_states}
    shares = {item.name for item in plated if conjugate_prior(item) in (PROPORTIONS, CHANCE)}
    for item in problem.relevant() if finite and shares else ():
        scope = {item.name, *through_lets(problem.bound.program, item.parent_names)}
        for switch in finite & scope:
            count, states = _count(problem, switch), len(state_values(problem, switch))
            for groups in (max(_count(problem, own), 1) for own in shares & scope):
                yield (bits := count / groups * math.log2(states)), bits + math.log2(groups)


def _products(
    problem: Problem, names: Collection[str], within: Iterable[Declaration] = ()
) -> Iterator[tuple[str, str]]:
    """Pairs of these that an expression multiplies together, in those declarations or else in any."""
    items = within or problem.relevant()
    definitions = (item.distribution or item.value for item in items if item.role != "param")
    for node in walk(*definitions) if len(names) > 1 else ():
        if isinstance(node, Operation) and not {"*", "@"}.isdisjoint(node.operators):
            read = (
                [own for own in sources(problem.bound.program, [side]) if own in names]
                for side in node.operands
            )
            if len(sides := list(filter(None, read))) > 1:
                yield sides[0][0], sides[1][0]


def _normals(problem: Problem) -> list[str]:
    return [item.name for item in latents(problem) if item.plates and is_normal(item)]


def _with_lets(problem: Problem, item: Declaration) -> list[Declaration]:
    read = (problem.declarations[name] for name in through_lets(problem.bound.program, item.parent_names))
    return [item, *(own for own in read if own.role == "let")]


def _matrix_products(problem: Problem, item: Declaration) -> Iterator[list[set[str]]]:
    """For each `a @ b` in its distribution and in the `let`s that it reads, the sources of the two sides."""
    for node in walk(*(own.distribution or own.value for own in _with_lets(problem, item))):
        if isinstance(node, Operation) and set(node.operators) == {"@"}:
            yield [set(sources(problem.bound.program, [side])) for side in node.operands[:2]]


def blended(problem: Problem) -> list[Declaration]:
    """The observed variables that are drawn from a blend such as `theta[d] @ phi`, by plated latent shares."""
    shares = {item.name for item in latents(problem) if item.plates and conjugate_prior(item) is PROPORTIONS}
    return [
        item
        for item in map(problem.declarations.__getitem__, problem.observed if shares else ())
        if _families(item) in ({"Categorical"}, {"Multinomial"})
        and any(left & shares for left, _ in _matrix_products(problem, item))
    ]


def multiplies_normals(problem: Problem, item: Declaration) -> bool:
    """Whether its distribution reads a product of plated Gaussian latents."""
    return any(_products(problem, _normals(problem), _with_lets(problem, item)))


def poisson_products(problem: Problem) -> list[tuple[Declaration, tuple[str, str]]]:
    """The observed counts whose rates read a product of two plated latent vectors of Gamma variables, with those."""
    vectors = [item for item in latents(problem) if item.plates and item.type.shape]
    names = [item.name for item in vectors if _families(item) in ({"Gamma"}, {"Exponential"})]
    return [
        (item, pair)
        for item in map(problem.declarations.__getitem__, problem.observed if names else ())
        if _families(item) == {"Poisson"}
        for pair in _products(problem, names, _with_lets(problem, item))
    ]


def has_layers(problem: Problem) -> bool:
    """Whether arrays of latents are multiplied together, feed a hidden layer of many weights, or blend many params."""
    params = {item.name for item in problem.relevant() if item.role == "param"}
    hidden = {item.name for item in latents(problem) if item.type.shape and not item.type.discrete}
    shares = {name for name in params | hidden if problem.declarations[name].type.kind == "simplex"}
    if not hidden or numbers_in(problem, shares & params) > _MANY_WEIGHTS:
        return bool(hidden)
    shares |= {name for name in hidden if problem.declarations[name].type.kind == "positive"}
    return any(
        other & hidden - own
        or (own & (params | shares) and numbers_in(problem, other & params) > _MANY_WEIGHTS)
        for name in problem.observed
        for sides in _matrix_products(problem, problem.declarations[name])
        for own, other in (sides, sides[::-1])
        if own & hidden
    )


def has_loadings(problem: Problem) -> bool:
    """Whether params multiply a latent vector, so that the two can turn together."""
    params = {item.name for item in problem.relevant() if item.role == "param"}
    hidden = {item.name for item in latents(problem) if item.type.shape and not item.type.discrete}
    return any(
        own & hidden and other & params
        for name in problem.observed
        for sides in _matrix_products(problem, problem.declarations[name])
        for own, other in (sides, sides[::-1])
    )


def multiplied_normals(problem: Problem) -> set[str]:
    """The plated Gaussian latents that are multiplied together, as positions are in a squared distance."""
    normals = _normals(problem)
    found = {name for pair in _products(problem, normals) for name in pair}
    vectors = [name for name in normals if problem.declarations[name].type.shape]
    for name in problem.observed if vectors else ():
        found.update(_positions(problem, _with_lets(problem, problem.declarations[name]), vectors))
    return found


def _positions(problem: Problem, items: Iterable[Declaration], vectors: Collection[str]) -> set[str]:
    """Those vectors that are read at two elements or more, and then raised to a power or multiplied by themselves."""
    nodes = list(walk(*(item.distribution or item.value for item in items)))
    read = [node for node in nodes if isinstance(node, Reference) and node.name in vectors]
    for node in nodes if any(own.indices != read[0].indices for own in read) else ():
        if isinstance(node, Operation) and not {"*", "@", "^"}.isdisjoint(node.operators):
            sides = [set(sources(problem.bound.program, [side])) & set(vectors) for side in node.operands]
            if found := sides[0] if "^" in node.operators else sides[0] & sides[1]:
                return found
    return set()


def _factorises(problem: Problem) -> bool:
    """Whether Gaussian latents multiply as `u[i] @ v[j]` does, and not as the effects in a curve or an interaction."""
    items = [problem.declarations[name] for name in multiplied_normals(problem)]
    vectors = [item.name for item in items if item.type.shape]
    if len(vectors) > 1 or len(vectors) == len(items) == 1:
        return True
    plates = {item.name: len(item.plates) for item in items}
    centred = {item.name for item in items if all(_is_centred(law) for law in item.distributions)}
    for node in walk(*(item.distribution or item.value for item in problem.relevant() if items)):
        if isinstance(node, Operation) and not {"*", "@"}.isdisjoint(node.operators):
            sides = [side for side in node.operands if isinstance(side, Reference) and side.name in plates]
            if any(len(side.indices) < plates[side.name] for side in sides):  # an inner plate as a vector
                return True
            if len({side.indices for side in sides if side.name in centred}) > 1:
                return True
    return False


def _is_centred(law: Distribution) -> bool:
    return all(isinstance(mean, Number) and not mean.value for _, mean in law.arguments[:1])


def multiplies_latents(problem: Problem) -> bool:
    large_blend = blended(problem) and numbers_in(problem, problem.observed) > LARGE
    return bool(large_blend or poisson_products(problem) or _factorises(problem))


def has_uneven_peaks(problem: Problem) -> bool:
    """Whether a continuous latent's peak misleads: it has heavy tails or meets a kink, or a finite one chooses its
    prior or an outcome's scale."""
    program = problem.bound.program
    calls = walk(*(item.distribution or item.value for item in problem.relevant()))
    kinked = sources(program, [node for node in calls if isinstance(node, Call) and node.name in _KINKED])
    hidden = latents(problem)
    finite = {item.name for item in hidden if item.type.discrete}
    return not finite.isdisjoint(sources_in_role(program, problem.observed, "scale")) or any(
        any(node.family.heavy_tailed for node in item.distributions)
        or item.name in kinked
        or not finite.isdisjoint(through_lets(program, item.parent_names))
        for item in hidden
        if item.plates and not item.type.discrete
    )


def has_components(problem: Problem) -> bool:
    """Whether latent shares pick or blend components, or plated latents are multiplied together."""
    return any(_crowds(problem)) or multiplies_latents(problem)


def has_many_modes(problem: Problem, least: int = LARGE) -> bool:
    """Whether it has components, and is so large that no chain would get from one of their modes to another."""
    if numbers_in(problem, problem.observed) <= least:
        return False
    continuous = [item.name for item in latents(problem) if not item.type.discrete]
    return numbers_in(problem, continuous) > _MANY_NUMBERS and has_components(problem)


def is_beyond_elimination(problem: Problem) -> bool:
    """Whether it need not be tried, as latents are multiplied or shares tie many finite latents together."""
    return multiplies_latents(problem) or any(
        crowd >= _CROWD_BITS and bits >= _MOST_BITS for crowd, bits in _crowds(problem)
    )


def has_crowds_on_chances(problem: Problem) -> bool:
    """Whether each crowd is tied by one number whose prior is fitted, and a grid beats listing its states."""
    smooth = [item.name for item in latents(problem) if not item.type.discrete]
    params = [item.name for item in problem.relevant() if item.role == "param"]
    single = len(smooth) == 1 and freedom(problem, smooth[0]) == _count(problem, smooth[0])
    crowded = any(crowd >= _CROWD_BITS and bits >= _GRID_BITS for crowd, bits in _crowds(problem))
    fitted = single and set(params) & set(through_lets(problem.bound.program, problem.parents(smooth[0])))
    return bool(fitted) and crowded and numbers_in(problem, params) <= _MANY_WEIGHTS


def is_sparse_factorisation(problem: Problem) -> bool:
    """Whether it multiplies many params together, with data on few of the pairs."""
    params = [item.name for item in problem.relevant() if item.role == "param" and item.plates]
    return any(
        numbers_in(problem, pair) > LARGE
        and numbers_in(problem, problem.observed)
        < _SPARSE * _count(problem, pair[0]) * _count(problem, pair[1])
        for pair in _products(problem, params)
    )
