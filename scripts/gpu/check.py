"""Run the GPU tests and benchmarks, going on past failures, and write one JSON file.

With a bundle from scripts/gpu/bundle.py it needs only torch, Triton and a compiler. Without one it
installs nothing, and leaves out what this interpreter cannot run.
"""

import argparse
import importlib.util
import json
import math
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from overlay import SOURCE, install_commands, make_overlay
from stages import Stage, end_group, rows_file, run_stage

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(1, str(ROOT))  # The package need not be installed.

from fairseq_ot.errors import UserError  # noqa: E402
from fairseq_ot.installation import gpus  # noqa: E402

BUNDLE = ROOT / "gpu-bundle"
FORMAT = 1
_CURE = "set PYTHON to an interpreter with a CUDA build of torch and with triton"
# These would change what is tested.
_UNSET = ("TRITON_INTERPRET", "FAIRSEQ_OT_NO_KERNELS")
_UNSET += (*gpus.WITHOUT_CUDNN_ATTENTION,)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/gpu.sh", description=__doc__)
    add = parser.add_argument
    add("--bundle", type=Path, metavar="DIR", help="default: gpu-bundle in the clone, if it exists")
    add("--out", type=Path, default=ROOT / "runs" / "gpu.json", help="default: runs/gpu.json")
    add("--minutes", type=float, default=9.5, help="stop within this time (default: 9.5)")
    add("--rehearse", action="store_true", help="everything at a tiny size; needs no GPU")
    args = parser.parse_args()
    args.bundle = args.bundle or (BUNDLE if BUNDLE.exists() else None)
    if args.bundle and not (
        (args.bundle / SOURCE).is_file() and any(args.bundle.glob("pip-*.whl"))
    ):
        sys.exit(f"{args.bundle} is not a bundle; make one with scripts/gpu/bundle.py")
    if not 0 < args.minutes < math.inf:
        sys.exit(f"--minutes is {args.minutes}; give a number above 0")
    args.bundle, args.out = args.bundle and args.bundle.resolve(), args.out.resolve()
    return args


def describe_machine(rehearse: bool) -> dict[str, Any]:
    for name in "torch", "triton":
        if importlib.util.find_spec(name) is None:
            sys.exit(f"{sys.executable} has no {name}; {_CURE}")
    import torch
    import triton

    try:
        gpus.require_usable_gpus()
    except UserError as error:
        sys.exit(str(error))
    if not (torch.cuda.is_available() or rehearse):
        sys.exit(f"torch {torch.__version__} sees no CUDA device; on a machine with one, {_CURE}")
    return {
        "gpus": [torch.cuda.get_device_name(n) for n in range(torch.cuda.device_count())],
        "driver": next((gpu.driver for gpu in gpus.find_gpus()), None),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "triton": triton.__version__,
    }


def plan(args: argparse.Namespace, work: Path, start: float, machine: dict) -> list[list[Stage]]:
    """Groups of stages. Checks share the GPU; whatever is timed has it alone."""
    python = make_overlay(work / "venv") if args.bundle else Path(sys.executable)

    def stage(name: str, share: float, *arguments: object, **environment: str) -> Stage:
        """It must end when this share of the whole time has passed."""
        return Stage(name, [[python, *arguments]], start + share * 60 * args.minutes, environment)

    def benchmark(name: str, share: float, script: str, *arguments: str) -> Stage:
        flags = ["--rows", rows_file(name, work), *arguments, *["--tiny"] * args.rehearse]
        return stage(name, share, f"scripts/benchmarks/{script}", *flags)

    def recipe(name: str, *arguments: str) -> Stage:
        run = ["-m", "fairseq_ot", "run", "--smoke", "--out", work / name]
        return stage(name, 0.48, *run, *arguments)

    def kernels(name: str, *tests: str) -> Stage:
        chosen = ["unequal_masses"] if args.rehearse else tests
        arguments = "tests/transport/gpu_checks.py", "-v", *(f"-k{each}" for each in chosen)
        return stage(name, 0.3, *arguments, TRITON_INTERPRET=str(int(not machine["gpus"])))

    # Most of their time is Triton compiling, on one core each.
    first = [
        kernels("kernels-long", "Kernels.test_strips"),
        kernels("kernels-wide", "OnRealDevices.test_strips"),
        kernels("kernels-tiles", "*Kernels.test_[!s]*", "OnRealDevices.test_every"),
        kernels("kernels-calls", "*OnRealDevices.test_[!es]*", "test_short_and_long"),
    ]
    if args.bundle:
        commands = install_commands(python, args.bundle, ROOT)
        cache = os.environ.get("FAIRSEQ_OT_CACHE") or str(work / "cache")
        offline = {"PIP_NO_INDEX": "1", "FAIRSEQ_OT_CACHE": cache}
        first.append(Stage("install", commands, start + 0.3 * 60 * args.minutes, offline))

    pytest = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    if not machine["gpus"] and not machine["cuda"]:  # The simulator needs a CPU build of torch.
        pytest += ["-p", "tests.device.simulator"]
    pytest += [
        "-k",
        "order-agnostic or sfot-c-fp16 or first_update or clipped or serves",
    ] * args.rehearse
    synthetic = "data.corpus=synthetic", "data.source=de", "data.target=en", "data.subwords=none"
    optimizer = "tests/device/test_optimizer.py"
    checks = [
        stage("update-graphs", 0.48, *pytest, "tests/device/test_update_graphs.py"),
        stage("rollout-graphs", 0.48, *pytest, "tests/device/test_rollout_graphs.py"),
        stage("criterions", 0.48, *pytest, "tests/device/test_steps.py", optimizer),
        stage("commands", 0.48, *pytest, "tests/device/test_commands.py"),
        recipe("recipe", "demo", "--methods", "sfot-c"),
        recipe(
            "nat-recipe",
            "configs/common/small_nat.yaml",
            "--methods",
            "nat-ot",
            "--set",
            *synthetic,
        ),
    ]
    few = "--criterions", "sfot", "lexical_ot", "tfot", "chunked_cross_entropy"
    return [
        first,
        checks,
        [benchmark("steps-fp16", 0.76, "gpu_steps.py")],
        [benchmark("steps-lstm", 0.86, "gpu_steps.py", "--model", "lstm", "--lengths", "25", *few)],
        [benchmark("losses", 0.92, "gpu_losses.py")],
        [
            benchmark(
                "steps-float32", 1, "gpu_steps.py", "--precision=float32", "--lengths=25", *few
            )
        ],
    ]


def lacking(stage: Stage) -> str | None:
    """What this interpreter lacks for a stage, if there is no bundle to provide it."""
    needs = [] if stage.name.startswith(("kernels", "losses")) else ["fairseq"]
    needs += ["pytest"] * ("pytest" in stage.commands[0])
    return next((name for name in needs if importlib.util.find_spec(name) is None), None)


def run_groups(
    groups: list[list[Stage]], args: argparse.Namespace, work: Path, report: dict
) -> None:
    running: set[int] = set()

    def outcome(stage: Stage) -> dict[str, Any]:
        if not args.bundle and (name := lacking(stage)):
            return {"status": "left out", "seconds": 0, "output": f"no {name}; bring a bundle"}
        return run_stage(stage, work, running)

    with ThreadPoolExecutor(max(map(len, groups))) as threads:
        try:
            for group in groups:
                for stage, result in zip(group, threads.map(outcome, group), strict=True):
                    report["stages"][stage.name] = result
                    save(report, args.out)
                    print(
                        f"{stage.name}: {result['status']}, {result['seconds']:.0f} s", flush=True
                    )
                    if result["status"] != "passed" or result["rows"]:
                        print(result["output"], flush=True)
        finally:
            for process_group in list(running):
                end_group(process_group)


def save(report: dict[str, Any], path: Path) -> None:
    partial = path.with_name(f"{path.name}.partial")
    partial.write_text(json.dumps(report, indent=1) + "\n", encoding="utf-8")
    partial.replace(path)


def main() -> None:
    start, args = time.monotonic(), parse_arguments()
    for name in _UNSET:
        os.environ.pop(name, None)
    report = {"format": FORMAT, "rehearsal": args.rehearse}
    report |= {"machine": describe_machine(args.rehearse), "stages": {}}
    try:
        args.out.parent.mkdir(parents=True, exist_ok=True)
        save(report, args.out)
    except OSError as error:
        sys.exit(f"cannot write {args.out} ({error.strerror}); give --out another file")
    os.chdir(ROOT)
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    os.environ |= {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    work = Path(tempfile.mkdtemp(prefix="fairseq-ot-gpu-"))
    try:
        run_groups(plan(args, work, start, report["machine"]), args, work, report)
    except KeyboardInterrupt:
        sys.exit(f"interrupted; what had finished is in {args.out}")
    finally:
        shutil.rmtree(work, ignore_errors=True)
    print(f"Results: {args.out}")
    sys.exit(
        any(each["status"] not in ("passed", "left out") for each in report["stages"].values())
    )


if __name__ == "__main__":
    main()
