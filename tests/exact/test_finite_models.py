"""Random finite models, with and without plates, against enumeration of their ground form."""

import numpy as np
import pytest

import plates
from plates.errors import ImpossibleEvidence
from tests.exact.random_models import Skeleton, element_text, guarded


class Case:
    def __init__(self, seed, flat=False):
        rng = self.rng = np.random.default_rng(seed)
        skeleton = self.skeleton = Skeleton(rng, most=13)
        while flat and any(node.plates for node in skeleton.nodes):
            skeleton = self.skeleton = Skeleton(rng, most=13)
        self.states = {
            node.name: 3 if len(node.elements) < 3 and rng.random() < 0.5 else 2 for node in skeleton.nodes
        }
        self.axes = {cell: axis for axis, cell in enumerate(skeleton.cells)}
        self.grid = np.indices([self.states[name] for name, _ in skeleton.cells], sparse=True)
        self.joint = np.ones([self.states[name] for name, _ in skeleton.cells])
        statements = []
        for node in skeleton.nodes:
            shape = [self.states[read.parent.name] for read in node.reads]
            table = rng.dirichlet(np.ones(self.states[node.name]), shape)
            if rng.random() < 0.25:
                table = np.where(table < 0.2, 0, table)
                table /= table.sum(axis=-1, keepdims=True)
            subscripts = [guarded(read, 0) for read in node.reads]
            if rng.random() < 0.25:
                table = table * rng.uniform(0.5, 3, table.shape)
                statements.append((node.plates, f"var {node.text} : index[{self.states[node.name]}]"))
                potential = f"{table.tolist()}[{', '.join([*subscripts, node.text])}]"
                statements.append((node.plates, f"factor f{node.text} = {potential}"))
            else:
                picked = f"[{', '.join(subscripts)}]" if subscripts else ""
                statements.append((node.plates, f"{node.text} ~ Categorical({table.tolist()}{picked})"))
            for element in node.elements:
                found = [(read.parent.name, read.element(element)) for read in node.reads]
                parents = [0 if at is None else self.grid[self.axes[name, at]] for name, at in found]
                self.joint = self.joint * table[(*parents, self.grid[self.axes[node.name, element]])]
        self.text = "\n".join(text for _, text in statements) if flat else skeleton.text(statements)
        self.z = self.joint.sum()
        self.model = plates.parse(self.text)
        self.known = {}
        data = {}
        for node in skeleton.nodes:
            if rng.random() < 0.5:
                values = [
                    int(rng.integers(self.states[node.name])) if rng.random() < 0.7 else None
                    for _ in node.elements
                ]
                self.known |= {
                    (node.name, at): v for at, v in zip(node.elements, values, strict=True) if v is not None
                }
        for cell, value in self.known.items():
            self.joint = self.joint * (self.grid[self.axes[cell]] == value)
            data[element_text(*cell)] = value
        self.given = data

    def marginal(self, *cells):
        kept = [self.axes[cell] for cell in cells]
        return np.einsum(self.joint, range(self.joint.ndim), kept) / self.joint.sum()


@pytest.fixture(scope="module", params=[*range(70), *range(-20, 0)])
def case(request):
    return Case(abs(request.param), flat=request.param < 0)


def test_queries_equal_enumeration(case):
    model, given, total = case.model, case.given, case.joint.sum()
    if not case.z:
        return
    assert model.log_z() == pytest.approx(np.log(case.z), abs=1e-10)
    if not total:
        with pytest.raises(ImpossibleEvidence):
            model.query(case.skeleton.nodes[0].name, given)
        return
    assert model.log_evidence(given) == pytest.approx(np.log(total / case.z), abs=1e-10)
    together = model.marginals(given)
    for node in case.skeleton.nodes:
        expected = [case.marginal((node.name, element)) for element in node.elements]
        for posterior in (model.query(node.name, given, method="exact"), together.get(node.name)):
            if posterior is not None:
                np.testing.assert_allclose(posterior.probs.reshape(len(expected), -1), expected, atol=1e-10)
    cells = [case.skeleton.cells[k] for k in case.rng.permutation(len(case.axes))[:3]]
    joint = model.query(f"P({', '.join(element_text(*cell) for cell in cells)})", given, method="exact")
    np.testing.assert_allclose(joint.probs, case.marginal(*cells), atol=1e-10)


def test_best_assignments_equal_enumeration(case):
    if not case.joint.sum():
        return
    nodes = case.skeleton.nodes
    for asked in (nodes, nodes[::2]):
        best = case.model.map(*(node.name for node in asked), given=case.given, method="exact")
        table = (
            case.marginal(*((node.name, at) for node in asked for at in node.elements))
            * case.joint.sum()
            / case.z
        )
        chosen = np.concatenate([np.ravel(best[node.name]) for node in asked])
        assert table[tuple(chosen)] == pytest.approx(table.max())
        assert best.log_prob == pytest.approx(np.log(table.max()), abs=1e-10)


def test_draws_follow_the_posterior(case):
    if not case.joint.sum():
        return
    count = 3000
    drawn = case.model.sample(count, case.given, seed=1, method="exact")
    columns = np.hstack([drawn[node.name].reshape(count, -1) for node in case.skeleton.nodes])
    assert (case.joint[tuple(columns.T)] > 0).all()
    for first, second in case.rng.integers(len(case.axes), size=(6, 2)):
        if first != second:
            expected = case.marginal(case.skeleton.cells[first], case.skeleton.cells[second])[0, 1]
            share = np.mean((columns[:, first] == 0) & (columns[:, second] == 1))
            assert abs(share - expected) < 5 * np.sqrt(0.25 / count)
