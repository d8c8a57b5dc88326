"""The time of `gpubox selftest`, and its figures beside PyTorch's for the same work, in turn."""

import importlib.util
import json
import os
import statistics
import subprocess
import sys
import time
from typing import Any

from support.box import BUILD

ROUNDS = 5

# The same sizes, the same kind of data and the same batches as in src/selftest/worker.
PROGRAM = """
import json, math, sys, torch

def best_time(step):
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    best, spent, count = math.inf, 0, 1
    step()
    for _ in range(5):
        start.record()
        for _ in range(count):
            step()
        stop.record()
        torch.cuda.synchronize()
        seconds = start.elapsed_time(stop) / 1e3
        best, spent = min(best, seconds / count), spent + seconds
        count = max(count, min(8, math.ceil(0.01 * count / seconds)))
        if spent >= 0.1:
            break
    return best

def copy_speed(to, source):
    return to.nbytes / best_time(lambda: to.copy_(source, non_blocking=True))

speeds, n = {}, int(sys.argv[1])
first, second = torch.randint(256, (2, 2 << 30), dtype=torch.uint8, device="cuda")
for kind in ("pinned", "pageable"):
    host = torch.empty(128 << 20, dtype=torch.uint8, pin_memory=kind == "pinned")
    speeds[f"{kind}-to-host"] = copy_speed(host, first[: len(host)])
    speeds[f"{kind}-to-device"] = copy_speed(second[: len(host)], host)
speeds["device-copy"] = 2 * copy_speed(second, first)
for name, kind, steps in ("fp32", torch.float32, 1 << 23), ("fp16", torch.float16, 1 << 10):
    a, b, c = (torch.randint(-steps, steps + 1, (3, n, n), device="cuda") / steps).to(kind)
    speeds[name] = 2 * n**3 / best_time(lambda: torch.mm(a, b, out=c))
print(json.dumps(speeds))
"""


def run_selftest(*words: str) -> tuple[str, dict[str, Any]]:
    """How long it took, in words, and its figures."""
    env = {**os.environ, "PATH": f"{sys.prefix}/bin:{os.environ['PATH']}"}
    start = time.perf_counter()
    command = [str(BUILD / "gpubox"), "selftest", "--gpus=1", "--json", *words]
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=False)
    seconds = time.perf_counter() - start
    tests = json.loads(result.stdout)["tests"]
    parts = (
        f"{test['part']} {test['seconds']:.2f}"
        + ("" if test["status"] == "passed" else f" ({test['reason'] or test['status']})")
        for test in tests
    )
    figures = {figure["name"]: figure for test in tests for figure in test["figures"]}
    return f"{seconds:.2f} s, exit status {result.returncode}: {', '.join(parts)}", figures


def against_pytorch() -> None:
    if not os.path.exists("/dev/nvidiactl") or not importlib.util.find_spec("torch"):
        print("\nSkipped selftest: it needs a GPU, and a Python with PyTorch.")
        return
    print("\nselftest, every part")
    ours, theirs = [], []
    for _ in range(ROUNDS):
        times, figures = run_selftest()
        print(f"  {times}")
        side = figures["fp32"]["detail"].split()[-1]
        ours.append(figures)
        theirs.append(json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM, side])))

    print(f"  Medians of {ROUNDS}, in 10^9 bytes or operations a second, with their ranges")
    for name in theirs[0]:
        sides = [run[name]["value"] / 1e9 for run in ours], [run[name] / 1e9 for run in theirs]
        own, other = (f"{statistics.median(s):.1f} ({min(s):.1f} to {max(s):.1f})" for s in sides)
        gap = statistics.median(sides[0]) / statistics.median(sides[1]) - 1
        print(f"  {name:<20}{own:<34}PyTorch {other:<34}{gap:+.1%}")
    copy = statistics.median(run["kernel-copy"]["value"] for run in ours)
    rated = ours[0]["kernel-copy"]["rated"]
    print(f"  kernel-copy {copy / 1e9:.1f}: {copy / rated:.1%} of the memory's rating")
    plain = run_selftest("matmul", "--plain")[1]
    for name in ("fp32", "fp16"):
        print(f"  {name} by the plain kernel: {(plain[name]['value'] or 0) / 1e9:.0f}")
