"""What is particular to the compiled kernel: instruction sets, threads, forks and its absence."""

import os
import signal
import subprocess
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import torch

from fairseq_ot.transport import kernels, reference, sinkhorn_divergence
from fairseq_ot.transport.costs import COSTS
from fairseq_ot.transport.kernels import cpu, pool
from fairseq_ot.transport.problem import Ipot, Sinkhorn
from tests.transport.support import assert_as_promised, ragged_batch, with_gradients


def values_of(backend, cost, method):
    return lambda *batch: backend.loss(*batch, cost, method)[0]


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize("cost", COSTS)
@pytest.mark.parametrize("method", [Ipot(0.5, 50, 0.1), Sinkhorn(0.05, 1e-4, True)], ids=str)
def test_every_instruction_set_matches_the_pytorch_path(monkeypatch, cost, method):
    """The lengths and the width fall on both sides of the edges of vectors, tiles and blocks."""
    x, y, *masks = ragged_batch([1, 2, 15, 16, 17, 33, 67], [35, 4, 17, 32, 5, 1, 48], width=67)
    x, y = x / 3, y / 3  # IPOT magnifies the roundoff of large costs
    expected = with_gradients(values_of(reference, cost, method), x.double(), y.double(), *masks)
    for name in cpu.INSTRUCTION_SETS:
        monkeypatch.setattr(cpu, "instruction_set", name)
        loss = values_of(cpu, cost, method)
        assert_as_promised(with_gradients(loss, x, y, *masks), expected)
        found = with_gradients(loss, x.double(), y.double(), *masks)
        torch.testing.assert_close(found, expected, atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("ignore::fairseq_ot.transport.ConvergenceWarning")
@pytest.mark.parametrize("byte", [0xFF, 0x7F])
@pytest.mark.parametrize("cost", COSTS)
def test_the_scratch_memory_is_written_before_it_is_read_and_not_overrun(
    monkeypatch, loss, cost, byte
):
    batch = ragged_batch([19, 3, 33], [2, 21, 17], width=70)
    expected = with_gradients(partial(loss, cost=cost), *batch)
    guards = []

    def allocate(size):
        memory = torch.full((size + 4096,), byte, dtype=torch.uint8)
        guards.append(memory[size:])
        return memory

    monkeypatch.setattr(cpu, "_allocate", allocate)
    found = with_gradients(partial(loss, cost=cost), *batch)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
    assert len(guards) == 2 and all((guard == byte).all() for guard in guards)


@pytest.fixture(params=["torch's threads", "its own threads"])
def either_threads(request, monkeypatch):
    if request.param == "its own threads":
        monkeypatch.setattr(pool, "pool_address", lambda: 0)


@pytest.mark.skipif(sys.platform != "linux", reason="other builds of torch may have no OpenMP")
def test_torch_s_pool_is_found_but_not_used_after_a_fork(monkeypatch):
    assert pool.pool_address()
    monkeypatch.setattr(pool, "_FIRST_PROCESS", os.getppid())
    assert not pool.pool_address()


@pytest.mark.usefixtures("either_threads")
@pytest.mark.parametrize(
    ("lengths", "method"),
    [
        ([300], Ipot(0.5, 2**30)),
        ([300], Ipot(1e-6, 2**30)),
        ([300] * 3, Ipot(0.5, 2**30)),
        ([0] * 500 + [100], Ipot(0.5, 2**30)),
        ([1500], Sinkhorn(1e-7, 1e-12, True)),
    ],
    ids=["ipot", "log domain", "threads", "one long pair", "sinkhorn"],
)
def test_a_signal_stops_a_long_solve(set_threads, lengths, method):
    """These would take seconds or hours. The bound is on CPU time, which load leaves alone."""
    set_threads(2)
    batch = ragged_batch(lengths, lengths, width=8)

    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGPROF, interrupt)
    try:
        start = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, 0.05)
        with pytest.raises(KeyboardInterrupt):
            cpu.loss(*batch, "cosine", method)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
    assert time.process_time() - start < 1


@pytest.mark.usefixtures("either_threads")
def test_torch_s_thread_count_is_followed_and_changes_no_bit(monkeypatch, set_threads, loss):
    batch = ragged_batch(range(30, 62), range(62, 30, -1), width=128)
    counts, run = [], cpu._native.run
    monkeypatch.setattr(cpu._native, "run", lambda *a: (counts.append(a[3]), run(*a)))
    results = []
    for count in 1, 3:
        set_threads(count)
        results.append(with_gradients(loss, *batch))
    assert counts == [1, 1, 3, 3]
    torch.testing.assert_close(*results, atol=0, rtol=0)


def test_calls_from_several_python_threads():
    batches = [ragged_batch([40] * 8, [30] * 8, width=64, seed=seed) for seed in range(6)]
    with ThreadPoolExecutor(3) as threads:
        found = list(threads.map(lambda batch: sinkhorn_divergence(*batch), batches))
    assert all(map(torch.equal, found, (sinkhorn_divergence(*batch) for batch in batches)))


def test_forked_data_loaders_after_threaded_use(monkeypatch, set_threads):
    batch = ragged_batch([40] * 32, [30] * 32, width=128)
    set_threads(2)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)  # A loader's worker would say 1.
    expected = sinkhorn_divergence(*batch)
    loader = torch.utils.data.DataLoader(
        range(2),
        num_workers=1,
        collate_fn=lambda _: sinkhorn_divergence(*batch).tolist(),
        multiprocessing_context="fork",
        timeout=60,
    )
    assert list(loader) == [expected.tolist()] * 2


def test_the_caller_s_denormal_numbers_survive():
    sinkhorn_divergence(*ragged_batch([3], [4]))
    assert (torch.tensor(1e-30) * 1e-10).item() > 0


@pytest.mark.parametrize("real_bytes", [4, 8])
def test_the_exponential_is_accurate_and_defined_for_every_negative_number(tmp_path, real_bytes):
    source, program = Path(__file__).with_name("exp_check.c"), tmp_path / "check"
    flags = (
        f"-DREAL_BYTES={real_bytes} -DVECTOR_BYTES=16 -fsanitize=undefined -fno-sanitize-recover"
    )
    headers = f"-I{Path(cpu.__file__).with_name('native')}"
    subprocess.run(["cc", *flags.split(), headers, source, "-lm", "-o", program], check=True)
    assert 0 < float(subprocess.check_output([program])) < 2


def test_a_missing_kernel_warns_once_and_falls_back(monkeypatch, request):
    batch = ragged_batch([3], [4])
    expected = sinkhorn_divergence(*batch)
    monkeypatch.setitem(sys.modules, "fairseq_ot.transport.kernels._native", None)
    monkeypatch.delitem(sys.modules, cpu.__name__)
    kernels._load_compiled.cache_clear()
    request.addfinalizer(kernels._load_compiled.cache_clear)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.testing.assert_close(sinkhorn_divergence(*batch), expected)
    assert len(caught) == 1 and "install a C compiler" in str(caught[0].message)
    assert "install a C compiler" in kernels.describe_backends()["cpu"]
