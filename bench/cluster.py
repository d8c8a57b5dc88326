"""Ranks beside bare processes, and one-file images beside Apptainer's."""

import os
import shutil
import statistics
from pathlib import Path

from engines import Gpubox, fresh, measure
from mpi_link import compare_links
from support.box import BUILD, ROOT
from support.hosts import TRIPLET
from support.real_images import (
    ENVIRONMENTS,
    WORK,
    busybox_layer,
    directory_layer,
    mpi_layer,
    push_layers,
)
from support.registry import Registry

RUNS = 41


def ranks() -> None:
    if not shutil.which("mpicc.openmpi") or not shutil.which("mpiexec.mpich"):
        print("\nSkipped the ranks: they need Open MPI, its compiler and MPICH.")
        return
    with Registry(WORK / "registry") as registry, fresh(Gpubox) as gpubox:
        image, folder = push_layers(registry, "mpi", [mpi_layer("openmpi")]), gpubox.home / "mpi"
        folder.mkdir()
        measure("mpicc.openmpi", "-O2", ROOT / "tests/mocks/exchange.c", "-o", folder / "exchange")
        gpubox("pull", image)
        run = [f"{BUILD}/gpubox", "run", f"-v{folder}:{folder}"]
        ways = {
            "bare": [],
            "containers": [*run, image],
            "host's libs": [*run, f"-v/usr/lib/{TRIPLET}:/usr/lib/{TRIPLET}:ro", image],
            "bare, again": [],
        }
        compare_links(ways, folder / "exchange", gpubox.env)
        # Open MPI 4's mpirun can hang when many ranks end at once, also with no container.
        print("Starting 64 ranks of `true` with MPICH's mpiexec")
        for name, prefix in [("bare", []), ("containers", [*run, "--as-rank", image])]:
            command = ["mpiexec.mpich", "-n", "64", *prefix, "true"]
            seconds = [measure(*command, env=gpubox.env).seconds for _ in range(RUNS)]
            print(f"  {name:12} {statistics.median(seconds):.2f} s")


def one_file(directory: Path) -> None:
    apptainer = shutil.which("apptainer", path=f"{os.environ['PATH']}:{ENVIRONMENTS}/apptainer/bin")
    with Registry(WORK / "registry") as registry, fresh(Gpubox) as gpubox:
        image = push_layers(registry, "bench", [busybox_layer(), directory_layer(directory)])
        file = gpubox.home / "image.sqsh"
        print(f"\nFrom an empty store to a one-file image: {directory}")
        ours = gpubox("export", image, "-o", file).seconds
        print(f"  {'gpubox export':22} {ours:6.2f} s  {file.stat().st_size / 1e9:.2f} GB")
        run: list[str | Path] = ["run", "--rm", "--network=host", file, "true"]
        start = statistics.median(gpubox(*run).seconds for _ in range(RUNS))
        print(f"  {'a start from the file':22} {start * 1000:6.1f} ms")
        print(f"  {'unpacking it':22} {gpubox('load', '-i', file).seconds:6.2f} s")
        if not apptainer:
            print("Skipped Apptainer: it is not on PATH.")
            return
        file = gpubox.home / "image.sif"
        env = {"PATH": f"{Path(apptainer).parent}:{os.environ['PATH']}", "HOME": str(gpubox.home)}
        env["APPTAINER_CACHEDIR"] = env["APPTAINER_TMPDIR"] = str(gpubox.home)
        os.sync()
        theirs = measure(
            apptainer, "pull", "--no-https", file, f"docker://{image}", env=env
        ).seconds
        print(
            f"  {'apptainer pull':22} {theirs:6.2f} s  {file.stat().st_size / 1e9:.2f} GB"
            f"  gpubox is {theirs / ours:.1f}x as fast"
        )
