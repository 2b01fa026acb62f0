"""What the emulator's detectors make of `check`'s verdict."""

import pytest

from conformance import assert_reproducible


@pytest.fixture
def check(tmp_path):
    def run(body, second="out:u32[64]", **more):
        head = "__global__ void k(unsigned *y, unsigned *z) { __shared__ int s[64]; int t = threadIdx.x;"
        (path := tmp_path / "k.cu").write_text(f"{head}\n{body} }}")
        arguments = ["out:u32[64]", second]
        return assert_reproducible(path, arguments, kernel="k", threads=64, backends=["ptx"], **more)

    return run


def test_a_race_that_leaves_the_bytes_alone_fails_unless_the_detector_is_left_out(check):
    body = "volatile int *v = s; v[t] = t; @ y[t] = z[t] = v[t ^ 1];"
    with pytest.raises(AssertionError, match=r"(?s)data-race.*k\.cu:2"):
        check(body.replace("@", ""))
    assert "races" not in {result.check for result in check(body.replace("@", ""), races=False).results}
    assert ("races", 64) in {(r.check, r.cases) for r in check(body.replace("@", "__syncwarp();")).results}


def test_unset_bits_may_be_left_in_scratch_and_not_in_an_output(check):
    body = "y[t] = t; z[t] = *(volatile int *)(s + t);"
    assert check(body, "scratch:u32[64]").verdict == "pass"
    with pytest.raises(AssertionError, match="before it is set"):
        check(body)


def test_the_compilers_warning_of_undefined_behaviour_is_passed_on(check):
    report = check("y[t] = t; z[t] = t > 99 ? t << 40 : 1;")
    assert [w.place.rpartition("/")[2] for w in report.warnings if w.kind == "compiler"] == ["k.cu:2"]
