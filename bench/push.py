"""Pushing a new layer of 2 GB to an empty registry: time, memory and size, beside the rivals."""

import hashlib
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from engines import Cost, Docker, Engine, Gpubox, Podman, fresh, installed
from support.images import LAYER_TYPE, digest_of, make_config, make_manifest
from support.real_images import WORK
from support.registry import Registry

LAYER_SIZE = 2e9


@dataclass
class Outcome:
    cost: Cost
    blob_size: int
    registry_seconds: float


def pack(directory: Path, tar: Path) -> None:
    """As many of the directory's files as fit, in the order of their names."""
    names, size = [], 0
    for path in sorted(directory.resolve().rglob("*")):
        own = 512 + path.lstat().st_size
        if size + own <= LAYER_SIZE:
            names.append(os.fsencode(path)[1:])
            size += own
    command = ["tar", "-cf", str(tar), "-C", "/", "--no-recursion", "--null", "-T", "-"]
    subprocess.run(command, input=b"\0".join(names), check=True)


def write_layout(tar: Path) -> None:
    """Makes the tar's folder an OCI layout, with an image of that one layer."""
    with tar.open("rb") as file:
        digest = hashlib.sha256()
        while data := file.read(1 << 22):
            digest.update(data)
    layer = {"mediaType": LAYER_TYPE, "digest": f"sha256:{digest.hexdigest()}"}
    config = make_config([layer["digest"]], {})
    manifest = make_manifest(config, [{**layer, "size": tar.stat().st_size}])
    blobs = tar.parent / "blobs/sha256"
    blobs.mkdir(parents=True)
    os.link(tar, blobs / digest.hexdigest())
    for document in (config, manifest):
        (blobs / digest_of(document)[7:]).write_bytes(document)
    entry = {"digest": digest_of(manifest), "size": len(manifest)}
    named = {**entry, "annotations": {"org.opencontainers.image.ref.name": "bench"}}
    (tar.parent / "index.json").write_text(json.dumps({"manifests": [named]}))


def upload_seconds(registry: Registry, blob: Path, digest: str) -> float:
    """What the registry takes for a blob that is ready."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    start = time.perf_counter()
    with opener.open(f"http://{registry.host}/v2/alone/blobs/uploads/", b"") as begun:
        place = f"{begun.headers['Location']}&digest={digest}"
    with blob.open("rb") as file:
        parts = iter(lambda: file.read(1 << 20), b"")
        kind = {"Content-Type": "application/octet-stream"}
        opener.open(urllib.request.Request(place, parts, kind, method="PUT")).close()
    return time.perf_counter() - start


def push_once(engine: Engine, measures_limit: bool, *options: str) -> Outcome:
    with tempfile.TemporaryDirectory(dir=WORK) as folder, Registry(Path(folder)) as registry:
        os.sync()
        cost = engine.push(f"{registry.host}/bench", *options)
        [layer] = json.loads(registry.manifest("bench"))["layers"]
        blob = registry.blob_path(layer["digest"]).rename(Path(folder) / "blob")
        limit = upload_seconds(registry, blob, layer["digest"]) if measures_limit else 0
        return Outcome(cost, layer["size"], limit)


def report(name: str, outcomes: list[Outcome], ours: list[Outcome]) -> None:
    def seconds(some: list[Outcome]) -> float:
        return statistics.median(outcome.cost.seconds for outcome in some)

    size, peak = outcomes[0].blob_size, max(outcome.cost.peak_mib for outcome in outcomes)
    each = " ".join(f"{outcome.cost.seconds:.2f}" for outcome in outcomes)
    note = f"peak memory {peak:.0f} MiB"
    if ours:
        note = f"gpubox is {seconds(outcomes) / seconds(ours):.1f}x as fast,"
        note += f" with a blob of {ours[0].blob_size / size - 1:+.1%}"
    cpu = statistics.median(outcome.cost.cpu_seconds for outcome in outcomes)
    figures = f"{seconds(outcomes):6.2f} s  CPU {cpu:5.1f} s  {size / 1e6:5.0f} MB"
    print(f"  {name:22} {figures}  {note}  (runs: {each})")


def against_rivals(directory: Path, runs: int) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    tar = Path(tempfile.mkdtemp(dir=WORK)) / "layer.tar"
    try:
        pack(directory, tar)
        write_layout(tar)
        print(f"\nPush: {tar.stat().st_size / 1e9:.2f} GB of {directory} as one new layer")
        with fresh(Gpubox) as gpubox:
            gpubox.add_layer(tar)
            ours = [push_once(gpubox, run == 0) for run in range(runs)]
            print(f"  limit: gzip's upload   {ours[0].registry_seconds:6.2f} s")
            report("gpubox", ours, [])
            report("gpubox, zstd", [push_once(gpubox, False, "--compression=zstd")], [])
        for kind in installed(Podman, Docker):
            with fresh(kind) as engine:
                engine.add_layer(tar)
                report(kind.name, [push_once(engine, False)], ours)
    finally:
        shutil.rmtree(tar.parent)
