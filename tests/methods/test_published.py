"""Published models under default settings, against their reference posteriors."""

import json
import re

import numpy as np
import pytest

import plates
from tests.methods.natural_forms import NATURAL

NAMES = """anes_ordinal birats blocker cjs diamonds eight_schools epil eyes garch11 gp_pois hmm_drive irt_2pl kidiq
logistic_outlier mice pumps radon_slopes rats seeds stoch_vol wells"""
TOLERANCES = {"irt_2pl": 0.4, "epil": 0.25}  # in deviations; these two references come from short chains


def worst_errors(folder, text=None, **options):
    """Of any mean and of any deviation, in the reference's deviations."""
    text = text or (folder / "model.plate").read_text(encoding="utf-8")
    names = re.search(r"query P\((.*)\)", text)[1]
    model = plates.parse(re.sub("\ndata .*", "", text)).observe(next(folder.glob("data.*")))
    found = model.query(f"P({names})", **options)
    errors = []
    for cell, known in json.loads((folder / "reference.json").read_text(encoding="utf-8"))[
        "parameters"
    ].items():
        name, *indices = re.findall(r"\w+", cell)
        if name in names.split(", "):
            posterior, at = found[name] if "," in names else found, tuple(map(int, indices))
            own = np.asarray(posterior.mean)[at] - known["mean"], np.asarray(posterior.sd)[at] - known["sd"]
            errors.append(np.abs(own) / known["sd"])
    return np.max(errors, axis=0)


@pytest.mark.parametrize("name", NAMES.split())
def test_within_its_tolerance(reference_data, name):
    mean, deviation = worst_errors(reference_data / "posteriors" / name, seed=1)
    assert mean < TOLERANCES.get(name, 0.2) and deviation < 0.4


@pytest.mark.parametrize("name", NATURAL)
def test_in_its_natural_form(reference_data, name):
    mean, deviation = worst_errors(reference_data / "posteriors" / name, NATURAL[name], seed=1)
    assert mean < 0.2 and deviation < 0.2
