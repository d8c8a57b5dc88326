"""Runs the benchmarks. docs/performance.md describes them."""

import argparse
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path

import cluster
import daily
import diagnosis
import gpu_figures
import matmul
import pull
import push
import scale
import start
import toolkit

DEFAULT_PARTS = ["start", "pull", "links", "commands", "sharing", "diagnosis", "toolkit"]
DEFAULT_PARTS += ["ranks", "export", "daily", "gpus", "shared", "push", "matmul", "selftest"]


def default_directories() -> list[Path]:
    """Few huge files, and many small ones."""
    if sys.prefix != sys.base_prefix:
        return [Path(sys.prefix)]
    libraries = Path("/usr/local/cuda")
    return [libraries if libraries.exists() else Path("/usr/lib"), Path("/usr/share")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(DEFAULT_PARTS)}, large, scale")
    parser.add_argument("--files", action="append", type=Path, help="make an image of this folder")
    parser.add_argument("--runs", type=int, default=3, help="of each pull; rivals get half")
    options = parser.parse_args()
    directories = options.files or default_directories()

    def pull_each() -> None:
        for directory in directories:
            pull.against_rivals(directory, options.runs)

    parts: dict[str, Callable[[], None]] = {
        "start": start.warm_start,
        "pull": pull_each,
        "push": lambda: push.against_rivals(directories[0], options.runs),
        "selftest": gpu_figures.against_pytorch,
        "links": lambda: pull.over_slow_links(directories[0]),
        "commands": lambda: pull.other_commands(directories[0]),
        "sharing": lambda: pull.rebuilt_layer(directories[0]),
        "large": lambda: pull.large_image(directories[0]),
        "diagnosis": lambda: diagnosis.doctor_and_check(directories[0]),
        "toolkit": toolkit.under_engines,
        "ranks": cluster.ranks,
        "export": lambda: cluster.one_file(directories[0]),
        "scale": scale.every_command,
        "daily": daily.containers,
        "gpus": daily.gpus,
        "shared": lambda: daily.shared_image(directories[0]),
        "matmul": matmul.matrix_product,
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no benchmark {unknown.pop()}")
    print(f"{len(os.sched_getaffinity(0))} cores, Linux {platform.release()}")
    for name in options.parts or DEFAULT_PARTS:
        parts[name]()


if __name__ == "__main__":
    main()
