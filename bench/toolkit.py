"""What gpubox adds to another engine's start, on this machine's GPU or else on a made-up one."""

import json
import os
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from support.box import BUILD, Namespaces, make_public_directory, remove_directory
from support.engines import PATH, Client, Dockerd, isolate_engines, make_gpu_host, make_spec
from support.images import Layer, shell_image

GPUBOX = str(BUILD / "gpubox")


def compare(
    cases: dict[str, list[str]], runs: int, prepare: Callable[[], None] = lambda: None
) -> None:
    samples: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(runs):
        for name, command in cases.items():
            prepare()
            start = time.perf_counter()
            subprocess.run(command, env={"PATH": PATH}, stdout=subprocess.DEVNULL, check=True)
            samples[name].append((time.perf_counter() - start) * 1000)
    first = statistics.median(next(iter(samples.values())))
    for name, times in samples.items():
        median = statistics.median(times)
        print(
            f"  {name:36} {median:7.2f} ms  ({median - first:+.2f} ms, {median / first - 1:+.0%})"
        )


def time_the_shim(holder: Namespaces, home: Path) -> None:
    """Over a runtime that does nothing, and on a fresh overlay each time, as an engine gives it."""
    holder.sh("mkdir /etc/nvidia-container-runtime")
    settings = Path(f"/proc/{holder.process.pid}/root/etc/nvidia-container-runtime/config.toml")
    settings.write_text('[nvidia-container-runtime]\nruntimes = ["true"]\n')
    spec = json.dumps(make_spec("true", ["NVIDIA_VISIBLE_DEVICES=all"]))

    def prepare() -> None:
        (home / "config.json").write_text(spec)
        holder.sh(f"""cd {home}; ! mountpoint -q rootfs || umount rootfs
            rm -rf upper work; mkdir -p upper work rootfs
            mount -t overlay root -o lowerdir=image,upperdir=upper,workdir=work rootfs""")

    create = [*holder.prefix, GPUBOX, "runtime", "create", "-b", str(home), "bench"]
    generate = [*holder.prefix, GPUBOX, "cdi", "generate"]
    compare(
        {
            "a runtime that does nothing": [*holder.prefix, "true"],
            "the shim over it": create,
            "cdi generate": generate,
        },
        50,
        prepare,
    )
    settings.unlink()


def time_docker(holder: Namespaces, home: Path) -> None:
    gpubox = Client(holder, GPUBOX)
    gpubox("configure", "links", "--directory=/run/bin")
    gpubox("configure", "docker", "--cdi")
    gpubox("cdi", "generate", "--output=/etc/cdi/nvidia.yaml")
    with Dockerd(holder, home, "overlay2") as docker:
        docker("import", home / "image.tar", "bench")
        run = [*docker.command, "run", "--rm", "--net=host", "-e", "NVIDIA_VISIBLE_DEVICES=all"]
        ways = {
            "no GPU": "--runtime=runc",
            "--gpus all": "--gpus=all",
            "--runtime=nvidia": "--runtime=nvidia",
        }
        if int(docker("version", "-f", "{{.Server.Version}}").split(b".")[0]) >= 25:
            ways["CDI"] = "--device=nvidia.com/gpu=all"
        compare(
            {f"docker run, {name}": [*run, way, "bench", "true"] for name, way in ways.items()}, 15
        )


def under_engines() -> None:
    if os.getuid() != 0:
        print("\nSkipped the toolkit's benchmarks: they need root.")
        return
    real = os.path.exists("/dev/nvidiactl")
    home, holder = make_public_directory(), Namespaces()
    print(f"\nIn the place of NVIDIA's toolkit, with a {'real' if real else 'made-up'} GPU")
    try:
        isolate_engines(holder)
        if not real:
            make_gpu_host(holder, home / "host")
        (home / "image").mkdir()
        cache = Layer().file("etc/ld.so.cache", Path("/etc/ld.so.cache").read_bytes())
        for tar in shell_image(cache).tars:
            subprocess.run(["tar", "-xC", home / "image"], input=tar, check=True)
        subprocess.run(["tar", "-cf", home / "image.tar", "-C", home / "image", "."], check=True)
        time_the_shim(holder, home)
        if shutil.which("dockerd"):
            time_docker(holder, home)
    finally:
        holder.close()
        remove_directory(home)
