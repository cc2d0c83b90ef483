"""Timing, peak memory and Markdown tables, shared by the benchmarks."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence


def interleaved_times(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int = 7,
    clock: Callable[[], float] = time.perf_counter,
    summary: Callable[[list[float]], float] = statistics.median,
    warm_up: bool = True,
) -> dict[str, float]:
    """Each contender's seconds per call, by default the median, after one call to warm up.

    The contenders take turns, and the first place rotates, so that a change in the machine's load
    falls on all alike and their ratios hold. On a busy machine, pass `time.process_time`.
    """
    names = list(contenders)
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for call in contenders.values() if warm_up else ():
        call()
    for round_number in range(rounds):
        first = round_number % len(names)
        for name in names[first:] + names[:first]:
            start = clock()
            contenders[name]()
            seconds[name].append(clock() - start)
    return {name: summary(times) for name, times in seconds.items()}


def peak_tensor_bytes(call: Callable[[], object]) -> int:
    """The most memory that PyTorch's CPU allocator held for `call` at any one moment.

    This counts allocations, not pages, so it is exact and repeatable. Tensors that existed
    before the call are left out.
    """
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda e: e.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print("| " + " | ".join(header) + " |")
    print("|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()
