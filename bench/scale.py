"""Each command on a usual input and on one ten times the size: does its cost grow faster?"""

import io
import tarfile
import time
from collections.abc import Callable, Iterator

from engines import Cost, Gpubox, fresh, measure
from support.box import BUILD
from support.images import Image, Layer, busybox_tar, shell_image
from support.real_images import WORK
from support.registry import Registry
from support.server import Server

RUN = "run --rm --network=host"
Preparation = Callable[[Gpubox, int, str], Iterator[str]]


def load(gpubox: Gpubox, image: Image, name: str = "big") -> str:
    archive = gpubox.home / "image.tar"
    archive.write_bytes(image.archive(name))
    return f"load -i {archive}"


def life_of_an_image(gpubox: Gpubox, image: Image, registry: str) -> Iterator[str]:
    yield load(gpubox, image)
    yield from [f"{RUN} big true", "inspect big", "check --gpu=H100 big", "df", "verify"]
    gpubox("run", "--name=job", "--network=host", "big", "touch", "/new")
    yield from ["commit job newer", f"cp job:/new {gpubox.home}", "save -o /dev/null big"]
    yield from [f"push big {registry}/scale", "share big", "rm job", "rmi big newer", "prune"]
    yield f"pull {registry}/scale"


def layers(gpubox: Gpubox, count: int, registry: str) -> Iterator[str]:
    def layer(number: int) -> Layer:
        made = Layer().file(f"usr/lib/lib{number}.so", bytes(1000))
        return made.whiteout(f"opt/{number - 1}").file(f"opt/{number}/file", b"")

    yield from life_of_an_image(gpubox, shell_image(*map(layer, range(count - 1))), registry)


def files(gpubox: Gpubox, count: int, registry: str) -> Iterator[str]:
    tar = io.BytesIO()
    for number in range(count):
        tar.write(tarfile.TarInfo(f"data/{number // 1000}/{number}").tobuf(tarfile.USTAR_FORMAT))
    yield from life_of_an_image(
        gpubox, Image(busybox_tar(), tar.getvalue() + bytes(1024)), registry
    )


def images(gpubox: Gpubox, count: int, _: str) -> Iterator[str]:
    for number in range(count):
        own = Layer().file("number", str(number).encode())
        gpubox(*load(gpubox, Image(own), f"team/image{number}").split())
    yield load(gpubox, shell_image())
    gpubox("run", "--name=job", "--network=host", "big", "true")
    yield from ["images", "images --json", "inspect big", f"{RUN} big true", "start -a job", "df"]
    yield from [
        "tag big other",
        "verify",
        "rmi " + " ".join(f"team/image{n}" for n in range(count // 2)),
    ]
    yield "prune --all --local"


def volumes(gpubox: Gpubox, count: int, _: str) -> Iterator[str]:
    gpubox(*load(gpubox, shell_image()).split())
    mounts = " ".join(f"-vvolume{number}:/data/{number}" for number in range(count))
    yield from [f"{RUN} {mounts} big true", f"run --network=host {mounts} big true"]
    yield from ["volume ls --json", "df", "prune --containers --volumes"]


def gpus(gpubox: Gpubox, count: int, _: str) -> Iterator[str]:
    gpubox(*load(gpubox, shell_image()).split())
    root = Server(gpubox.home / "host", count).root
    gpubox.env.update(GPUBOX_SYSROOT=str(root), GPUBOX_SYSROOT_RUN="1", MOCK_NVML=f"{root}/facts")
    yield from [f"{RUN} big true", f"{RUN} --gpus=free:{count // 2} big true", "gpus"]
    yield from ["gpus --topology", "cdi generate", "doctor --no-cuda", "setup"]


def costs_of(prepare: Preparation, count: int, registry: str) -> list[tuple[str, Cost]]:
    with fresh(Gpubox) as gpubox:
        gpubox.env["GPUBOX_SHARED_STORE"] = str(gpubox.home / "shared")
        # A child of ours would start with our own peak.
        peak = gpubox.home / "peak"
        words = ["time", "--quiet", "--format=%M", f"--output={peak}", str(BUILD / "gpubox")]
        costs = []
        for line in prepare(gpubox, count, registry):
            time.sleep(0.5)  # for what the last command left to the background
            allowed = line.startswith(("doctor", "check", "setup"))
            cost = measure(*words, *line.split(), env=gpubox.env, allowed=allowed)
            costs.append((line, Cost(cost.seconds, int(peak.read_text()) / 1024)))
        return costs


def every_command() -> None:
    sizes: list[tuple[Preparation, int, int]] = [(layers, 13, 127), (files, 10**5, 10**6)]
    sizes += [(images, 100, 1000), (volumes, 20, 200), (gpus, 2, 16)]
    with Registry(WORK / "registry") as registry:
        for prepare, small, large in sizes:
            print(
                f"\n{f'{small:,} and {large:,} {prepare.__name__}':32} once each: ms, and peak MiB"
            )
            both = [costs_of(prepare, count, registry.host) for count in (small, large)]
            for (line, first), (_, second) in zip(*both, strict=True):
                times = f"{first.seconds * 1000:8.0f}{second.seconds * 1000:8.0f}"
                print(f"  {line[:28]:30}{times}  {second.peak_mib:6.0f}")
