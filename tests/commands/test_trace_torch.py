"""Tests marked `torch` run their programs in the Python that CONFORMANCE_TEST_TORCH names, or in this."""

import ast
import os
import subprocess
import sys
import sysconfig
from textwrap import dedent

import pytest
from conftest import ROOT

import conformance
from conformance.commands.trace.entries import UNSET, DeviceUsed, End, Launch, Unseen
from conformance.commands.trace.pytorch.advice import advice_for
from conformance.commands.trace.pytorch.injecting import environment_for_torch
from conformance.commands.trace.records import read_entries

PYTHON = os.environ.get("CONFORMANCE_TEST_TORCH", sys.executable)
needs_torch = pytest.mark.torch

TRAIN = """
    import torch
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.BatchNorm1d(16), torch.nn.Linear(16, 1))
    optimiser = torch.optim.AdamW(model.parameters(), foreach=True)
    x = torch.randn(32, 8)
    {}
    x = torch.nn.functional.dropout(x, 0.5)  # here
    loss = model(x).square().mean()
    loss.backward()
    optimiser.step()
    print(loss.item())
"""
IS_LATER = "is_later = os.path.exists('ran'); open('ran', 'w').close()"


def written(folder, text):
    """Saves train.py, and gives the place of the line that is marked."""
    lines = dedent(text).splitlines()
    (folder / "train.py").write_text("\n".join(lines))
    return next((f"train.py:{n}" for n, line in enumerate(lines, 1) if line.endswith("# here")), None)


def entries_of(path, kind):
    return [entry for entry in read_entries(path) if isinstance(entry, kind)]


@pytest.fixture
def blamed(cli, tmp_path):
    """Traces a program, and checks that the first cause is this operator, at the marked line."""

    def traced(text, operator):
        place = written(tmp_path, text)
        outcome = cli("trace", "--torch", "--json", "--", PYTHON, "train.py")
        first = outcome.json["results"][0]
        assert (outcome.returncode, first["check"], first["status"]) == (1, "trace", "fail"), outcome.stderr
        assert first["op"] == operator
        assert place in first["message"]
        return first

    return traced


@pytest.fixture
def passes(cli, tmp_path):
    def traced(text):
        written(tmp_path, text)
        outcome = cli("trace", "--torch", "--json", "--", PYTHON, "train.py")
        assert outcome.returncode == 0, outcome.stdout[:3000] + outcome.stderr
        return {result["op"] for result in outcome.json["results"]}

    return traced


@pytest.fixture
def recorded(cli, tmp_path):
    def record(text):
        place = written(tmp_path, text)
        return cli("record", "--torch", "--out", "a.trace", "--", PYTHON, "train.py"), place

    return record


@pytest.fixture
def with_both(tmp_path):
    """Runs a program that imports both torch and this package."""

    def run(text, *arguments):
        place = written(tmp_path, text)
        paths = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
        own = [PYTHON, "-c", "import sysconfig; print(sysconfig.get_path('purelib'), end='')"]
        env = os.environ | {"PYTHONPATH": subprocess.check_output(own, text=True) + os.pathsep + paths}
        command = [PYTHON, "train.py", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True), place

    return run


def test_the_injected_part_imports_only_torch_and_the_standard_library():
    imported = set()
    for module in (ROOT / "conformance/commands/trace/pytorch/inside").glob("*.py"):
        for node in ast.walk(ast.parse(module.read_text(), feature_version=(3, 10))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"torch"}


def test_a_hidden_sitecustomize_runs_and_the_path_is_as_it_was(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("MINE = 7")
    plain = os.environ | {"PYTHONPATH": str(tmp_path)}
    program = "import sys, sitecustomize; print(sitecustomize.MINE, sys.path, 'torch' in sys.modules)"
    outputs = [
        subprocess.check_output([sys.executable, "-c", program], env=env, stderr=subprocess.STDOUT)
        for env in (plain, environment_for_torch(plain, tmp_path / "scratch"))
    ]
    assert outputs[0].startswith(b"7 ")
    assert outputs[0] == outputs[1]


def test_a_torch_that_cannot_be_recorded_is_said_and_the_program_runs(cli, tmp_path):
    (tmp_path / "torch.py").write_text("")
    outcome = cli("trace", "--torch", "--json", "--", sys.executable, "-c", "import torch; print('ran')")
    assert outcome.returncode == 3
    assert "ran" in outcome.stderr
    assert "the recorder does not work with this PyTorch" in outcome.stdout


def test_a_scratch_folder_that_pythonpath_cannot_hold_is_refused(tmp_path):
    with pytest.raises(conformance.UsageError, match="TMPDIR"):
        environment_for_torch({}, tmp_path / "a:b")


def test_without_torch_the_block_is_refused_and_an_older_record_stays(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (path := tmp_path / "a.trace").write_text("older")
    with pytest.raises(conformance.UsageError, match="needs PyTorch"), conformance.record_torch(path):
        pass
    assert path.read_text() == "older"


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("aten.rand.default", "generator", "torch.manual_seed"),
        ("aten.index_add.default", "origin", "use_deterministic_algorithms(True)"),
        ("aten.convolution_backward.default", "origin", "cudnn.benchmark"),
        ("mine.sum.default", "origin", "not PyTorch's own"),
        ("aten.add.Tensor", "unset", "torch.zeros"),
        ("aten.add.Tensor", "host", "NumPy"),
    ],
)
def test_the_advice_fits_the_cause(name, kind, words):
    assert words in advice_for(Launch(api="torch", name=name, thread="1.1", arguments=()), kind)


@needs_torch
def test_an_unseeded_operator_is_traced_to_its_line(blamed):
    assert "manual_seed" in blamed(TRAIN.format("torch.seed()"), "aten.bernoulli_.float")["next_step"]


@needs_torch
def test_the_seeded_step_passes(passes):
    operators = passes(TRAIN.format(""))
    assert {"aten.native_batch_norm_backward.default", "aten._foreach_addcdiv_.ScalarList"} <= operators


@needs_torch
def test_a_backward_operator_is_traced_to_its_forward_line(blamed):
    text = """
        import os, torch
        library = torch.library.Library("aten", "IMPL")
        library.impl("tanh_backward", lambda grad, y: grad * (1 - y * y) + os.getpid(), "CPU")
        x = torch.ones(4, requires_grad=True) * 2
        y = x.tanh()  # here
        z = y.exp().sum()
        z.backward()
    """
    assert "deterministic" in blamed(text, "aten.tanh_backward.default")["next_step"]


@needs_torch
def test_a_users_own_backward_is_traced_to_its_line(blamed):
    text = """
        import torch
        class Noisy(torch.autograd.Function):
            forward = staticmethod(lambda context, x: x.clone())
            @staticmethod
            def backward(context, grad):
                return grad + torch.randn_like(grad)  # here
        Noisy.apply(torch.ones(4, requires_grad=True)).sum().backward()
    """
    blamed(text, "aten.randn_like.default")


@needs_torch
def test_an_operator_that_only_one_run_has_is_blamed(blamed):
    text = f"""
        import os, torch
        {IS_LATER}
        x = torch.ones(4) + 1
        if is_later:
            x.cos()  # here
        x.sum()
    """
    blamed(text, "aten.cos.default")


@needs_torch
def test_data_from_the_host_is_blamed_where_it_enters(blamed):
    text = """
        import random, torch
        x = torch.tensor([random.random()])  # here
        x.sum()
    """
    assert "NumPy" in blamed(text, "aten.lift_fresh.default")["next_step"]


@needs_torch
@pytest.mark.parametrize(
    ("line", "operator"),
    [
        ("x.t().clone()[:, 1:3].sum()", "aten.sum.default"),
        ("x.add_(1)", "aten.add_.Tensor"),
        ("torch.empty(3, dtype=torch.bool).any()", "aten.any.default"),
        ("x[3].argmax()", "aten.argmax.default"),
        ("torch.empty(3, dtype=torch.int64) == 0", "aten.eq.Scalar"),
        ("x[3].lt_(0)", "aten.lt_.Scalar"),
        ("x[3].bool().all()", "aten.all.default"),
        ("torch.ones(2).resize_(3)[2].item()", "aten._local_scalar_dense.default"),
    ],
)
def test_computing_from_empty_memory_is_blamed(blamed, line, operator):
    text = f"""
        import torch
        x = torch.empty(4, 4)
        x[:2] = 1
        x[:2].sum()
        {line}  # here
    """
    assert "torch.zeros" in blamed(text, operator)["next_step"]


@needs_torch
def test_empty_memory_that_is_only_moved_or_written_is_no_divergence(passes):
    passes("""
        import copy, ctypes, io, torch
        for dtype in (torch.float32, torch.bfloat16, torch.int64, torch.uint8, torch.bool):
            x = torch.empty(8, 3, dtype=dtype)
            x[:2] = 1
            x[torch.tensor([4])] = 0
            y = torch.cat([x, copy.deepcopy(x)]).t().contiguous().to(torch.float64, non_blocking=True)
            y[:, [0, 1, 4, 8]].sum()
            torch.add(x[0], x[1], out=x[7])
            x[7].sum()
        x = torch.empty(2048, dtype=torch.uint8)
        ctypes.memmove(x.data_ptr(), bytes(n // 8 for n in range(2048)), 2048)  # some equal any poison
        x.sum()
        x = torch.empty(3)
        (ctypes.c_float * 3).from_address(x.data_ptr())[:] = 1, float("nan"), 2
        x.nansum()
        x = torch.empty(3, dtype=torch.bool)
        ctypes.memset(x.data_ptr(), 0, 3)
        x.any()
        with torch.inference_mode():
            x = torch.nn.functional.pad(torch.vstack([torch.ones(3), torch.empty(3)]), (1, 1)).tril()
            x.masked_select(torch.ones(5, dtype=torch.bool))[:5].sum()
        torch.baddbmm(torch.empty(1, 2, 2), torch.ones(1, 2, 2), torch.ones(1, 2, 2), beta=0)
        torch.save(torch.ones(99), file := io.BytesIO())
        torch.load(io.BytesIO(file.getvalue())).sum()
    """)


@needs_torch
def test_no_everyday_float_that_is_written_from_outside_is_taken_for_poison(passes):
    passes("""
        import ctypes, torch
        bits = torch.tensor([1000.0, 10000.0]).view(torch.int32).tolist()
        every = torch.arange(*bits, dtype=torch.int32)
        x = torch.empty(len(every))
        ctypes.memmove(x.data_ptr(), every.data_ptr(), x.nbytes)
        x.max()
    """)


@needs_torch
def test_another_thread_is_recorded(blamed):
    text = """
        import threading, torch
        def work():
            torch.rand(3)  # here
        torch.ones(1)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    """
    blamed(text, "aten.rand.default")


@needs_torch
def test_threads_that_draw_in_another_order_are_blamed(blamed):
    text = f"""
        import os, threading, time, torch
        {IS_LATER}
        def work(delay):
            time.sleep(delay)
            print(torch.rand(3))  # here
        torch.manual_seed(0)
        for delay in (is_later, not is_later):
            threading.Thread(target=work, args=(delay,)).start()
    """
    assert "no other thread" in blamed(text, "aten.rand.default")["next_step"]


@needs_torch
def test_a_pool_may_give_its_tasks_to_any_thread(passes):
    passes(f"""
        import concurrent.futures, os, threading, torch
        {IS_LATER}
        torch.manual_seed(0)
        torch.rand(3)
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            done = threading.Event()
            if is_later:
                pool.submit(done.wait)
            pool.submit(torch.rand, 3).result()
            done.set()
    """)


@needs_torch
def test_a_caught_error_and_a_lazy_module_pass(passes):
    assert "aten._linalg_check_errors.default" in passes("""
        import torch
        torch.manual_seed(0)
        try:
            torch.linalg.cholesky(-torch.eye(2))
        except RuntimeError:
            torch.nn.LazyLinear(2)(torch.ones(3))
    """)


@needs_torch
def test_an_error_that_only_one_run_catches_is_blamed(blamed):
    text = f"""
        import contextlib, os, torch
        {IS_LATER}
        library = torch.library.Library("aten", "IMPL")
        library.impl("tanh", lambda x: x * (1 / is_later), "CPU")
        with contextlib.suppress(ZeroDivisionError):
            torch.ones(2).tanh()  # here
    """
    blamed(text, "aten.tanh.default")


@needs_torch
@pytest.mark.parametrize("loop", ["for batch in loader: break", "batches = iter(loader); next(batches)"])
def test_batches_that_are_fetched_ahead_and_never_used_are_no_divergence(passes, loop):
    passes(f"""
        import os, time, torch
        {IS_LATER}
        class Data(torch.utils.data.IterableDataset):
            def __iter__(self):
                for n in range(3 + 9 * torch.utils.data.get_worker_info().id):
                    time.sleep(0.2 * n * is_later)
                    yield torch.ones(3) * n
        torch.manual_seed(0)
        options = dict(num_workers=2, prefetch_factor=5, multiprocessing_context="fork")
        loader = torch.utils.data.DataLoader(Data(), **options)
        {loop}
        time.sleep(0.3)
    """)


LOADER = """
    import os, torch
    class Data(torch.utils.data.Dataset):
        def __len__(self):
            return 12
        def __getitem__(self, n):
            return torch.rand(3) * {}  # here
    if __name__ == "__main__":
        torch.manual_seed(0)
        for batch in torch.utils.data.DataLoader(Data(), 2, num_workers=2, multiprocessing_context={!r}):
            batch.sum()
"""


@needs_torch
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_data_loaders_workers_are_recorded(blamed, passes, method):
    assert "aten.rand.default" in passes(LOADER.format("n", method))
    blamed(LOADER.format("os.getpid()", method), "aten.mul.Tensor")


MODELS = """
    import torch
    from torch import nn
    torch.manual_seed(0)
    x = torch.randn(4, 6, 16)
    models = nn.ModuleList([nn.Transformer(16, 2, 1, 1, 32), nn.LSTM(16, 16, 2), nn.EmbeddingBag(9, 4)])
    outputs = [models[0](x, x), models[1](x)[0], models[2](torch.randint(9, (3, 5)))]
    sum(y.square().sum() for y in outputs).backward()
    torch.optim.Adam(models.parameters(), fused=True).step()
    with torch.inference_mode():
        outputs += [models[0].eval()(x, x), torch.eye(3).to_sparse() @ torch.rand(3, 3)]
    print([y.tolist() for y in (*outputs, *models.parameters())])
"""


@needs_torch
def test_pytorchs_own_models_pass_and_give_what_they_give_unrecorded(passes, recorded, tmp_path):
    passes(MODELS)
    plain = subprocess.run([PYTHON, "train.py"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert plain.stdout in recorded(MODELS)[0].stdout


@needs_torch
def test_a_launch_holds_digests_of_logical_elements_and_survives_a_crash(recorded, tmp_path):
    _, place = recorded("""
        import os, torch
        x, y = torch.tensor([[1, 3], [2, 4]]).t(), torch.tensor([[1, 2], [3, 4]])
        x.add_(y, alpha=2).sum().item(); torch.empty(2); y.view(torch.float64)  # here
        os._exit(9)
    """)
    launches = [launch for launch in entries_of(tmp_path / "a.trace", Launch) if launch.place == place]
    add, _, item, empty, view = launches[:5]
    x, y, alpha = add.arguments
    assert (add.name, x.role, x.type, x.shape, x.size) == ("aten.add_.Tensor", "buffer", "int64", (2, 2), 32)
    assert x.before == y.before == y.after != x.after
    assert (alpha.role, alpha.name, alpha.value) == ("value", "alpha", "2")
    assert (item.arguments[-1].role, item.arguments[-1].value) == ("result", "30")
    assert empty.arguments[-1].after == UNSET
    assert view.arguments[-1].after not in ("", y.after)
    assert [used.device.kind for used in entries_of(tmp_path / "a.trace", DeviceUsed)] == ["cpu"]


@needs_torch
def test_what_cannot_be_seen_is_said_and_the_program_runs_on(cli, tmp_path):
    text = """
        import threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        import torch
        x, graphs = torch.ones(3), []
        torch.compile(lambda x: x.sin() + 1, backend=lambda graph, _: graphs.append(graph) or graph)(x)
        assert len(graphs) == 1
        torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x - 1, (x,))
        torch.nested.nested_tensor([x, x[:2]], layout=torch.jagged).sin()
        torch.jit.trace(torch.nn.ReLU(), x)(x)
        options = dict(num_workers=2, in_order=False, multiprocessing_context="fork")
        list(torch.utils.data.DataLoader([0], generator=torch.manual_seed(0), **options))
        print("the end")
    """
    written(tmp_path, text)
    outcome = cli("trace", "--torch", "--json", "--", PYTHON, "train.py")
    assert (outcome.returncode, outcome.stderr.count("the end")) == (3, 2)
    for words in ("a thread was already", "torch.compile", "operator cond", "NestedTensor", "TorchScript"):
        assert words in str(outcome.json["unchecked"])
    assert "in_order=False" in str(outcome.json["unchecked"])


BLOCK = """
    import multiprocessing, os, sys, threading, conformance, torch
    def work():
        torch.ones(2).cos()
    if __name__ == "__main__":
        torch.manual_seed(int(sys.argv[2]))
        before = dict(os.environ), threading.Thread.start
        torch.ones(1).tan()
        with conformance.record_torch(sys.argv[1]):
            torch.empty(3)
            torch.rand(3).sum()  # here
            processes = [multiprocessing.get_context(method).Process for method in ("fork", "spawn")]
            for kind in (threading.Thread, *processes):
                (worker := kind(target=work)).start()
                worker.join()
        torch.ones(1).tan()
        assert before == (dict(os.environ), threading.Thread.start)
"""


@needs_torch
def test_the_records_of_blocks_are_compared(cli, with_both, tmp_path):
    for name, seed in (("a", "1"), ("b", "1"), ("c", "2")):
        done, place = with_both(BLOCK, name, seed)
        assert done.returncode == 0, done.stderr
    launches = entries_of(tmp_path / "a", Launch)
    assert {each.thread for each in launches if each.name == "aten.cos.default"} == {"1.2", "2.1", "3.1"}
    assert "aten.tan.default" not in {launch.name for launch in launches}
    assert cli("compare", "a", "b").returncode == 0
    outcome = cli("compare", "a", "c", "--json")
    first = outcome.json["results"][0]
    assert (outcome.returncode, first["op"]) == (1, "aten.rand.default")
    assert place in first["message"]


@needs_torch
def test_a_block_that_raises_or_leaves_a_child_running_says_so(with_both, tmp_path):
    done, _ = with_both("""
        import multiprocessing, time, conformance, torch
        with conformance.record_torch("a"):
            multiprocessing.get_context("fork").Process(target=time.sleep, args=(60,), daemon=True).start()
            torch.ones(2) + torch.ones(3)
    """)
    assert "RuntimeError: The size of tensor" in done.stderr
    assert entries_of(tmp_path / "a", Launch)[-1].arguments[-1].value == "RuntimeError"
    assert entries_of(tmp_path / "a", End)[0].status == 1
    assert "still running" in entries_of(tmp_path / "a", Unseen)[0].cause
