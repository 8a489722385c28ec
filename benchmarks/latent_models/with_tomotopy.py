"""LDA by collapsed Gibbs sampling on every core. Arguments: the folder, topics, alpha, eta and sweeps."""

import csv
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import tomotopy

folder, (topics, alpha, eta, sweeps) = Path(sys.argv[1]), map(float, sys.argv[2:])
documents = defaultdict(list)
with open(folder / "train.csv") as file:
    for document, word in list(csv.reader(file))[1:]:
        documents[document].append(word)
model = tomotopy.LDAModel(k=int(topics), alpha=alpha, eta=eta, seed=0)
model.optim_interval = 0
for words in documents.values():
    model.add_doc(words)
model.train(int(sweeps))
words = np.array(list(model.used_vocabs), int)
np.savez(folder / "out.npz", words=words, phi=[model.get_topic_word_dist(k) for k in range(model.k)])
