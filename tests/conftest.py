import json
import os
import subprocess
import sys
from importlib.metadata import distributions
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import conformance

ROOT = Path(__file__).parent.parent

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def one_driver(tmp_path_factory):
    """The system's drivers would join every bare command. Where the package brings one, hide them."""
    with pytest.MonkeyPatch.context() as patch:
        if any(distributions(name="intel-opencl-rt")):
            patch.setenv("OPENCL_VENDOR_PATH", str(tmp_path_factory.mktemp("vendors")))
        yield


@pytest.fixture(scope="session")
def opencl():
    """The first real OpenCL device. Without one the tests fail; they do not skip."""
    with conformance.open_backend("opencl:0") as backend:
        yield backend


@pytest.fixture(scope="session")
def reference():
    with conformance.open_backend("reference") as backend:
        yield backend


@pytest.fixture(scope="session")
def ptx():
    with conformance.open_backend("ptx:sm_120") as backend:
        yield backend


@pytest.fixture(params=["reference", "opencl", "ptx"])
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def icd(monkeypatch):
    """The .icd file of one of the further drivers, by name, for tests marked `drivers`."""
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe")

    def named(name):
        path = Path(os.environ["CONFORMANCE_TEST_DRIVERS"], f"{name}.icd")
        assert path.is_file(), f"{path} is missing; scripts/test-drivers installs it"
        return str(path)

    return named


@pytest.fixture(scope="session")
def default_library(opencl):
    return opencl.libraries[0]


@pytest.fixture
def double(default_library, tmp_path):
    """Builds driver_double.c over the default driver, with these -D flags, and gives its library."""
    numbers = count()

    def built(*switches, **settings):
        library = tmp_path / f"libdouble{next(numbers)}.so"
        texts = {"REAL": default_library} | settings
        values = [f"{name}={v if isinstance(v, int) else json.dumps(str(v))}" for name, v in texts.items()]
        command = [
            "cc",
            "-shared",
            "-fPIC",
            "-Wl,-Bsymbolic",
            "-o",
            library,
            ROOT / "tests/support/driver_double.c",
            "-ldl",
        ]
        subprocess.run([*command, *(f"-D{word}" for word in (*switches, *values))], check=True)
        return str(library)

    return built


class Outcome(subprocess.CompletedProcess):
    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(tmp_path):
    """Runs `python -m conformance` in the test's own folder, as a user would."""

    def invoke(*arguments, env=None):
        command = [sys.executable, "-m", "conformance", *map(str, arguments)]
        environment = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        return Outcome(command, done.returncode, done.stdout, done.stderr)

    return invoke
