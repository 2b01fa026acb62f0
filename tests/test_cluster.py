"""`--scheduler`, against a real Dask scheduler and worker processes on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
from conftest import ROOT
from distributed import Client

from conformance import cluster
from conformance.backends.interface import Options
from conformance.fuzz.plan import conduct_fuzz
from conformance.fuzz.request import FuzzRequest
from conformance.ops.errors import BackendUnavailable, UsageError
from conformance.request import Request
from conformance.sweep.folding import BLOCK
from conformance.sweep.plan import conduct_sweep
from conformance.sweep.request import SweepRequest

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
SWEEP = SweepRequest("sweep", ("opencl:0",), ("sqrt.f32",), inputs=range(7, 256 * BLOCK), fresh=True)


class Cluster:
    def __init__(self, folder, cleanup):
        self.folder, self.cleanup = folder, cleanup
        file = folder / "scheduler.json"
        self.scheduler = self.start("scheduler", "--port", "0", "--scheduler-file", file)
        while not (file.exists() and file.read_text().endswith("}")):
            assert self.scheduler.poll() is None
            time.sleep(0.05)
        self.address = json.loads(file.read_text())["address"]

    def start(self, role, *arguments, **environment):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | environment
        process = self.cleanup.enter_context(subprocess.Popen(command, cwd=self.folder, env=environment))
        self.cleanup.callback(process.kill)
        return process

    def workers(self, *environments):
        options = (self.address, "--no-nanny", "--nthreads", 1, "--local-directory", self.folder)
        started = [self.start("worker", *options, **environment) for environment in environments]
        with Client(self.address, set_as_default=False) as client:
            client.wait_for_workers(len(started), timeout=120)
        return started

    def tasks_done(self):
        with Client(self.address, set_as_default=False) as client:
            return list(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.fixture
def empty(tmp_path):
    with ExitStack() as cleanup:
        yield Cluster(tmp_path, cleanup)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with ExitStack() as cleanup:
        started = Cluster(tmp_path_factory.mktemp("cluster"), cleanup)
        started.workers({}, {})
        yield started


@pytest.fixture(scope="module")
def local():
    return conduct_sweep(SWEEP, None)


@pytest.fixture(autouse=True)
def own_journals(tmp_path, monkeypatch):
    monkeypatch.setattr("conformance.sweep.journal._folder", lambda: tmp_path)


def test_like_devices_share_a_sweep_and_get_the_local_digest(pair, local):
    before = pair.tasks_done()
    assert conduct_sweep(SWEEP, pair.address) == local
    assert local.verdict == "pass"
    shares = [now - then - 1 for now, then in zip(pair.tasks_done(), before, strict=True)]
    assert min(shares) > 0
    assert sum(shares) < 2 * 16


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("run --backend reference --backend opencl:0 --op add.[iu]32 --op sub.u32 --cases 4096", 0),
        ("run --backend ptx --op mul.f32 --op mul_add.f32 --op sqrt.f32 --cases 4096 --loosen fma", 1),
        ("sweep --backend opencl:0 --op sqrt.f32 --range 0:0x400000 --loosen ftz", 1),
    ],
)
def test_a_clusters_report_is_the_local_one(pair, cli, command, status):
    there, here = (
        cli(*command.split(), "--json", "--scheduler", pair.address),
        cli(*command.split(), "--json"),
    )
    assert there.returncode == status
    assert there.json == here.json


def test_a_backend_that_the_workers_lack_is_not_a_pass(pair):
    report = cluster.conduct_across(pair.address, Request("run", ("reference", "opencl:99"), ("not.u32",)))
    assert report.verdict == "incomplete"
    assert [missing.message[:19] for missing in report.unavailable] == ["on tcp://127.0.0.1:"] * 2


def test_a_worker_with_other_code_is_refused(pair, monkeypatch):
    monkeypatch.setattr(cluster, "_code_digest", lambda: "another")
    with pytest.raises(UsageError, match="same release"):
        conduct_sweep(SWEEP, pair.address)


def test_unlike_devices_each_do_all_of_it(empty, local):
    empty.workers({}, {"POCL_DEVICES": "basic"})
    report = conduct_sweep(SWEEP, empty.address)
    assert list(report.backends) == ["opencl:0", "opencl:0#2"]
    assert [result.digest for result in report.results] == [local.results[0].digest] * 2
    assert min(empty.tasks_done()) > 16


def killing(process):
    def progress(name, done, total):
        if done:
            process.kill()

    return progress


def test_a_killed_worker_loses_nothing_and_the_last_ones_death_is_an_error(empty, local):
    first, last = empty.workers({}, {})
    assert conduct_sweep(SWEEP, empty.address, killing(first)) == local
    assert first.wait() != 0
    (result,) = conduct_sweep(SWEEP, empty.address, killing(last)).results
    assert (result.status, result.reason) == ("error", "worker-lost")


@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_a_run_that_loses_its_cluster_fails(empty, victim):
    (worker,) = empty.workers({})
    progress = killing(worker if victim == "worker" else empty.scheduler)
    report = cluster.conduct_across(empty.address, Request("run", ("reference",), ("*.u32",)), progress)
    assert report.verdict == "fail"
    assert [result.reason for result in report.results if result.status == "error"] == ["worker-lost"]


def test_no_worker_or_no_scheduler_is_unavailable(empty, monkeypatch):
    with (
        pytest.raises(BackendUnavailable, match="no worker"),
        cluster.open_fleets(empty.address, (), Options()),
    ):
        pass
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as closed, pytest.raises(BackendUnavailable, match="--scheduler"):
        closed.bind(("127.0.0.1", 0))
        conduct_sweep(SWEEP, f"tcp://127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize("address", ["", "nonsense://127.0.0.1:1", "tcp://127.0.0.1:port"])
def test_a_bad_address_is_bad_usage(address):
    with pytest.raises(UsageError, match="--scheduler"):
        conduct_sweep(SWEEP, address)


def test_fuzz_on_a_cluster_finds_and_saves_what_it_does_here(pair, tmp_path):
    settings = {"programs": 2, "globs": ("mul.f32",), "group_sizes": (1,), "save": tmp_path}
    request = FuzzRequest("fuzz", ("opencl:0",), options=Options(loosen=("ftz",)), **settings)
    there = conduct_fuzz(request, pair.address)
    assert list(tmp_path.glob("ftz-*.json"))
    assert there.results == conduct_fuzz(request, None).results
    assert {result.subject.rpartition(" ")[2] for result in there.results} == {"on", "off"}
