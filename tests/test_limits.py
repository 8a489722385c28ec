import json
import os
import subprocess
import sys

import pytest

from tests import oversized_inputs
from tests.mutated_models import exercise, mutant
from tests.oversized_inputs import CALLS, COMMANDS


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_input_past_a_limit_is_refused_in_little_memory_and_time(tmp_path):
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}  # each would reserve address space
    run = subprocess.run(
        [sys.executable, oversized_inputs.__file__],
        cwd=tmp_path,
        env=one_thread,
        capture_output=True,
        text=True,
    )
    outcomes = [json.loads(line) for line in run.stdout.splitlines()]
    assert run.returncode == 0, f"it died on {[*COMMANDS, *CALLS, None][len(outcomes)]}: {run.stderr}"
    unclear = [
        (command[:80], status, said[:300])
        for (command, cause), (status, said) in zip(COMMANDS, outcomes, strict=False)
        if status != "1" or cause not in said or "a bug in" in said or len(said) > 2000
    ]
    assert not unclear
    assert [raised for raised, _ in outcomes[len(COMMANDS) :]] == ["LimitError"] * len(CALLS)


def test_mutated_models_give_an_answer_or_a_plain_error():
    assert sum(exercise(mutant(seed)) for seed in range(200)) > 10
