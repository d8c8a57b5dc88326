"""The link between two ranks of Open MPI, for several ways to start them.

A virtual machine's cores move on their host, which can triple the latency from one second to the
next. So one job of each kind is alive at once, and they measure in turns of a few milliseconds.
"""

import contextlib
import os
import random
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

MPIRUN = ["mpirun.openmpi", "--allow-run-as-root", "--mca", "plm_rsh_agent", "false", "-np", "2"]
LAUNCHES = 201
TURNS = 5

Figures = list[float]  # seconds for 8 bytes, and bytes a second for 1 MiB


@contextlib.contextmanager
def job(prefix: list[str], program: Path, env: dict[str, str]) -> Iterator[Callable[[], Figures]]:
    """Yields the function that gives the job a turn."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(dir=program.parent))
        pipes = [f"{folder}/{rank}" for rank in range(2)]
        for pipe in pipes:
            os.mkfifo(pipe)
        command = [*MPIRUN, *prefix, str(program), *pipes]
        process = stack.enter_context(subprocess.Popen(command, env=env, stdout=subprocess.PIPE))
        # Opened for writing alone, they would wait for ranks that may never start.
        ranks = [stack.enter_context(open(pipe, "r+b", buffering=0)) for pipe in pipes]

        def turn() -> Figures:
            assert process.stdout
            for rank in ranks:
                rank.write(b".")
            return [float(word) for word in process.stdout.readline().split()]

        if not turn():
            raise RuntimeError(f"{command} failed")
        yield turn


def launch(
    ways: dict[str, list[str]], program: Path, env: dict[str, str]
) -> dict[str, list[Figures]]:
    results: dict[str, list[Figures]] = {name: [] for name in ways}
    with contextlib.ExitStack() as stack:
        names = random.sample(list(ways), len(ways))
        turns = {name: stack.enter_context(job(ways[name], program, env)) for name in names}
        for _ in range(TURNS):
            for name in random.sample(names, len(names)):
                results[name].append(turns[name]())
    return results


def gap(ratios: list[float]) -> str:
    """Their median, and the ranks between which the true one lies 19 times in 20."""
    ratios, middle, reach = sorted(ratios), len(ratios) // 2, round(len(ratios) ** 0.5)
    low, median, high = (ratios[middle + step] - 1 for step in (-reach, 0, reach))
    return f"{median:+.1%} ({low:+.1%} to {high:+.1%})"


def compare_links(ways: dict[str, list[str]], program: Path, env: dict[str, str]) -> None:
    """Each way is set beside the first, turn by turn."""
    print(f"\nTwo ranks of Open MPI on one node: {LAUNCHES} launches of {TURNS} turns")
    launches = [launch(ways, program, env) for _ in range(LAUNCHES)]
    first = next(iter(ways))
    for figure, (title, scale) in enumerate([("8 bytes, in ns", 1e9), ("1 MiB, in GB/s", 1e-9)]):
        for name in ways:
            usual = statistics.median(turn[figure] for one in launches for turn in one[name])
            ratios = [
                statistics.median(
                    own[figure] / other[figure]
                    for own, other in zip(one[name], one[first], strict=True)
                )
                for one in launches
            ]
            note = "" if name == first else gap(ratios)
            print(f"  {title:16}{name:14}{usual * scale:7.2f}  {note}")
