"""`--scheduler`, against a real Dask scheduler and worker processes on loopback."""

import importlib
import json
import os
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, nullcontext
from copy import copy

import msgspec
import pytest
from conftest import ROOT
from distributed import Client
from plans import reported

from conformance.backends.interface import Options
from conformance.backends.selection import Selection
from conformance.commands.fuzz.request import FuzzRequest
from conformance.commands.run import RunPlan
from conformance.commands.sweep.folding import BLOCK
from conformance.commands.sweep.journal import Journal
from conformance.commands.sweep.request import SweepRequest
from conformance.engine import cluster, cluster_worker
from conformance.engine.request import Request
from conformance.engine.task import Bundle, Task
from conformance.ops.ir.vocabulary import OPS
from conformance.support.errors import BackendUnavailable, UsageError

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
SWEEP = SweepRequest("sweep", ("opencl:0",), ("sqrt.f32",), inputs=range(7, 256 * BLOCK), fresh=True)
pytestmark = pytest.mark.usefixtures("journals")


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
    return reported(SWEEP)


@contextmanager
def on_the_reference(address):
    with ExitStack() as cleanup:
        executor = cluster.ClusterExecutor(RunPlan(Request("run", ops=("not.u32",))), cleanup, address)
        yield executor, *executor.open(("reference",), Options()).backends


def uncounted(report):
    """A sweep sizes its dispatches by the clock, so their number varies."""
    document = msgspec.to_builtins(report)
    for receipt in document["receipts"]:
        for use in receipt["kernels"]:
            assert use.pop("dispatches") > 0
    return document


def test_like_devices_share_a_sweep_and_get_the_local_digest(pair, local):
    before = pair.tasks_done()
    assert uncounted(reported(SWEEP, scheduler=pair.address)) == uncounted(local)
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
    assert there.json["receipts"]
    assert uncounted(there.json) == uncounted(here.json)


def test_a_cluster_earns_a_certificate_that_verifies(pair, cli):
    command = ("certify", "--out", "c.json", "--level", "quick", "--op", "not.u32", "--backend", "opencl:0")
    assert cli(*command, "--scheduler", pair.address).returncode == 0
    assert cli("verify", "c.json", "--recompute").returncode == 0


def test_a_backend_that_the_workers_lack_is_not_a_pass(pair):
    report = reported(Request("run", ("reference", "opencl:99"), ("not.u32",)), scheduler=pair.address)
    assert report.verdict == "incomplete"
    assert [missing.message[:19] for missing in report.unavailable] == ["on tcp://127.0.0.1:"] * 2


def test_a_worker_with_other_code_is_refused(pair, monkeypatch):
    monkeypatch.setattr(cluster, "code_digest", lambda: "another")
    with pytest.raises(UsageError, match="same release"):
        reported(SWEEP, scheduler=pair.address)


@pytest.mark.parametrize("name", ["op.py", "cases.vec", "pins.json"])
def test_cases_and_pins_count_as_code(tmp_path, name):
    before = cluster_worker.code_digest.__wrapped__(tmp_path)
    (tmp_path / name).write_text("1")
    assert cluster_worker.code_digest.__wrapped__(tmp_path) != before


class NotInstalled:
    def __call__(self):
        pass

    def __reduce__(self):
        return importlib.import_module, ("not_installed",)


def test_a_cluster_without_the_package_is_refused(pair, monkeypatch):
    monkeypatch.setattr(cluster, "open_session", NotInstalled())
    with pytest.raises(UsageError, match="same release"):
        reported(SWEEP, scheduler=pair.address)


def test_a_model_is_one_build_of_a_driver_wherever_that_lies(reference, tmp_path, monkeypatch):
    backends = [copy(reference) for _ in range(3)]
    for number, (backend, build) in enumerate(zip(backends, ["same", "same", "other"], strict=True)):
        (library := tmp_path / f"lib{number}.so").write_text(build)
        backend.id, backend.libraries = f"opencl:{number}", (str(library),)
    monkeypatch.setattr(cluster_worker, "_SESSIONS", {})
    monkeypatch.setattr(cluster_worker, "open_backends", lambda *_: nullcontext(Selection(backends)))
    terms = cluster_worker.Terms("client", cluster_worker.code_digest(), (), Options())
    models, _ = cluster_worker.open_session(terms, ["client"])
    assert models["opencl:0"] == models["opencl:1"] != models["opencl:2"]


def test_a_local_sweep_does_not_resume_a_clusters(pair, reference):
    with on_the_reference(pair.address) as (_, fleet):
        there, again, here = (
            Journal(backend, Options(), OPS["not.u32"], 1, range(BLOCK))
            for backend in (fleet, fleet, reference)
        )
    there.add(range(1), ["0" * 16])
    there.save()
    again.resume()
    here.resume()
    assert (len(again.digests), len(here.digests)) == (1, 0)


def test_a_worker_that_was_started_again_opens_its_device_again(pair):
    def forget():
        sessions = importlib.import_module("conformance.engine.cluster_worker")._SESSIONS
        while sessions:
            sessions.popitem()[1].cleanup.close()

    with on_the_reference(pair.address) as (executor, fleet):
        executor.client.run(forget)
        answers = executor.run([Bundle((Task("parity", "not.u32", fleet.id, "parity"),)) for _ in range(4)])
    assert [(r.backend, r.status) for a in answers.values() for r in a.results] == [("reference", "pass")] * 4


def test_unlike_devices_each_do_all_of_it(empty, local, double):
    empty.workers({}, {"OCL_ICD_VENDORS": double()})
    report = reported(SWEEP, scheduler=empty.address)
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
    assert uncounted(reported(SWEEP, scheduler=empty.address, progress=killing(first))) == uncounted(local)
    assert first.wait() != 0
    (result,) = reported(SWEEP, scheduler=empty.address, progress=killing(last)).results
    assert (result.status, result.reason) == ("error", "worker-lost")


@pytest.mark.parametrize("backends", [SWEEP.backends, ()])
def test_a_worker_that_goes_before_it_names_its_devices_leaves_no_pass(empty, local, monkeypatch, backends):
    empty.workers({"DOOMED": "1"}, {})
    opening = cluster.open_session
    monkeypatch.setattr(
        cluster, "open_session", lambda *terms: os._exit(1) if "DOOMED" in os.environ else opening(*terms)
    )
    report = reported(SWEEP, backends=backends, scheduler=empty.address)
    assert (report.verdict, report.results) == ("incomplete", local.results)
    assert ["before it named its devices" in cause for cause in report.unchecked] == [True]


@pytest.mark.parametrize("victim", ["worker", "scheduler"])
def test_a_run_that_loses_its_cluster_fails(empty, victim):
    (worker,) = empty.workers({})
    progress = killing(worker if victim == "worker" else empty.scheduler)
    report = reported(Request("run", ("reference",), ("*.u32",)), scheduler=empty.address, progress=progress)
    assert report.verdict == "fail"
    errors = [(result.backend, result.reason) for result in report.results if result.status == "error"]
    assert errors == [("reference", "worker-lost"), ("host", "worker-lost")]


def test_no_worker_or_no_scheduler_is_unavailable(empty, monkeypatch):
    with pytest.raises(BackendUnavailable, match="no worker"):
        reported(SWEEP, scheduler=empty.address)
    monkeypatch.setattr(cluster, "_SECONDS_TO_CONNECT", 0.2)
    with socket.socket() as closed, pytest.raises(BackendUnavailable, match="--scheduler"):
        closed.bind(("127.0.0.1", 0))
        reported(SWEEP, scheduler=f"tcp://127.0.0.1:{closed.getsockname()[1]}")


def test_a_workers_address_is_not_a_schedulers(pair):
    with Client(pair.address, set_as_default=False) as client:
        worker = min(client.nthreads())
    with pytest.raises(BackendUnavailable, match="a Dask Worker is there"):
        reported(SWEEP, scheduler=worker)


class WebServer(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        self.rfile.read()


@pytest.mark.parametrize(("scheme", "status"), [("tcp", 3), ("http", 2)])
def test_a_dashboards_address_gives_one_line(cli, scheme, status):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), WebServer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        done = cli("sweep", "--scheduler", f"{scheme}://127.0.0.1:{server.server_address[1]}")
        server.shutdown()
    assert (done.returncode, len(done.stderr.splitlines())) == (status, 1)


@pytest.mark.parametrize("address", ["", "nonsense://127.0.0.1:1", "tcp://127.0.0.1:port", "127.0.0.1:99999"])
def test_a_bad_address_is_bad_usage(address, monkeypatch):
    monkeypatch.setattr("distributed.rpc", lambda *_, **__: pytest.fail("it tried to connect"))
    with pytest.raises(UsageError, match="--scheduler"):
        reported(SWEEP, scheduler=address)


def test_fuzz_on_a_cluster_finds_and_saves_what_it_does_here(pair, tmp_path):
    settings = {"programs": 2, "globs": ("mul.f32",), "group_sizes": (1,), "save": tmp_path}
    request = FuzzRequest("fuzz", ("opencl:0",), options=Options(loosen=("ftz",)), **settings)
    there = reported(request, scheduler=pair.address)
    assert list(tmp_path.glob("ftz-*.json"))
    assert there.results == reported(request).results
    assert {result.subject.rpartition(" ")[2] for result in there.results} == {"on", "off"}


def test_a_signal_ends_a_command_whose_worker_has_stalled(empty):
    (worker,) = empty.workers({})
    worker.send_signal(signal.SIGSTOP)
    command = [sys.executable, "-m", "conformance", "run", "--scheduler", empty.address, "--json"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as process:
        with Client(empty.address, set_as_default=False) as client:
            while not any(client.processing().values()):
                assert process.poll() is None
                time.sleep(0.05)
        process.terminate()
        assert "interrupted by SIGTERM" in json.loads(process.communicate(timeout=60)[0])["unchecked"]


def test_workers_are_sent_a_library_and_functions(pair, cli, tmp_path):
    """The workers' folder is another, so they cannot read either file."""
    (tmp_path / "ops.py").write_text((ROOT / "examples/ml_ops/ml_ops.py").read_text())
    (tmp_path / "mine.py").write_text("IMPLEMENTATIONS = {'ml_gelu.f32': {'relu': lambda x: x.clip(0)}}")
    for command, status in (("run --backend opencl:0 --cases 4096", 0), ("judge mine.py --cases 4096", 1)):
        words = *command.split(), "--library", "ops.py", "--op", "ml_gelu.f32", "--json"
        there = cli(*words, "--scheduler", pair.address)
        assert (there.returncode, there.json["results"]) == (status, cli(*words).json["results"])
