"""Inputs past each stated limit. Run as a program in an empty folder, it tries them under a cap on memory and time."""

import contextlib
import gzip
import io
import json
import resource
import signal
from pathlib import Path

COIN = "t ~ Beta(1, 1)\nplate n in N { observed x[n] ~ Bernoulli(t) }\n"
SCALAR = "x ~ Normal(0, 1)\n"
PARENTS = [f"a{i}" for i in range(40)]
BILLION = "const B = 10^9\n"
MODELS = {
    "coin": COIN + "data x = [1, 0]",
    "unsized": COIN,
    "skewed": SCALAR + "y ~ Gamma(exp(x), 1)",
    "vector": BILLION + "x : real[B] ~ Normal(0, 1)",
    "overflowing": "const B = 10^18\nx : real[B, B] ~ Normal(0, 1)",
    "states": BILLION + "var x : index[B]",
    "simplex": BILLION + "s : simplex[B] ~ Dirichlet(1)\nx ~ Categorical(s)",
    "param": BILLION + "param m : real[B]\nobserved x ~ Normal(sum(m), 1)\ndata x = 1",
    "identity": "x ~ MvNormal(zeros(100000), eye(100000))",
    "vectors": "plate n in 100000 { x[n] : real[100000] ~ Normal(0, 1) }",
    "crossed": "plate i in 1000000 { plate j in 1000000 { x[i, j] ~ Bernoulli(0.5) } }",
    "ragged": "const N = [1000000000000, 3]\nplate i in 2 { plate j in N[i] { x[i, j] ~ Bernoulli(0.5) } }",
    "switch": f"var {', '.join(PARENTS)} : index[1000]\n"
    + f"x ~ switch {', '.join(PARENTS)} {{ {', '.join('0' * 40)}: [0, 1]; {', '.join('_' * 40)}: [1, 0] }}",
    "brackets": f"let x = {'(' * 100_000}1{')' * 100_000}",
    "signs": f"let x = {'-' * 5_000}t\nt ~ Normal(0, 1)",
    "axes": f"const x = {'[' * 100}1{']' * 100}",
    "crowd": "".join(f"x{i} ~ [1]\n" for i in range(5_001)),
    "label": SCALAR + f'draw x as "{"x" * 100_000}"',
    "chain": "plate t in T { observed x[t] ~ Normal(0 if t == 0 else x[t-1], 1) }",
}
# A command, and what its refusal must mention.
COMMANDS = [
    ("check bomb.plate.gz", "file_bytes"),
    ("check sparse.plate", "file_bytes"),
    ("query unsized.plate t --data bomb.csv.gz", "file_bytes"),
    ("query unsized.plate t --data corners.xlsx", "limit"),
    ("query chain.plate x --data gap.csv", "limit"),
    ("check brackets.plate", "deep"),
    ("check signs.plate", "deep"),
    ("check axes.plate", "axes"),
    ("check nested.xml", "deep"),
    ("check states.uai", "limit"),
    ("render crowd.plate", "limit"),
    ("render label.plate", "500"),
    ("query coin.plate x --set N=10^12", "limit"),
    ("simulate unsized.plate --set N=10^12", "limit"),
    ("query coin.plate t --set N=10^30", "size"),
    ("query coin.plate t --set N=10^10^10", "whole number"),
    ("query coin.plate E(sum(ones(10^10)))", "limit"),
    ("sample coin.plate -n 10000000000", "limit"),
    (f"sample coin.plate -n 1{'0' * 400}", "limit"),
    ("query coin.plate x --set N=100000 --method ancestral -n 1000000", "limit"),
    *(
        (f"query skewed.plate y -n 10000000000 --method {m}", "limit")
        for m in ("auto", "importance", "gibbs")
    ),
    ("query switch.plate x --method exact", "exact"),
    ("fit param.plate", "limit"),
    *(
        (command.format(f"{name}.plate"), "limit")
        for name in ("vector", "overflowing", "states", "simplex", "identity", "vectors", "crossed", "ragged")
        for command in ("query {} P(*)", "query {} map(*)", "sample {}", "simulate {}")
    ),
]
CALLS = [
    lambda load: load("bomb.plate.gz"),
    lambda load: load("unsized.plate").observe("distant.xlsx"),
    lambda load: load("vector.plate").query("x"),
    lambda load: load("states.plate").marginals(),
    lambda load: load("param.plate").fit(),
    lambda load: load("coin.plate").sample(10**10),
    lambda load: load("unsized.plate").set(N=10**12).simulate(),
    lambda load: load("unsized.plate").set(N=10**6).factor_graph(unroll=True),
    lambda load: load("crossed.plate").factor_graph(unroll=True),
    lambda load: load("crowd.plate").render(),
]
MEMORY = 2 * 2**30
SECONDS = 20  # of processor time for one input: far more than any takes, and far less than its work would


def write_files():
    import xlsxwriter

    for name, text in MODELS.items():
        Path(f"{name}.plate").write_text(text)
    for name in "bomb.plate.gz", "bomb.csv.gz":
        Path(name).write_bytes(gzip.compress(b" " * 2**22) * 2**10)
    with open("sparse.plate", "wb") as file:
        file.truncate(2**32)
    Path("gap.csv").write_text("t,x\n0,1\n1000000000000,2\n")
    Path("nested.xml").write_text("<BIF>" + "<a>" * 100_000 + "</a>" * 100_000 + "</BIF>")
    Path("states.uai").write_text("MARKOV\n1\n1000000000000\n0\n")
    with xlsxwriter.Workbook("corners.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["x", 1])
        sheet.write("XFD1048576", "stray")
    with xlsxwriter.Workbook("distant.xlsx") as book:
        book.add_worksheet().write_column("XFD1048575", ["x", 1])


def outcome(work, *arguments):
    """What it returned or the type that it raised, and what it said. Running out of time ends the process."""
    said = io.StringIO()
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        with contextlib.redirect_stderr(said), contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            return str(work(*arguments)), said.getvalue()
    except Exception as error:
        return type(error).__name__, str(error)


def try_all():
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    from plates import load
    from plates.__main__ import main

    write_files()
    for command, _ in COMMANDS:
        print(json.dumps(outcome(main, command.split())), flush=True)
    for call in CALLS:
        print(json.dumps(outcome(call, load)), flush=True)


if __name__ == "__main__":
    try_all()
