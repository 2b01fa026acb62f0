"""A user's program, written against de5785f with every public name. It must never be edited."""

import pickle
from pathlib import Path

import numpy as np

import conformance as c

x = np.array([0.5, 2, 10], np.float32)
with c.open_backend("opencl:0", icds=(), loosen=(), timeout=60) as device:
    assert isinstance(device.device, c.Device) and device.id == "opencl:0"
    assert c.apply("mul_add.f32", x, x, -1, backend=device, group_size=2).tolist() == [-0.75, 3, 99]
    assert c.digest(c.apply("sum.f32", x, backend=device, tile=4)) == c.digest(np.array(12.5, np.float32))

    k = c.Kernel("powers")
    values, n, power = k.input("values", c.f32), k.scalar("n", c.u32), k.local(c.f32, 1)
    with k.loop(n, bound=100):
        power.value *= values[k.global_id]
    with k.when(power.value > c.const(c.f32, 100)):
        k.accumulator("large", c.u32).atomic("add", 0, c.lookup(c.u32, [7, 8, 9], k.global_id))
    assert isinstance(power.value, c.Value)
    k.output("powers", c.f32)[k.global_id] = power.value.min(100)
    program = pickle.loads(pickle.dumps(c.loads(c.dumps(k.build()))))
    assert isinstance(program, c.Program)
    launch = {"inputs": {"values": x, "n": 3}, "lengths": {"large": 1}}
    outputs = c.execute(program, backend=device, threads=3, group_size=4, **launch)
    assert (outputs["powers"].tolist(), outputs["large"].tolist()) == ([0.125, 8, 100], [9])
    assert c.assert_reproducible(program, backends=device, repeats=2, **launch)

c.save_case("case.json", program, note="kept", **launch)
assert c.replay("case.json", backends=["reference", "opencl:0"], require=None).verdict == "pass"
assert c.replay(backends="released", ops="mul_add.f32")
report = c.run(backends="released", ops=["mul_add.f32"], seed=1, cases=4096, loosen="fma")
Path("report.json").write_text(report.to_json())
assert (
    isinstance(report, c.Report)
    and c.load_report("report.json").verdict == "fail"
    and report.exit_status == 1
)
first = report.results[0]
assert isinstance(first, c.Result) and (first.check, first.status, first.diagnosis) == (
    "parity",
    "fail",
    "fma",
)
assert all("add" in c.lower("add.u32", target) for target in ("opencl", "cuda", "ptx", "wgsl"))
types = c.boolean, c.i32, c.u32, c.i64, c.u64, c.f32, c.f64, c.f16, c.bf16
assert [t.dtype.itemsize for t in types] == [1, 4, 4, 8, 8, 4, 8, 2, 2] and c.Driver.launch
assert issubclass(c.InvalidProgram, c.UsageError) and issubclass(c.Unsupported, c.DeviceError)
assert issubclass(c.BackendUnavailable, c.ConformanceError)
print("ran to its end")
