"""Which header a user's `#include` finds, and in which encodings, in both languages."""

import numpy as np
import pytest

import conformance

KERNELS = {".cl": "kernel void k(global int *y) { *y = V; }", ".cu": "__global__ void k(int *y) { *y = V; }"}


@pytest.fixture(params=KERNELS)
def value_of(request, tmp_path, monkeypatch, opencl, ptx):
    """Writes these files, and gives the V that `sub/k` sees. The session's backends were opened elsewhere."""

    def checked(files, *, fresh=False, include='"cfg.h"', **more):
        source = {f"sub/k{request.param}": f"#include {include}\n{KERNELS[request.param]}"}
        for name, text in (source | files).items():
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.chdir(tmp_path)
        backend = ptx if request.param == ".cu" else opencl
        launch = {"kernel": "k", "threads": 1, "races": False, "backends": backend.id if fresh else backend}
        digest = conformance.assert_reproducible(*source, ["out:i32[1]"], **launch, **more).results[-1].digest
        return next(n for n in range(9) if conformance.digest(np.int32([n])) == digest)

    return checked


@pytest.mark.parametrize("fresh", [True, False])
def test_the_sources_own_folder_comes_first(value_of, fresh):
    files = {"cfg.h": "#define V 1", "inc/cfg.h": "#define V 2", "sub/cfg.h": "#define V 3"}
    assert value_of(files, includes="inc", fresh=fresh) == 3


def test_a_named_folder_comes_before_the_working_folder(value_of):
    assert value_of({"cfg.h": "#define V 1", "inc/cfg.h": "#define V 2"}, includes="inc", fresh=True) == 2


def test_the_working_folder_comes_last(value_of):
    assert value_of({"cfg.h": "#define V 1"}) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_header_reads_in_any_encoding_and_still_finds_its_neighbours(value_of, encoding):
    files = {
        "common/cfg.h": '#pragma once\r\n// caf\u00e9\r\n#include "v.h"\r\n'.encode(encoding),
        "common/v.h": '#include "../deep/w.h"\n',
        "deep/w.h": "#define V 4".encode(encoding),
        "sub/v.h": "#define V 5",
    }
    assert value_of(files, include='"../common/cfg.h"') == 4


def test_the_temporary_folder_is_never_searched(value_of, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    files = {"cfg.h": "#define V 1", "temporary/cfg.h": "#define V 2"}
    assert value_of(files, include='"../cfg.h"', fresh=True) == 1


def test_a_marked_header_is_found_through_a_macro_and_a_link_and_keeps_its_bytes(value_of, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/link").symlink_to(tmp_path / "elsewhere")
    files = {
        "sub/cfg.h": '#define NEXT "link/v.h" // there\n#include NEXT\n',
        "elsewhere/v.h": b'\xef\xbb\xbf#define V sizeof("\xe9")',
    }
    assert value_of(files) == 2


def test_an_error_in_a_header_names_it_as_the_user_does(value_of):
    with pytest.raises(conformance.UsageError, match=r"(?m)(^|\s)sub/cfg\.h[:(]2"):
        value_of({"sub/cfg.h": "\ufeff\n#error planted"})
