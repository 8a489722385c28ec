"""A local cluster of two worker processes gives what one process gives."""

import socket
import sys

import numpy as np
import pandas as pd
import psutil
import pytest

import plates
from plates.__main__ import main
from plates.errors import ClusterError, DataError, FitError
from plates.fitting.source import Likelihood
from plates.runtime import workers
from tests.scale.tables import GROUPS, MIXTURE, assert_same_fit, clusters, counties, write_parts

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    with workers.local_cluster(2) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        yield client


def test_everything_listens_on_the_loopback_address(client):
    processes = [psutil.Process(), *map(psutil.Process, client.run(lambda: psutil.Process().pid).values())]
    hosts = {
        connection.laddr.ip
        for process in processes
        for connection in process.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    assert hosts == {"127.0.0.1"}


def test_data_in_memory(client, tmp_path):
    for count in 300, 60_000:
        model = plates.parse(MIXTURE).observe(write_parts(tmp_path / str(count), clusters(count)))
        assert_same_fit(model.fit(restarts=2, scheduler=client), model.fit(restarts=2), 1e-9)


def test_queries_and_predictions(client, large, tmp_path):
    columns = counties(600)
    folder, held = large(columns), plates.parse(GROUPS).observe(columns)
    streamed = plates.parse(GROUPS).observe(folder)
    found = streamed.query("P(effect)", scheduler=client.scheduler.address)
    np.testing.assert_allclose(found.mean, held.query("P(effect)").mean, rtol=1e-9)
    streamed.write_predictions("y", folder, tmp_path / "y.parquet", scheduler=client)
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "y.parquet"), held.predict("y", columns).to_frame()
    )


def test_command_line(client, large, tmp_path, capsys):
    (model := tmp_path / "m.plate").write_text("param m; plate n in N { observed x[n] ~ Normal(m, 1) }")
    folder = large({"x": np.arange(100.0)})
    assert main(["fit", str(model), "--data", str(folder), "--scheduler", client.scheduler.address]) == 0
    assert "49.5" in capsys.readouterr().out


def test_a_workers_error_is_the_users_own(client, large):
    model = plates.parse("param r : positive; plate n in N { observed x[n] ~ Poisson(r) }")
    with pytest.raises(DataError, match="row 90, column x"):
        model.observe(large({"x": [1] * 89 + [-1]})).fit(scheduler=client)


def test_a_chain_is_not_shared(client):
    model = plates.parse("param w; plate t in T { observed x[t] ~ Normal(0 if t == 0 else w * x[t-1], 1) }")
    with pytest.raises(FitError, match="makes it a chain"):
        model.observe(x=[1.0, 2.0, 3.0]).fit(scheduler=client)


def test_the_fit_is_the_same_though_a_worker_is_killed(client, large, monkeypatch):
    model = plates.parse(MIXTURE).observe(large(clusters(30_000)))
    alone = model.fit(restarts=1)
    assert_same_fit(model.fit(restarts=1, scheduler=client), alone, 1e-9)
    passes, expect = [], Likelihood.expect
    pids = client.run(lambda: psutil.Process().pid)

    def expect_with_a_death(source, request):
        if source.rows.workers.count == 1:  # the starts are tried in the client
            return expect(source, request)
        passes.append(request)
        if len(passes) == 3:
            holder = next(address for address, keys in client.has_what().items() if keys)
            psutil.Process(pids[holder]).kill()
        return expect(source, request)

    monkeypatch.setattr(Likelihood, "expect", expect_with_a_death)
    assert_same_fit(model.fit(restarts=1, scheduler=client), alone, 1e-9)
    assert len(passes) > 3


def test_schedulers_that_cannot_be_used(monkeypatch):
    model = plates.parse("param m; plate n in N { observed x[n] ~ Normal(m, 1) }").observe(x=[1.0, 2.0])
    with pytest.raises(ClusterError, match="must be a Dask client"):
        model.fit(scheduler=8786)
    monkeypatch.setattr(workers, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="cannot reach"):
            model.fit(scheduler=f"tcp://127.0.0.1:{silent.getsockname()[1]}")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ClusterError, match=r'pip install ".\[cluster\]"'):
        model.fit(scheduler="local")


def test_a_cluster_without_workers_is_reported(monkeypatch):
    model = plates.parse("param m; plate n in N { observed x[n] ~ Normal(m, 1) }").observe(x=[1.0, 2.0])
    monkeypatch.setattr(workers, "_WORKER_SECONDS", 0.1)
    with workers.local_cluster(1) as cluster, distributed.Client(cluster, set_as_default=False) as client:
        client.retire_workers(list(client.nthreads()))
        with pytest.raises(ClusterError, match="has no workers"):
            model.fit(scheduler=client)
