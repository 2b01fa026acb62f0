import json
import os
import re
import subprocess
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import conformance

ROOT = Path(__file__).parent.parent
STANDIN = ROOT / "tests/support/standin_libcuda.c"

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


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps kernels and journals out of the user's cache. PoCL's own stays shared, for speed."""
    shared = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POCL_CACHE_DIR", os.environ.get("POCL_CACHE_DIR", f"{shared}/pocl/kcache"))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def quick_cuda_builds():
    """NVRTC builds a small kernel several times as fast as nvcc. The tests of nvcc undo this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONFORMANCE_NVCC", os.environ.get("CONFORMANCE_NVCC", "none"))
        yield


@pytest.fixture
def journals(tmp_path, monkeypatch):
    """The folder of this test's own journals."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "conformance" / "sweeps"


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


@pytest.fixture(scope="session")
def standin(tmp_path_factory):
    """PyCUDA links against many more names than it will call. Each of those aborts."""
    folder, names = tmp_path_factory.mktemp("standin"), set()
    if spec := find_spec("pycuda"):
        (extension,) = Path(spec.origin).parent.glob("_driver*.so")
        names = {name.decode() for name in re.findall(rb"(?<=\0)cu[A-Z]\w+(?=\0)", extension.read_bytes())}
    unused = sorted(names - set(re.findall(r"int (cu\w+)\(", STANDIN.read_text())))
    (folder / "rest.c").write_text("".join(f"void {name}(void) {{ __builtin_trap(); }}\n" for name in unused))
    command = [
        "cc",
        "-shared",
        "-fPIC",
        "-Wl,-soname,libcuda.so.1",
        "-o",
        "libcuda.so.1",
        STANDIN,
        "rest.c",
        "-ldl",
    ]
    subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture
def log(standin, tmp_path, monkeypatch):
    """Puts the stand-in before any real driver, for the workers of this test, and reads its log."""
    path = tmp_path / "standin.log"
    monkeypatch.setenv("LD_LIBRARY_PATH", str(standin), prepend=":")
    for name, value in {"LOG": path, "DEVICES": "90", "VERSION": 99000}.items():
        monkeypatch.setenv(f"STANDIN_{name}", str(value))
    return lambda: path.read_text().splitlines()


@pytest.fixture(scope="session")
def app():
    """The command line in this process, with every command."""
    from conformance import cli

    cli.add_commands()
    return cli.app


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
