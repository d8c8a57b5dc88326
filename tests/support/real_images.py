"""Large images, made from this machine's own files and kept on the disk between runs."""

import fcntl
import glob
import hashlib
import io
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

from support.images import LAYER_TYPE, busybox_tar, make_config, make_manifest

WORK = Path(os.environ.get("GPUBOX_WORK", "/var/tmp/gpubox-work"))
ENVIRONMENTS = WORK / "environments"
SKELETON = ["/bin", "/lib", "/lib64", "/sbin", "/tmp", "/etc/passwd"]


def copy_and_hash(source, target, digest):
    with source, target:
        while data := source.read(1 << 22):
            digest.update(data)
            target.write(data)


class RealLayer:
    """gzip of the tar that `open_tar()` gives, packed only once for each name."""

    def __init__(self, name, open_tar):
        WORK.mkdir(parents=True, exist_ok=True)
        self.path = WORK / f"{name}.tar.gz"
        facts = WORK / f"{name}.json"
        with open(WORK / f"{name}.lock", "w") as turn:
            fcntl.flock(turn, fcntl.LOCK_EX)
            if not facts.exists():
                facts.write_text(json.dumps(self.pack(open_tar)))
        self.digest, self.diff_id = json.loads(facts.read_text())
        self.size = self.path.stat().st_size

    def pack(self, open_tar):
        packed, plain = hashlib.sha256(), hashlib.sha256()
        self.path.unlink(missing_ok=True)
        with subprocess.Popen(["pigz"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pigz:
            writer = threading.Thread(
                target=copy_and_hash, args=(pigz.stdout, self.path.open("wb"), packed)
            )
            writer.start()
            copy_and_hash(open_tar(), pigz.stdin, plain)
            writer.join()
        assert pigz.returncode == 0
        return [f"sha256:{packed.hexdigest()}", f"sha256:{plain.hexdigest()}"]


def tar_of(*arguments):
    command = ["tar", "-c", "-C", "/", "--owner=0", "--group=0", "--numeric-owner", *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE).stdout


def busybox_layer():
    return RealLayer("busybox", lambda: io.BytesIO(busybox_tar()))


def directory_layer(directory, *tar_options):
    """A directory, at the path that it has here."""
    path = os.path.realpath(directory)[1:]
    name = hashlib.sha256(repr([path, tar_options]).encode()).hexdigest()[:8]
    return RealLayer(f"{Path(path).name}-{name}", lambda: tar_of(*tar_options, path))


def repeated_layer(directory, least_size):
    """A directory's files over and over, each time under another name, up to `least_size` bytes."""
    path = Path(os.path.realpath(directory))
    size = int(subprocess.check_output(["du", "-sb", path]).split()[0])
    aliases = WORK / f"{path.name}-aliases"
    aliases.mkdir(parents=True, exist_ok=True)
    names = [f"copy{number}" for number in range(int(least_size // size) + 1)]
    for name in set(names) - set(os.listdir(aliases)):
        (aliases / name).symlink_to(path)
    sources = ["--hard-dereference", "-C", aliases, *(f"{name}/." for name in names)]
    return RealLayer(f"{path.name}-repeated", lambda: tar_of(*sources))


def files_of_packages(wanted):
    """The files of these installed Debian packages, and of all that they depend on."""
    table = subprocess.check_output(
        ["dpkg-query", "-W", "-f", "${Package} ${binary:Package} ${Depends},${Pre-Depends}\n"],
        text=True,
    )
    known = {line.split()[0]: line.split(" ", 2)[1:] for line in table.splitlines()}
    pending, packages = list(wanted), set()
    while pending:
        full_name, needs = known.get(pending.pop(), (None, ""))
        if full_name and full_name not in packages:
            packages.add(full_name)
            pending += re.findall(r"(?:^|[,|]) *([a-z0-9.+-]+)", needs)
    listing = subprocess.check_output(["dpkg-query", "-L", *packages], text=True)
    return [path for path in listing.splitlines() if path.startswith("/")]


def system_layer(name, packages, patterns):
    """A root file system from this machine's packages, and the files that fit `patterns`."""

    def open_tar():
        paths = files_of_packages(packages) + [p for one in patterns for p in glob.glob(one)]
        real = {Path(path).parent.resolve() / Path(path).name for path in paths}
        real |= {path.resolve() for path in real if ".so." in path.name}  # it may be a newer one
        names = {str(p) for path in real if os.path.lexists(path) for p in [path, *path.parents]}
        listing = WORK / f"{name}.list"
        listing.write_text("".join(f"{path[1:]}\n" for path in sorted(names - {"/"})))
        return tar_of("--no-recursion", "--verbatim-files-from", "-T", listing)

    return RealLayer(name, open_tar)


def mpi_layer(kind):
    """The distribution's libraries of openmpi or mpich."""
    listed = subprocess.check_output(["dpkg-query", "-W", "-f", "${Package} ", f"lib{kind}[0-9]*"])
    packages = ["dash", "coreutils", *listed.decode().split(), f"{kind}-common"]
    return system_layer(
        kind,
        packages,
        [*SKELETON, f"/etc/{kind}/*", "/etc/alternatives/lib*", "/usr/lib/*/libpsm*"],
    )


def push_layers(registry, name, layers, **settings):
    """Returns the name to pull."""
    config = make_config([layer.diff_id for layer in layers], settings)
    registry.add_blob(name, config)
    for layer in layers:
        registry.add_blob_file(name, layer.path, layer.digest)
    entries = [
        {"mediaType": LAYER_TYPE + "+gzip", "digest": layer.digest, "size": layer.size}
        for layer in layers
    ]
    return registry.add_manifest(name, make_manifest(config, entries))


def push_environment(registry, folder):
    """A conda environment, over a shell."""
    base = system_layer("shell", ["coreutils", "dash", "libc-bin"], SKELETON)
    path = f"PATH={folder}/bin:/usr/bin"
    return push_layers(registry, folder.name, [base, directory_layer(folder)], Env=[path])


def push_framework_image(registry):
    """The Python environment that runs this, over a base with a C compiler and EGL's loader."""
    base = system_layer(
        "system",
        ["base-files", "bash", "coreutils", "dash", "g++", "libc-bin", "python3", "python3-dev"],
        [
            *SKELETON,
            "/etc/ld.so.cache",
            *["/etc/alternatives/*", "/usr/bin/cc", "/usr/bin/c++", "/usr/local/cuda"],
            *["/usr/local/cuda/bin/ptxas", "/usr/local/cuda/nvvm/libdevice/*"],
            *[f"/usr/lib/*/lib{name}.so*" for name in ("EGL", "GLdispatch", "GLESv2")],
        ],
    )
    layers = [base, directory_layer(sys.prefix)]
    if not sys.base_prefix.startswith("/usr") and sys.base_prefix != sys.prefix:
        layers.append(directory_layer(sys.base_prefix))
    path = f"PATH={sys.prefix}/bin:/usr/local/cuda/bin:/usr/sbin:/usr/bin"
    return push_layers(registry, "framework", layers, Env=[path])
