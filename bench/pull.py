"""From an empty store until `true` has run: time, memory and disk, beside the rivals."""

import hashlib
import statistics
import time
import urllib.request
from pathlib import Path

from engines import Docker, Engine, Gpubox, fresh, rivals
from link import Link
from support.real_images import WORK, busybox_layer, directory_layer, push_layers, repeated_layer
from support.registry import Registry


def download_seconds(host: str, digest: str) -> float:
    """One connection, and nothing done with the bytes."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    space = bytearray(1 << 20)
    start = time.perf_counter()
    with opener.open(f"http://{host}/v2/bench/blobs/{digest}") as response:
        while response.readinto(space):
            pass
    return time.perf_counter() - start


def hash_seconds(path: Path) -> float:
    digest, space = hashlib.sha256(), bytearray(1 << 20)
    start = time.perf_counter()
    with path.open("rb", buffering=0) as file:
        while size := file.readinto(space):
            digest.update(memoryview(space)[:size])
    return time.perf_counter() - start


def against_rivals(directory: Path, runs: int) -> None:
    layer = directory_layer(directory)
    with Registry(WORK / "registry") as registry:
        image = push_layers(registry, "bench", [busybox_layer(), layer])
        print(f"\nPull and run: {directory} as one layer, {layer.size / 1e9:.2f} GB of gzip")
        download_seconds(registry.host, layer.digest)  # brings the blob into memory
        print(f"  limit: download alone  {download_seconds(registry.host, layer.digest):6.2f} s")
        print(f"  limit: SHA-256 alone   {hash_seconds(layer.path):6.2f} s")
        ours = 0.0
        kinds: list[type[Engine]] = [Gpubox, *rivals()]
        for kind in kinds:
            costs = []
            for _ in range(runs if kind is Gpubox else (runs + 1) // 2):
                with fresh(kind) as engine:
                    costs.append(engine.pull_and_run(image))
                    disk = engine.disk_mib()
            seconds = statistics.median(cost.seconds for cost in costs)
            each = " ".join(f"{cost.seconds:.2f}" for cost in costs)
            note = f"gpubox is {seconds / ours:.1f}x as fast" if ours else ""
            note = note or f"peak memory {max(cost.peak_mib for cost in costs):.0f} MiB"
            ours = ours or seconds
            print(f"  {kind.name:22} {seconds:6.2f} s  {disk} MiB on disk  {note}  (runs: {each})")


def over_slow_links(directory: Path) -> None:
    layer = directory_layer(directory)
    with Registry(WORK / "registry") as registry:
        push_layers(registry, "bench", [layer])
        print(f"\nPull over a slow link: {layer.size / 1e9:.2f} GB")
        for name, link in [
            ("1 Gbit/s in all", Link(registry.port, total=125e6)),
            ("25 MB/s a connection", Link(registry.port, each=25e6)),
        ]:
            alone = download_seconds(link.host, layer.digest)
            with fresh(Gpubox) as gpubox:
                seconds = gpubox("pull", f"{link.host}/bench").seconds
            print(
                f"  {name:22} {seconds:6.2f} s; a bare download on one connection takes"
                f" {alone:.2f} s, {alone / seconds:.2f}x as long"
            )


def other_commands(directory: Path) -> None:
    with Registry(WORK / "registry") as registry, fresh(Gpubox) as gpubox:
        image = push_layers(registry, "bench", [busybox_layer(), directory_layer(directory)])
        archive = gpubox.home / "saved.tar"
        fill = ["dd", "if=/dev/zero", "of=/large", "bs=1M", "count=1000"]
        print(f"\nOther commands: {directory}")
        commands: list[tuple[str, list[str | Path]]] = [
            ("pull", ["pull", image]),
            ("pull, up to date", ["pull", image]),
            ("images", ["images"]),
            ("df", ["df"]),
            ("verify", ["verify"]),
            ("save", ["save", "-o", archive, image]),
            ("run --rm, writing 1 GB", ["run", "--rm", "--network=none", image, *fill]),
            ("rmi", ["rmi", image]),
            ("load, uncompressed", ["load", "-i", archive]),
        ]
        for name, command in commands:
            print(f"  {name:22} {gpubox(*command).seconds:7.3f} s")


def rebuilt_layer(directory: Path) -> None:
    """Two images whose large layer holds the same files, packed at different times."""
    with Registry(WORK / "registry") as registry:
        layers = [directory_layer(directory), directory_layer(directory, "--mtime=@1700000000")]
        images = [
            push_layers(registry, f"rebuilt{number}", [busybox_layer(), layer])
            for number, layer in enumerate(layers)
        ]
        print(f"\nDisk for two images with a rebuilt layer: {directory}")
        kinds: list[type[Engine]] = [Gpubox, *(kind for kind in rivals() if kind is Docker)]
        for kind in kinds:
            with fresh(kind) as engine:
                seconds = [engine.pull_and_run(image).seconds for image in images]
                print(
                    f"  {kind.name:22} {engine.disk_mib()} MiB; the second took {seconds[1]:.1f} s"
                )


def large_image(directory: Path) -> None:
    """Peak memory must not grow with the image: one layer of at least 20 GB."""
    with Registry(WORK / "registry") as registry, fresh(Gpubox) as gpubox:
        layer = repeated_layer(directory, 20e9)
        cost = gpubox.pull_and_run(push_layers(registry, "large", [busybox_layer(), layer]))
        print(
            f"\nA large image: {gpubox.disk_mib()} MiB unpacked, {layer.size / 1e9:.1f} GB of gzip"
        )
        print(f"  {'gpubox':22} {cost.seconds:6.2f} s  peak memory {cost.peak_mib:.0f} MiB")
