"""Small networks in every format, and a plain elimination that owes nothing to the engine."""

import math

import numpy as np

from plates.formats.network import NetworkTable, PlainNetwork

NAMED_SUFFIXES = [".bif", ".xml", ".net", ".xdsl"]
SUFFIXES = [*NAMED_SUFFIXES, ".uai"]

# Each sample has A, B and their child C, whose first state has the probabilities .1 .2 .3 .4.
C_TABLE = np.array([[[0.1, 0.9], [0.2, 0.8]], [[0.3, 0.7], [0.4, 0.6]]])
BIF_ROOTS = """network "the example" { property software none; }
variable A { type discrete [ 2 ] { a0, a1 }; }
variable B { type discrete[2] { "b0" "b1" }; property "position = (1; 2)"; } // a comment
variable C { property url = http://x/y; type discrete [2] { c0, /* } */ c1 }; }
probability ( A ) { table 0.5, 0.5; }
probability ( "B" ) { default 0.5 0.5; }
"""
XML_ROOTS = """<?xml version="1.0"?>
<BIF><NETWORK><NAME>example</NAME>
<VARIABLE><NAME>A</NAME><OUTCOME>a0</OUTCOME><OUTCOME>a1</OUTCOME></VARIABLE>
<VARIABLE><NAME>B</NAME><VALUE>b0</VALUE><VALUE>b1</VALUE></VARIABLE>
<VARIABLE TYPE="nature"><NAME> C </NAME><OUTCOME>c0</OUTCOME><OUTCOME>c1</OUTCOME></VARIABLE>
<DEFINITION><FOR>A</FOR><TABLE>.5 .5</TABLE></DEFINITION>
<DEFINITION><FOR>B</FOR><TABLE>.5 .5</TABLE></DEFINITION>
"""
XML_SCOPE = "<FOR>C</FOR><GIVEN>A</GIVEN><GIVEN>B</GIVEN>"
XML_END = "</NETWORK></BIF>"
SAMPLES = {
    "rows.bif": BIF_ROOTS + "probability ( C | A, B ) {\n"
    "  (a0, b0) .1, .9;\n  (a1, b0) .3, .7;\n  (a0, b1) .2, .8;\n  (a1, b1) .4, .6;\n}\n",
    "table.bif": BIF_ROOTS + 'probability ( "C" "A" "B" ) { table .1 .2 .3 .4 // half\n .9 .8 .7 .6; }',
    "default.bif": "probability (C|A,B) { (a1 b0) .3 .7; default .1 .9; (a0,b1) .2 .8; (a1, b1) .4 .6; }\n"
    + BIF_ROOTS,
    "new.xml": f"{XML_ROOTS}<DEFINITION>{XML_SCOPE}"
    f"<TABLE>.1 .9 .2 .8 .3 .7 .4 .6</TABLE></DEFINITION>{XML_END}",
    "old.xml": f"{XML_ROOTS}<PROBABILITY>{XML_SCOPE}"
    f"<TABLE>.1 .2 .3 .4 .9 .8 .7 .6</TABLE></PROBABILITY>{XML_END}",
    "entries.xml": f"""{XML_ROOTS}<PROBABILITY>{XML_SCOPE}<DEFAULT><TABLE>.1 .9</TABLE></DEFAULT>
<ENTRY><VALUE>a0</VALUE><VALUE>b1</VALUE><TABLE>.2 .8</TABLE></ENTRY>
<ENTRY><VALUE>a1</VALUE><VALUE>b0</VALUE><TABLE>.3 .7</TABLE></ENTRY>
<ENTRY><VALUE>a1</VALUE><VALUE>b1</VALUE><TABLE>.4 .6</TABLE></ENTRY></PROBABILITY>{XML_END}""",
    "weights.net": """net { HR_Desc = "50% \\"sure\\"; {really}"; }
node A { states = ("a0" "a1"); }
discrete node B { states = ("b0" "b1"); position = (1 2); }
node C { states = ("c0" "c1"); }
potential (A) { data = (3 3); }
potential (B |) { }
potential (C | A B) {
  data = (((1 9) % A=0 B=0;
    (2 8)) ((30 70) (.4 .6)));
  experience = ((1 2) (3 4));
}
""",
    "tables.xdsl": """<smile><nodes>
<cpt id="A"><state id="a0"/><state id="a1"/><probabilities>.5 .5</probabilities></cpt>
<cpt id="B"><state id="b0"/><state id="b1"/><probabilities>.5 .5</probabilities></cpt>
<cpt id="C"><state id="c0"/><state id="c1"/><parents>A B</parents>
<probabilities>.1 .9 .2 .8 .3 .7 .4 .6</probabilities></cpt>
</nodes></smile>""",
    "bayes.uai": "BAYES # a comment\n3\n2 2 2\n3\n3 0 1 2\n1 0\n1 1\n"
    "8 .1 .9 .2 .8 .3 .7 .4 .6\n2 .5 .5\n2 .5 .5\n",
}
GATES = """<smile><nodes>
<cpt id="A"><state id="a0"/><state id="a1"/><state id="a2"/><probabilities>.5 .3 .2</probabilities></cpt>
<deterministic id="B"><state id="b0"/><state id="b1"/><parents>A</parents>
<resultingstates>b1 b0 b1</resultingstates></deterministic>
<noisymax id="C"><state id="high"/><state id="low"/><state id="off"/><parents>A B</parents>
<strengths>2 0 1 1 0</strengths>
<parameters>.7 .2 .1  .2 .5 .3  0 0 1  .4 .4 .2  0 0 1  .01 .09 .9</parameters></noisymax>
</nodes></smile>"""


def bayesian(variables, parents, seed=0):
    """A network with random tables."""
    rng = np.random.default_rng(seed)
    tables = []
    for name, states in variables.items():
        own = tuple(parents.get(name, ()))
        values = rng.dirichlet(np.ones(len(states)), [len(variables[parent]) for parent in own])
        tables.append(NetworkTable(name, own, values))
    return PlainNetwork(variables, tuple(tables))


def table_of(network, child):
    return next(table for table in network.tables if table.child == child)


def normalised(table):
    return table.values if table.child is None else table.values / table.values.sum(axis=-1, keepdims=True)


def total_weight(network, kept=None, evidence=None):
    """The product of the tables, summed over all but `kept`. Evidence is a position or a likelihood."""
    sizes = {name: len(states) for name, states in network.variables.items()}
    factors = [(table.scope, normalised(table)) for table in network.tables]
    for name, seen in (evidence or {}).items():
        factors.append(((name,), np.eye(sizes[name])[seen] if isinstance(seen, int) else np.array(seen)))
    near = {name: set() for name in sizes}
    for scope, _ in factors:
        for name in scope:
            near[name].update(scope)

    def cost(name):
        fill = sum(len(near[name] - near[other]) for other in near[name])
        return fill, math.prod(sizes[other] for other in near[name])

    while remaining := [name for name in near if name != kept]:
        name = min(remaining, key=cost)
        scope = sorted(near.pop(name) - {name})
        for other in scope:
            near[other] = (near[other] | set(scope)) - {name}
        touched = [factor for factor in factors if name in factor[0]]
        factors = [factor for factor in factors if name not in factor[0]]
        factors.append((scope, _product(touched, [*scope, name], sizes).sum(axis=-1)))
    return _product(factors, [kept] if kept else [], sizes)


def _product(factors, names, sizes):
    axes = list(range(len(names)))
    result = np.ones([sizes[name] for name in names])
    for scope, values in factors:
        result = np.einsum(result, axes, values, [names.index(name) for name in scope], axes)
    return result


def marginal(network, name, evidence=None):
    weights = total_weight(network, name, evidence)
    return weights / weights.sum()
