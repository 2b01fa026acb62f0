"""Both real bindings against a stand-in for NVIDIA's driver. This tests the launchers, and no arithmetic."""

import numpy as np
import pytest

import conformance
from conformance import BackendUnavailable, DeviceError, Kernel, bf16, boolean, execute, u32, u64
from conformance.backends.cuda.nvrtc import nvrtc_version
from conformance.backends.interface import Options
from conformance.backends.selection import open_backends


@pytest.fixture(params=["cuda", pytest.param("pycuda", marks=pytest.mark.pycuda)])
def binding(request):
    return request.param


def add(backend, count=100):
    return conformance.apply("add.u32", np.arange(count, dtype=np.uint32), 5, backend=backend).tolist()


def writes_thread_numbers(name):
    k = Kernel(name)
    k.output("out", u32)[k.global_id] = k.global_id
    return k.build()


def test_each_device_loads_a_cubin_for_its_own_architecture_and_exits_cleanly(binding, log, cli, tmp_path):
    (tmp_path / "a.vec").write_text("add.u32 1 2 -> 3\nadd.u32 0xffffffff 2 -> 1\n")
    done = cli("replay", "a.vec", "--backend", binding, "--json", env={"STANDIN_DEVICES": "75 120"})
    assert (done.returncode, list(done.json["backends"])) == (0, [f"{binding}:0", f"{binding}:1"])
    device = done.json["backends"][f"{binding}:1"]
    assert device["name"] == "stand-in 1, not a GPU"
    strict = "--gpu-architecture=sm_120 --fmad=false --ftz=false --prec-div=true --prec-sqrt=true"
    assert device["flags"] == strict.split()
    ending = ["exit with 0 allocations"] * 2 + ["unload"] * 4
    # Each loads the trivial kernel first.
    assert sorted(log()) == sorted(["device 0 loads sm_75", "device 1 loads sm_120"] * 2 + ending)


def test_scalars_of_every_size_arrive(binding, log):
    k = Kernel("echo")
    out = k.output("out", u64)
    flag, wide, half, word = (k.scalar(n, t) for n, t in zip("abcd", (boolean, u64, bf16, u32), strict=True))
    out[word] = flag.select(wide, half.to(conformance.f32).to(u64))
    scalars = {"a": True, "b": 0x1122334455667788, "c": 1.0, "d": 0xDDCCBBAA}
    outputs = execute(k.build(), scalars, threads=4, backend=binding)
    assert outputs["out"].tolist() == [1, 0x1122334455667788, 0x3F80, 0xDDCCBBAA]


def test_a_users_file_is_audited_and_launched(binding, log, tmp_path):
    source = """extern "C" __global__ void k_echo(
        long *out, unsigned length, bool a, unsigned long b, short c, unsigned d) { out[threadIdx.x] = b; }"""
    (path := tmp_path / "k.cu").write_text(source)
    arguments = ["out:u64[4]", "u32=4", "u8=1", "u64=2", "i16=3", "u32=4"]
    report = conformance.assert_reproducible(path, arguments, kernel="k_echo", threads=4, backends=binding)
    audit, run, races = report.results
    assert (audit.check, run.digest) == ("audit", conformance.digest(np.uint64([1, 2, 3, 4])))
    assert (races.check, races.backend) == ("races", "ptx:sm_90")


@pytest.fixture
def numbering(binding, log, cli, tmp_path):
    """Checks a kernel for which the stand-in writes each thread's number, whatever its body is."""

    def check(*arguments, body="out[threadIdx.x] = threadIdx.x;", threads=64):
        source = f'extern "C" __global__ void k_number(unsigned *out, unsigned n) {{ {body} }}'
        (tmp_path / "k.cu").write_text(source)
        launch = ("--kernel", "k_number", "--arg", "out:u32[64]", "--arg", "u32=64", "--global", threads)
        named = ("--backend", binding) * (binding != "cuda")
        done = cli("check", "k.cu", *launch, *named, *arguments, "--json")
        return done.returncode, [r for r in done.json["results"] if r["status"] != "pass"]

    return check


@pytest.mark.parametrize(("kib", "status"), [(47, 0), (48, 0), (226, 0), (227, 3)])
def test_shared_memory_beyond_48_kib_is_asked_for(numbering, kib, status):
    """The stand-in's kernels have 1 KiB of static shared memory."""
    found, results = numbering("--arg", f"local:u8[{kib << 10}]", "--no-races")
    assert (found, [r["reason"] for r in results]) == (status, ["unsupported-size"] * bool(status))


@pytest.mark.parametrize(("threads", "group"), [("1x65536", "1x1"), ("1x1x128", "1x1x128")])
def test_a_launch_beyond_cudas_limits_is_unsupported(numbering, threads, group):
    status, (result,) = numbering("--local", group, threads=threads)
    assert (status, result["reason"], "CUDA takes" in result["message"]) == (3, "unsupported-size", True)


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("s[i] = i; __syncthreads(); out[i] = s[63 - i];", 0, None),
        ("s[i] = i; out[i] = s[63 - i];", 1, "data-race"),
        ("if (i < 32) s[i] = i; __syncthreads(); out[i] = s[63 - i];", 1, "uninitialised"),
        (
            's[i] = i; __syncthreads(); out[i] = s[63 - i]; asm("barrier.cluster.arrive;");',
            3,
            "unknown-instruction",
        ),
    ],
)
def test_the_emulator_runs_beside_a_gpu(numbering, body, status, cause):
    body = f"__shared__ unsigned s[64]; unsigned i = threadIdx.x; {body}"
    found, results = numbering(body=body)
    causes = [(r["check"], r.get("diagnosis") or r["reason"]) for r in results]
    assert (found, causes) == (status, [("races", cause)] * bool(cause))
    assert numbering("--no-races", body=body) == (0, [])


def test_a_driver_for_cuda_12_runs_or_is_told_the_remedy(binding, log, monkeypatch):
    monkeypatch.setenv("STANDIN_VERSION", "12020")
    if nvrtc_version()[0] == 12:
        assert add(binding, 2) == [5, 6]
    else:
        with pytest.raises(BackendUnavailable, match=r"for CUDA 12\.2, too old.*\[cuda12\]"):
            add(binding)


def test_too_much_memory_or_too_large_a_group_is_unsupported_and_the_worker_lives_on(binding, log):
    with conformance.open_backend(binding) as backend:
        with pytest.raises(DeviceError, match="out of memory") as memory:
            add(backend, 1 << 20)
        with pytest.raises(DeviceError, match="up to 512, not 513") as group:
            execute(writes_thread_numbers("fault"), {}, threads=1, group_size=513, backend=backend)
        assert add(backend) == list(range(5, 105))
    assert memory.value.reason == group.value.reason == "unsupported-size"
    assert [line for line in log() if "exit" in line] == ["exit with 0 allocations"]


@pytest.mark.parametrize(("name", "words"), [("fault", "illegal memory access"), ("absent", "GetFunction")])
def test_a_failed_launch_is_an_error_and_a_fresh_worker_takes_the_next(binding, log, name, words):
    with conformance.open_backend(binding) as backend:
        assert add(backend, 1) == [5]
        with pytest.raises(DeviceError, match=words) as raised:
            execute(writes_thread_numbers(name), {}, threads=1, backend=backend)
        assert add(backend, 2) == [5, 6]
    assert raised.value.reason == "driver-error"
    assert sum("exit" in line for line in log()) == 2


def test_a_kernel_that_fails_the_audit_is_never_loaded(binding, log, monkeypatch):
    monkeypatch.setitem(
        conformance.backends.codegen.dialects.CUDA.ops, "add.u32", "(unsigned)__sinf({a} + {b})"
    )
    with pytest.raises(DeviceError, match=r"audit refused.*sin\.approx"):
        add(binding)
    assert log() == ["device 0 loads sm_90", "unload", "exit with 0 allocations"]  # of the trivial kernel


@pytest.mark.parametrize(
    ("variant", "setting", "words"),
    [
        ("", ("DEVICES", ""), "no CUDA-capable device"),
        (":1", ("DEVICES", "90"), "the last CUDA device is .*cuda:0"),
        ("", ("DEVICES", "37"), "not for sm_37"),
        ("", ("VERSION", "11080"), r"for CUDA 11\.8, too old"),
    ],
)
def test_what_cannot_run_is_unavailable_with_its_cause(binding, log, monkeypatch, variant, setting, words):
    monkeypatch.setenv(f"STANDIN_{setting[0]}", setting[1])
    with pytest.raises(BackendUnavailable, match=words):
        add(binding + variant)


def test_a_bare_command_takes_each_usable_gpu_once_and_leaves_the_emulator_out(log, monkeypatch):
    monkeypatch.setenv("STANDIN_DEVICES", "37 90")
    with open_backends([], Options()) as found:
        assert [b.id for b in found.backends if not b.id.startswith("opencl")] == ["reference", "cuda:1"]
        assert [missing.backend for missing in found.missing if "cuda" in missing.backend] == ["cuda:0"]


def without_a_gpu(cli, binding):
    done = cli("run", "--backend", binding, "--json", env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.json["backends"], done.json["results"]) == (3, {}, [])
    return done.json["unavailable"][0]["message"]


def test_without_a_gpu_nothing_runs_in_its_place(binding, cli):
    assert "NVIDIA GPU and its driver" in without_a_gpu(cli, binding)


def test_without_pycuda_the_message_names_the_extra(cli, tmp_path):
    (tmp_path / "pycuda.py").write_text("")  # hides it, if it is there
    assert ".[pycuda]" in without_a_gpu(cli, "pycuda")
