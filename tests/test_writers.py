"""What real compressors write inflates to the same tar on one core and on many."""

import functools
import os
import random
import shutil
import subprocess
import zlib
from pathlib import Path

import pytest
from support.box import ROOT
from support.images import Image, Layer

GO = ["go", "run", str(ROOT / "tests/mocks/gzip.go")]
WRITERS = [
    ["gzip", "-1"],
    ["pigz", "-6"],
    *(
        pytest.param(command, marks=pytest.mark.full)
        for command in [
            ["gzip", "-9"],
            ["gzip", "--rsyncable"],
            ["pigz", "-0"],
            ["pigz", "--independent"],
            [*GO, "1"],
            [*GO, "6"],
            [*GO, "-2"],
        ]
    ),
]


@functools.cache
def mixture():
    """Machine code, text, packed data, noise and zeros: enough of it for several workers."""
    chance, layer = random.Random(3), Layer()
    code = Path(shutil.which("busybox")).read_bytes()
    for number in range(6):
        text = chance.randbytes(400_000).hex().encode()
        kinds = [code, text, zlib.compress(text), chance.randbytes(99_999), bytes(3 << 20)]
        for kind, data in enumerate(kinds):
            layer.file(f"{number}/{kind}", data[number:])
    return layer.tar()


@pytest.mark.parametrize("command", WRITERS, ids=lambda command: command[0] + command[-1])
def test_a_writers_stream(box, command, tmp_path):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")

    def pack(data):
        env = {**os.environ, "GOCACHE": str(tmp_path)}
        return subprocess.check_output(command, input=data, env=env)

    image = Image(mixture(), compression=pack)
    assert zlib.decompress(image.layers[0], 31) == mixture()
    for threads in [1, 8]:
        box.env.update(GPUBOX_THREADS=threads, GPUBOX_STORE=box.home / f"store{threads}")
        box("load", "-i", box.write("image.tar", image.archive("test")))
        assert mixture() in box("save", "test", text=False).stdout
