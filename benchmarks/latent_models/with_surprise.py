"""A factorisation with biases, by stochastic gradients. Arguments: the folder, the rank and the epochs."""

import csv
import sys
from pathlib import Path

import numpy as np
from surprise import SVD, Dataset, Reader

folder, (rank, epochs) = Path(sys.argv[1]), map(int, sys.argv[2:])
reader = Reader(line_format="user item rating", sep=",", skip_lines=1, rating_scale=(-100, 100))
model = SVD(n_factors=rank, n_epochs=epochs, random_state=0)
model.fit(Dataset.load_from_file(str(folder / "train.csv"), reader).build_full_trainset())
with open(folder / "test.csv") as file:
    predicted = [model.predict(user, item).est for user, item in list(csv.reader(file))[1:]]
np.savez(folder / "out.npz", predicted=predicted)
