"""Arguments: the folder, and "fit", "map NAME" or "predict NAME". A fit comes first if there are params."""

import sys
from pathlib import Path

import numpy as np

import plates

folder, work = Path(sys.argv[1]), sys.argv[2]
model = plates.load(folder / "model.plate").observe(folder / "train.csv")
found = {}
if "param" in model.text:
    fit = model.fit()
    found = {**fit.params, "elbo": fit.elbo}
    model = fit.model if work != "fit" else model
if work == "map":
    found = dict(model.map(sys.argv[3], seed=0))
if work == "predict":
    found = {"predicted": model.predict(sys.argv[3], folder / "test.csv", seed=0).mean}
np.savez(folder / "out.npz", **found)
