"""The cache of kernels is used, is keyed by all that goes into a build, and can only be slow."""

import pytest

from conformance.backends.cuda import nvrtc
from conformance.support import cache

REPLAY = ("replay", "--op", "mul_add.f32", "--backend", "ptx", "--backend", "opencl:0", "--json")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "conformance" / "kernels"


def test_a_build_is_kept_for_its_compiler_flags_and_source(folder, monkeypatch):
    built = []
    monkeypatch.setattr(
        nvrtc, "_compile", lambda *given: built.append(given) or nvrtc.Compiled(repr(given), b"")
    )
    for source, flag in ("a1", "a1", "b1", "a2"):
        assert nvrtc.compile_cuda(source, [flag], may_cache=True).ptx == repr((source, [flag], ()))
    assert len(built) == 3
    monkeypatch.setattr(nvrtc, "_compiler", lambda: "another build")
    nvrtc.compile_cuda("a", ["1"], may_cache=True)
    assert len(built) == 4


def test_a_warm_damaged_or_swapped_cache_gives_the_cold_report(cli, folder):
    cold = cli(*REPLAY).json
    first, *others = files = list(folder.iterdir())
    assert (cold["verdict"], len(files)) == ("pass", 2) and cli(*REPLAY).json == cold
    others[0].write_bytes(first.read_bytes())
    first.write_bytes(first.read_bytes()[:-9])
    assert cli(*REPLAY).json == cold
    assert cli(*REPLAY, "--loosen", "fma").json["verdict"] == "fail"


def test_certify_users_files_and_no_cache_keep_nothing(cli, folder, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k(int *y) { y[threadIdx.x] = 1; }")
    cli("check", "k.cu", "--kernel", "k", "--arg", "out:i32[4]", "--global", 4)
    cli("certify", "--out", "c.json", "--level", "quick", "--op", "not.u32", "--backend", "opencl:0")
    assert (
        cli(*REPLAY, "--no-cache").returncode == 0 and (tmp_path / "c.json").exists() and not folder.exists()
    )


def test_the_oldest_entries_go_and_a_cache_that_cannot_be_written_is_no_fault(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 300)
    for name in "abcd":
        cache._prepare.cache_clear()
        cache.CacheEntry(name).write(bytes(100))
    assert (len(list(folder.iterdir())), cache.CacheEntry("d").read()) == (3, bytes(100))
    monkeypatch.setenv("XDG_CACHE_HOME", str(next(folder.iterdir())))
    (entry := cache.CacheEntry("e")).write(b"1")
    assert entry.read() is None
