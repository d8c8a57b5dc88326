"""What the tests of selftest share, on made-up GPUs and on real ones."""

import json
import shutil
import socket
import subprocess
import tarfile

from support.box import BUILD, ROOT

# The part with its options, and where mocks/faults.c flips a bit.
WRONG_VALUES = [
    ("context", "fill"),
    ("bandwidth", "up"),
    ("bandwidth", "down"),
    ("bandwidth", "within"),
    ("bandwidth", "copy"),
    ("streams", "up"),
    ("streams", "down"),
    ("streams", "fill"),
    ("matmul", "cublas"),
    ("matmul", "cublas-half"),
    ("matmul --plain", "multiply_single"),
    ("matmul --plain", "multiply_half"),
    ("memory", "fill 1"),
    ("allreduce", "nccl"),
    ("burn --burn 1s", "cublas 4"),
]


def with_fault(box, fault):
    """The variables that plant a fault."""
    library = box.home / "faults.so"
    if not library.exists():
        shutil.copy(BUILD / "tests/libfaults-mock.so", library)
    options = box.env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": library, "FAULT": fault, "ASAN_OPTIONS": options}


class Report:
    """What --json printed."""

    def __init__(self, text):
        self.__dict__ = json.loads(text)

    def statuses(self):
        return [(test["part"], test["status"]) for test in self.tests]

    def figures(self, name):
        return [one for test in self.tests for one in test["figures"] if one["name"] == name]

    def figure(self, name):
        (only,) = self.figures(name)
        return only


def selftest(box, *words, status=0, **env):
    result = box("selftest", "--json", *words, status=None, env=env)
    assert status in (None, result.returncode), result.stderr + result.stdout[-20000:]
    return Report(result.stdout)


def run_ranks(box, words, environments):
    """Launches a rank for each environment. Returns the status, stdout and stderr of each."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1]}
    job["WORLD_SIZE"] = len(environments)
    ranks = [
        box.start("selftest", *words, env={**job, "RANK": rank, "LOCAL_RANK": rank, **env})
        for rank, env in enumerate(environments)
    ]
    try:
        outputs = [rank.communicate(timeout=120) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    return [(rank.returncode, *output) for rank, output in zip(ranks, outputs, strict=True)]


def c_library(box):
    """A layer with this machine's C library: that of the hello image, with /hello."""
    archive = box.home / "hello.tar"
    subprocess.run([ROOT / "scripts/make-hello-image", BUILD / "hello", archive], check=True)
    with tarfile.open(archive) as members:
        return members.extractfile("layer.tar").read()


def count_wrong(test):
    return sum(row[way]["wrong"] for row in test["rows"] for way in ("outOfPlace", "inPlace"))
