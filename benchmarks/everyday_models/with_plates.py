"""The same under our default settings: MODEL_FILE TABLE OUTPUT [again].

With `again`, it also times a second run with another seed, which compiles nothing.
"""

import sys
import time

import numpy as np

import plates


def main(path, table, output, again=""):
    model = plates.load(path).observe(table)
    names = [
        name
        for name, own in model.program.declarations.items()
        if own.role == "latent" and not own.type.discrete
    ]
    for seed in range(1 + bool(again)):
        begun = time.perf_counter()
        found = model.query(f"P({', '.join(names)})", seed=seed)
    summaries = {name: [found[name].mean, found[name].error] for name in names}
    np.savez(output, seconds=time.perf_counter() - begun, **summaries)


if __name__ == "__main__":
    main(*sys.argv[1:])
