"""A warm `run --rm IMAGE true`, from the start of the process to its end."""

import os
import shutil
import statistics
import subprocess
import time

from engines import Gpubox, fresh, measure
from support.box import BUILD
from support.hosts import Host
from support.images import Layer, shell_image

RUNS = 200
QUIET = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]


def milliseconds(command: list[str], env: dict[str, str]) -> float:
    # The kernel takes namespaces down after a process has gone; no run should pay for the last.
    time.sleep(0.02)
    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(command[0], command, env, file_actions=QUIET), 0)
    assert status == 0, command
    return (time.perf_counter() - start) * 1000


def warm_start() -> None:
    with fresh(Gpubox) as gpubox:
        with open("/etc/ld.so.cache", "rb") as cache:  # so that there is a real one to merge
            image = shell_image(Layer().file("etc/ld.so.cache", cache.read()))
        (gpubox.home / "image.tar").write_bytes(image.archive("start"))
        gpubox("load", "-i", gpubox.home / "image.tar")
        host = Host(gpubox.home / "host").root
        root = gpubox.home / "root"
        root.mkdir()
        (gpubox.home / "base.tar").write_bytes(image.tars[0])
        measure("tar", "-xf", gpubox.home / "base.tar", "-C", root)

        def run(*options: str, sysroot: bool = False) -> list[str]:
            prefix = [f"--sysroot={host}"] if sysroot else []
            return [str(BUILD / "gpubox"), *prefix, "run", "--rm", *options, "start", "true"]

        real = os.path.exists("/dev/nvidiactl")
        cases = {
            "no GPU": run("--network=host", "--gpus=none"),
            "a made-up GPU": run("--network=host", "--gpus=all", sysroot=True),
            **({"this machine's GPU": run("--network=host", "--gpus=all")} if real else {}),
            "GPU, --network none": run("--network=none", "--gpus=all", sysroot=not real),
            "GPU, default network": run("--gpus=all", sysroot=not real),
        }
        if shutil.which("bwrap"):
            cases["bubblewrap, no GPU"] = [
                *["bwrap", "--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts"],
                *["--bind", str(root), "/", "--proc", "/proc", "--dev", "/dev"],
                *["--ro-bind", "/sys", "/sys", "/bin/true"],
            ]
        for name, command in list(cases.items()):
            if complaint := subprocess.run(command, env=gpubox.env, capture_output=True).stderr:
                print(f"Skipped the start with {name}: {complaint.decode().strip()}")
                del cases[name]
        time.sleep(1)  # the load's sync
        samples: dict[str, list[float]] = {name: [] for name in cases}
        for _ in range(RUNS):
            for name, command in cases.items():
                samples[name].append(milliseconds(command, gpubox.env))
    print(
        f"\nWarm start, on the host's network unless it says otherwise: {RUNS} runs each, in turn"
    )
    for name, times in samples.items():
        slow = statistics.quantiles(times, n=10)[-1]
        print(f"  {name:22} {statistics.median(times):6.2f} ms  (90% within {slow:.2f})")
