"""Work that is allowed fits the machine, and work that would not is refused at once."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

import plates
from plates.errors import LimitError

ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(plates.__file__).parents[1]), "OPENBLAS_NUM_THREADS": "1"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")


def printed(code, folder, **settings):
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=ENVIRONMENT | settings, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


def test_a_kernel_runs_where_no_cache_can_be_written(tmp_path):
    """A file in a folder's place stops even the superuser."""
    (tmp_path / "loops.py").write_text("def twice(x: 'int') -> 'int':\n    return 2 * x\n")
    (blocked := tmp_path / "cache").touch()
    code = "import loops; from plates.compiler.kernel import Kernel; print(Kernel(loops.twice)(1e12, 21))"
    assert printed(code, tmp_path, PYTHONPYCACHEPREFIX=str(blocked)) == ["42"]


def test_a_huge_number_of_restarts_is_refused(cli):
    assert "limit" in cli("fit", "hmm.plate", "--restarts", 10**12, status=1).err
    with pytest.raises(LimitError, match="restarts"):
        plates.load("hmm.plate").fit(restarts=plates.limits.restarts + 1)


@on_linux
def test_sizes_just_under_the_limit_are_refused_on_a_small_machine(tmp_path):
    code = """
import resource, plates
resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))
for text in (
    "t ~ Beta(1, 1); plate n in N { x[n] ~ Bernoulli(t) }",
    "m ~ Normal(0, 1); plate n in N { x[n] ~ Normal(m, 1) }",
    "x : real[N] ~ Normal(0, 1)",
    "x : simplex[N] ~ Dirichlet(1)",
    "var x : index[N]",
    "z ~ Normal(0, 1); let x = sum(z * ones(N))",
):
    model = plates.parse(f"const N = {plates.limits.array_cells - 1}; {text}")
    for job in lambda: model.query("x").mean, lambda: model.sample(1), model.simulate:
        try:
            print(job())
        except plates.PlatesError as error:
            print(isinstance(error, plates.errors.LimitError) or error)
print(1024 * int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]))
"""
    *refused, peak = printed(code, tmp_path)
    assert refused == ["True"] * 18 and int(peak) < 2**29


def test_draws_that_fit_in_memory_only_as_numbers_are_not_written_as_text(cli, monkeypatch):
    monkeypatch.setattr("plates.runtime.arrays._machine_memory", lambda: 2**20)
    command = "sample", "coin.plate", "-n", 20_000, "--memory", "1M", "-o"
    assert "as text" in cli(*command, "draws.csv", status=1).err
    assert "20000 rows" in cli(*command, "draws.parquet").err


@on_linux
def test_a_long_gaussian_vector_keeps_to_the_budget(tmp_path):
    code = """
import resource, plates
resource.setrlimit(resource.RLIMIT_AS, (plates.limits.memory, plates.limits.memory))
plates.limits.sampling_seconds = 1
vector = "m ~ Normal(1, 3); x : real[20000] ~ Normal(m, 4)"
x = plates.parse(vector).query("x")
print(x.method, x.mean.shape, *set(x.mean.round(9)), *set(x.sd.round(9)))
try:
    plates.parse(vector + "; observed y ~ Normal(sum(x), 1); data y = 0").log_evidence()
except plates.errors.NotConverged:
    pass  # in the second that each sampler was given; running out of memory would end the process
"""
    assert printed(code, tmp_path) == ["exact (20000,) 1.0 5.0"]


def test_one_long_sweep_keeps_to_the_time_limit(monkeypatch):
    monkeypatch.setattr(plates.limits, "sampling_seconds", 0.2)
    model = plates.parse("x : real[20000] ~ Normal(0, 1); observed y ~ Laplace(sum(x), 1); data y = 3")
    begun = time.process_time()
    with pytest.raises(plates.errors.NotConverged, match="out of time"):
        model.query("P(x)", method="gibbs")
    assert time.process_time() - begun < 10
