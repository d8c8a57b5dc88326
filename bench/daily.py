"""The commands of daily work: exec, ps, logs, stop and start, gpus, and a shared image."""

import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

from engines import Docker, Gpubox, fresh, measure
from start import milliseconds
from support.box import BUILD
from support.images import shell_image
from support.real_images import WORK, busybox_layer, directory_layer, push_layers
from support.registry import Registry

GPUBOX = str(BUILD / "gpubox")
TALK = "seq 500000; exec sleep 3600"


def median_of(runs: int, env: dict[str, str], *command: str) -> float:
    return statistics.median(milliseconds(list(command), env) for _ in range(runs))


def time_commands(client: list[str], env: dict[str, str], stopped: int) -> dict[str, float]:
    def call(*words: str) -> float:
        return milliseconds([*client, *words], env)

    def median(*words: str) -> float:
        return median_of(21, env, *client, *words)

    run = ["run", "--network=none", "--init"]
    call(*run, "-d", "--name=job", "daily", "sh", "-c", TALK)
    while b"500000" not in subprocess.check_output([*client, "logs", "-n1", "job"], env=env):
        time.sleep(0.1)
    times = {
        "exec": median("exec", "job", "true"),
        "ps": median("ps"),
        "logs --tail 10": median("logs", "--tail=10", "job"),
        "logs, 500,000 lines": median_of(3, env, *client, "logs", "job"),
    }
    call("rm", "-f", "job")
    times["run -d"] = call(*run, "-d", "--name=job", "daily", "sleep", "3600")
    rounds = [(call("stop", "job"), call("start", "job")) for _ in range(11)]
    times["stop"], times["start"] = map(statistics.median, zip(*rounds, strict=True))
    call("rm", "-f", "job")
    for _ in range(stopped):
        measure(*client, *run, "daily", "true", env=env)
    time.sleep(2)  # their sync
    if stopped:
        times |= {
            f"{words}, {stopped:,} stopped": median(*words.split()) for words in ["ps", "ps -a"]
        }
    return times


def containers() -> None:
    archive = WORK / "daily.tar"
    archive.write_bytes(shell_image().archive("daily"))
    with fresh(Gpubox) as gpubox:
        gpubox("load", "-i", archive)
        ours = time_commands([GPUBOX], gpubox.env, 1000)
    theirs = {}
    if os.getuid() == 0 and all(map(shutil.which, Docker.programs)):
        with fresh(Docker) as docker:
            archive.write_bytes(shell_image().tars[0])
            measure(*docker.client, "import", archive, "daily")
            theirs = time_commands(docker.client, dict(os.environ), 0)
    print(f"\nDaily work, medians in ms    gpubox {'   Docker' * bool(theirs)}")
    for name, taken in ours.items():
        print(f"  {name:24} {taken:8.1f}", f"{theirs[name]:9.1f}" if name in theirs else "")


def gpus() -> None:
    if not os.path.exists("/dev/nvidiactl"):
        print("\nSkipped gpus: this machine has no NVIDIA GPU")
        return
    env = dict(os.environ)
    print("\nThe GPUs' status: medians of 21 runs")
    for command in [[GPUBOX, "gpus"], ["nvidia-smi"], [GPUBOX, "gpus", "-L"], ["nvidia-smi", "-L"]]:
        print(f"  {' '.join(command).split('/')[-1]:24} {median_of(21, env, *command):8.1f} ms")


def shared_image(directory: Path) -> None:
    with Registry(WORK / "registry") as registry, fresh(Gpubox) as admin, fresh(Gpubox) as user:
        image = push_layers(registry, "bench", [busybox_layer(), directory_layer(directory)])
        for each in [admin, user]:
            each.env["GPUBOX_SHARED_STORE"] = str(admin.home / "shared")
        admin("pull", image)
        run = [GPUBOX, "run", "--rm", "--net=host", "--gpus=none", image, "true"]
        print(f"\nA shared image of {directory}")
        sharing = measure(GPUBOX, "share", image, env=admin.env)
        print(f"  share                    {sharing.seconds:8.1f} s")
        print(f"  a user's first start     {measure(*run, env=user.env).seconds:8.1f} s")
        print(f"  later ones               {median_of(21, user.env, *run):8.1f} ms")
        for name, each in [("the administrator's disk", admin), ("each user's", user)]:
            print(f"  {name:24} {each.disk_mib():8} MiB")
