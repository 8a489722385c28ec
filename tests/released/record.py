"""Writes the models in `files/`, and their answers, with release 0.1.0 (commit 156cbf3) on the path:

    PYTHONPATH=<a checkout of 156cbf3> python tests/released/record.py

The files stand for those that users keep, so a later version must never write them again.
"""

import json
import os
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd

import plates

DISTRIBUTIONS = """
observed bernoulli ~ Bernoulli(0.3); data bernoulli = 1
observed categorical ~ Categorical([0.2, 0.3, 0.5]); data categorical = 2
observed multinoulli ~ Multinoulli([0.6, 0.4]); data multinoulli = 0
observed listed : {a, b} ~ [0.25, 0.7504]; data listed = b
observed binomial ~ Binomial(10, 0.4); data binomial = 3
observed multinomial ~ Multinomial(5, [0.2, 0.3, 0.5]); data multinomial = [1, 1, 3]
observed poisson ~ Poisson(2.5); data poisson = 4
observed geometric ~ Geometric(0.2); data geometric = 3
observed negative ~ NegativeBinomial(3, 0.4); data negative = 5
observed die ~ DiscreteUniform(1, 6); data die = 6
observed normal ~ Normal(1, 2); data normal = -0.5
observed by_var ~ Normal(1, var=2); data by_var = -0.5
observed by_precision ~ Normal(mean=1, precision=2); data by_precision = -0.5
observed beta ~ Beta(2, 5); data beta = 0.3
observed gamma ~ Gamma(3, 2); data gamma = 1.2
observed inverse_gamma ~ InverseGamma(3, 2); data inverse_gamma = 1.2
observed exponential ~ Exponential(1.5); data exponential = 0.7
observed uniform ~ Uniform(-1, 4); data uniform = 2
observed log_normal ~ LogNormal(0.5, 0.8); data log_normal = 2.5
observed student ~ StudentT(4, 1, 2); data student = 5
observed laplace ~ Laplace(1, 2); data laplace = -2
observed cauchy ~ Cauchy(1, 2); data cauchy = 7
observed half_normal ~ HalfNormal(2); data half_normal = 1.5
observed half_cauchy ~ HalfCauchy(2); data half_cauchy = 1.5
observed vector ~ MvNormal([0, 1], [[2, 0.5], [0.5, 1]]); data vector = [1, -1]
observed precise ~ MvNormal([0, 1], precision=[[2, 0.5], [0.5, 1]]); data precise = [1, -1]
observed dirichlet ~ Dirichlet([1, 2, 3]); data dirichlet = [0.2, 0.3, 0.5]
observed flat : simplex[3] ~ Dirichlet(2); data flat = [0.2, 0.3, 0.5]
observed wishart ~ Wishart(4, [[2, 0.5], [0.5, 1]]); data wishart = [[3, 1], [1, 2]]
observed inverse ~ InverseWishart(4, [[2, 0.5], [0.5, 1]]); data inverse = [[3, 1], [1, 2]]
query log_evidence()
"""

EXPRESSIONS = {
    "exp(u) + log(u) + sqrt(u) + abs(1 - u)": "elementwise",
    "sigmoid(u) + logit(u / 10) + tanh(u)": "links",
    "sum(u * v) + prod(v) + mean(v) + min(v) * max(u * v)": "reductions",
    "min(u, 2) + 10 * max(u, 2)": "extremes",
    "softmax(u * v)[1]": "softened",
    "sum(sum(ones(2, 3))) + sum(zeros(3)) + (u * eye(2))[1, 1] + diag(v)[2, 2]": "built",
    "(transpose(A) @ [u, 1])[2] + v @ v": "products",
    "-u^2 + 2^-u - (u - 1) * 3 / 4 + 7 % u": "arithmetic",
    "(u == 1) + 2 * (u != 2) + 4 * (u < 2) + 8 * (u <= 2) + 16 * (u > 2) + 32 * (u >= 2)": "compared",
    "1 if u in {1, 3} and not u == 3 else 2 if u not in {2} or u > 5 else 5": "chosen",
    "sum(v[1:3]) * u + sum(v[:1]) + sum(v[2:]) + sum(v[[0, 2]]) + A[1][0] + A[0, 2]": "indexed",
    "switch u { 1: 1e-3; 2: -.5; _: 4. }": "switched",
}

SAVED = {
    "distributions": DISTRIBUTIONS,
    "expressions": "u : {1, 2, 3} ~ [0.2, 0.3, 0.5]\nconst v = [0.5, -1, 2]\nconst A = [[1, 2, 3], [4, 5, 6]]\n"
    + "".join(f"let {name} = {text}\nquery E({name})\n" for text, name in EXPRESSIONS.items()),
    "types": """
        const K = {cat, dog, "guinea pig"}
        const count : int = 4
        param weights : simplex[K] = [0.5, 0.3, 0.2]
        param rows : simplex[K, 2] = [[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]]
        param chance : unit = 0.25
        param scale : positive[2] = 1.5
        param S : cov[2] = [[1, 0.3], [0.3, 2]]
        param shift : real ~ Normal(0, 1) = 0.5
        pet : index[K] ~ Categorical(weights)
        `home type` : {flat, "with garden"} ~ Categorical(rows[pet])
        bits : {0, 1}[2] ~ Bernoulli(chance)
        θ : real[2] ~ Normal(shift, scale)
        observed reading ~ MvNormal(θ, S)
        hits : int ~ Binomial(count, chance)
        level : {low, mid, high} ~ [0.1, 0.6, 0.3]
        data reading = [1, 2]
        query P(pet | `home type` = "with garden")
        query P(pet = "guinea pig" | `home type` ~ [0.3, 0.7])
        query P(`home type` | do(pet = "dog"))
        query P(θ)
        query P(bits)
        query P(hits | hits >= 2)
        query P(level >= mid)
        query map(pet, level)
        query independent(pet, level | hits)
        """,
    "factors": """
        var A, B : {0, 1}
        var spin : {-1, 1}
        observed var C : {0, 1}
        factor f = [[0.7, 0.3], [0.5, 0.5]][A, B]
        factor g = 3 if B == C else 1
        factor h = exp(0.4 * spin * A)
        data C = 1
        query log_z()
        query log_evidence()
        query P(*)
        query P(A, B)
        query map(*)
        """,
    "plates": """
        const J = {north, south}
        mu ~ Normal(0, 10)
        plate j in J { a[j] ~ Normal(mu, 1) }
        plate d in D {
          theta[d] ~ Beta(2, 2)
          plate n in N[d] { observed w[d, n] ~ Bernoulli(theta[d]) }
        }
        plate i in 3 {
          input group[i] : index[J]
          plate k in 2 { observed y[i, k] ~ Normal(a[group[i]] + b[k], 0.5) }
        }
        plate k in 2 { b[k] ~ Normal(0, 1) }
        plate t in T { observed s[t] ~ Normal(0, 1) if t < 2 else Normal([0.2, 0.5] @ s[t-2:t], 1) }
        data w = [[1, 0, 1], [0], [1, ?]]
        data group = [north, south, north]
        data y = [[1.2, 1.5], [3.1, ?], [0.8, 1.1]]
        data s = [0.5, 1, ?, 2, ?]
        query P(a)
        query P(a["south"] > a["north"])
        query P(theta)
        query P(s[2])
        query log_evidence()
        """,
    "figure": r"""
        param theta
        param phi
        e ~ Normal(0, 1)
        plate n in N { z[n] ~ p(); observed x[n] ~ p(z[n], theta, e) }
        draw x -> z dashed
        draw phi -> z dotted
        draw theta -> z
        draw theta as "\tilde\theta"
        draw z at (1, 2)
        draw hide e
        query independent(e, z)
        """,
    "approximate": """
        a ~ Normal(0, 2)
        b ~ Normal(0, 2)
        plate n in N { input x[n] : real; observed y[n] ~ Bernoulli(sigmoid(a + b * x[n])) }
        data x = [-2, -1, -0.5, 0, 0.5, 1, 2, 3]
        data y = [0, 0, 1, 0, 1, 0, 1, 1]
        query E(b)
        """,
    "sampled": """
        plate k in 2 { mu[k] ~ Normal([-2, 2][k], 1) }
        plate n in N { z[n] ~ Bernoulli(0.5); observed x[n] ~ StudentT(5, mu[z[n]], 1) }
        s ~ Gamma(3, 2); t ~ LogNormal(0, 0.5); r ~ Laplace(0, 1)
        observed y ~ Normal(r + mu[0], s * t)
        data x = [-2.5, -1.8, -3, 1.4, 2.2, 2.9]
        data y = -1
        query E(mu[1] - mu[0] + r)
        """,
}

# Each is fitted to a table that it simulated with these sizes and values.
FITTED = {
    "mixture": (
        """param pi : simplex[K]
        plate k in K { param mu[k] : real[D]; param Sigma[k] : cov[D] }
        plate n in N { z[n] ~ Categorical(pi); observed x[n] ~ MvNormal(mu[z[n]], Sigma[z[n]]) }
        const K = 2; query P(z); query log_evidence()""",
        {"N": 30, "pi": [0.4, 0.6], "mu": [[0, 0], [3, 2]], "Sigma": [np.eye(2)] * 2},
    ),
    "hmm": (
        """const K = 2; param start : simplex[K]; param A : simplex[K, K]; param rate : positive[K]
        plate t in T {
          z[t] ~ Categorical(start) if t == 0 else Categorical(A[z[t-1]])
          observed x[t] ~ Poisson(rate[z[t]])
        }
        query P(z); query map(z); query log_evidence()""",
        {"T": 30, "start": [0.5, 0.5], "A": [[0.8, 0.2], [0.3, 0.7]], "rate": [2, 7]},
    ),
    "ppca": (
        """const K = 1; param W : real[D, K]; param mu : real[D]; param sigma : positive
        plate n in N { z[n] : real[K] ~ Normal(0, 1); observed x[n] ~ Normal(W @ z[n] + mu, sigma) }
        query P(z[0]); query log_evidence()""",
        {"N": 25, "W": [[2], [1], [-1]], "mu": [1, 0, 3], "sigma": 0.5},
    ),
}

GROUPS = """
param sigma : positive; param slope ~ Normal(0, 5)
plate j in J { param level[j] : real }
plate n in N {
  input site[n] : index[J]; input u[n] : real[2]
  observed y[n] ~ Normal(level[site[n]] + slope * sum(u[n]), sigma)
}
data y = columns[yield]; data u = columns[u0:u1]
query log_evidence()
"""
TABLES = """
rain : {yes, no} ~ table()
sprinkler : {on, off} ~ table(rain, prior=1)
grass : {wet, dry} ~ table(sprinkler, rain, prior=0.5)
query P(rain | grass = wet)
"""
SESSION = """rain : {yes, no} ~ [0.2, 0.8]
grass : {wet, dry} ~ switch rain { yes: [0.9, 0.1]; _: [0.3, 0.7] }
const cost = 2
set cost = 3
let loss = cost * (rain == yes)
observe grass = wet
save session.plate
"""
MORE_QUERIES = {
    "learned": ["P(*)", "P(rain | grass = wet)"],
    "converted": ["P(* | xray = yes)", "map(lung, tub | dysp = yes)"],
    "converted_markov": ["P(*)", "log_z()"],
    "session": ["P(rain)", "E(loss)"],
}
NUMBERS = ("value", "states", "labels", "probs", "mean", "sd", "marginals", "assignment", "log_prob", "error")


def run(*arguments, lines=None):
    subprocess.run([sys.executable, "-m", "plates", *arguments], input=lines, text=True, check=True)


def fit(name, text, table):
    Path("source.plate").write_text(text)
    run("fit", "source.plate", "--data", table, "-o", f"fitted_{name}.plate")
    Path("source.plate").unlink()


def write_files():
    for name, text in SAVED.items():
        plates.parse(text).save(f"{name}.plate")
    for name, (text, truth) in FITTED.items():
        x = plates.parse(text).set(truth).simulate(seed=1)["x"].round(2)
        columns = {"x": x} if x.ndim == 1 else {f"x[{i}]": column for i, column in enumerate(x.T)}
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
        fit(name, text, f"{name}.csv")
    u0, u1, noise = np.random.default_rng(0).normal(size=(3, 12)).round(2)
    rows = {"site": ["north", "St. Ives", "007"] * 4, "u0": u0, "u1": u1, "yield": (u0 + u1 + noise).round(2)}
    pd.DataFrame(rows).to_csv("groups.csv", index=False)
    fit("groups", GROUPS, "groups.csv")

    examples = resources.files("plates_examples")
    plates.load(examples / "sprinkler.plate").forget().sample(300, seed=0).to_frame()[
        ["rain", "sprinkler", "grass"]
    ].to_csv("cases.csv", index=False)
    fit("tables", TABLES, "cases.csv")
    run("learn", "cases.csv", "-o", "learned.plate")
    plates.load(examples / "asia.plate").save("asia.bif")
    run("convert", "asia.bif", "converted.plate")
    Path("field.uai").write_text("MARKOV 2 2 3 2 1 0 2 0 1 2 0.4 0.6 6 1 2 3 4 5 0")
    run("convert", "field.uai", "converted_markov.plate")
    run("repl", lines=SESSION)
    for used in ("cases.csv", "asia.bif", "field.uai"):
        Path(used).unlink()


def numbers_of(answer):
    kept = {key: value for key, value in answer.items() if key in NUMBERS}
    if "marginals" in kept:
        kept["marginals"] = {name: numbers_of(part) for name, part in kept["marginals"].items()}
    return kept


def write_answers():
    lines = []
    for path in sorted(Path().glob("*.plate")):
        model = plates.load(path)
        for query in model.queries + MORE_QUERIES.get(path.stem, []):
            found = model.query(query, seed=0)
            answer = found if isinstance(found, bool) else numbers_of(found.to_json())
            lines.append(json.dumps({"file": path.name, "query": query, "answer": answer}) + "\n")
    Path("answers.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    os.chdir(Path(__file__).parent / "files")
    write_files()
    write_answers()
