"""Inputs for the fuzzers to start from. Run with a target's name and a folder, it writes them."""

import random
import struct
import sys
import tarfile
import zlib
from pathlib import Path

from support.elves import gpu_program, make_elf
from support.images import Layer


def deflated():
    words = random.Random(1)
    for level, strategy in [(1, 0), (9, 0), (6, zlib.Z_FIXED), (6, zlib.Z_HUFFMAN_ONLY), (0, 0)]:
        packer, packed = zlib.compressobj(level, wbits=-15, strategy=strategy), b""
        for _ in range(12):
            text = " ".join(f"word{words.randrange(90)}" for _ in range(250))
            packed += packer.compress(text.encode()) + packer.flush(zlib.Z_BLOCK)
        yield packed + packer.flush()


def tars():
    for kind in [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]:
        links = Layer(kind).dir("d", 0).file("d/f", b"one").symlink("l", "../d").file("l/g", b"2")
        hiding = Layer(kind).file("a", b"x").whiteout("a").opaque("d").file("a", b"y", 0o4755)
        long = Layer(kind).file("p/" * 60 + "f", b"z", pax_headers={"SCHILY.xattr.user.a": "b"})
        for layer in [links.hardlink("h", "d/f").add("p", tarfile.FIFOTYPE), hiding, long]:
            yield layer.tar().rstrip(b"\0").ljust(512, b"\0") + bytes(1535)


def cache():
    entries = struct.pack("<IIIIQ", 0x303, 72, 82, 0, 0)
    head = b"glibc-ld.so.cache1.1" + struct.pack("<IIB3xI12x", 1, 25, 2, 0)
    return head + entries + b"libc.so.6\0/lib/libc.so.6\0"


def record():
    steps = struct.pack("<IIQ", 0xFFFFFFFF, 3, 0) + b"abc" + struct.pack("<IIQ", 0, 7, 0)
    return b"f 644 7 0 a\0d 755 0 0 b\0\n----\n" + steps


SEEDS = {
    "challenge": [b'Basic realm="a", Bearer realm="https://a/\\"b",service=c,scope="d:e:pull"'],
    "fatbin": [
        gpu_program("sm_90a", "compute_80", size=16),
        make_elf(needed=["libc.so.6"], rpath="$ORIGIN", wants=("libc.so.6", "G_2"), defines="V"),
    ],
    "gpus": [
        b'"device=0:0,GPU-1a,1:3b:00.0,MIG-GPU-0abc/5/0",capabilities=video',
        b"count=2,driver=nvidia\nCUDA_VISIBLE_DEVICES=1",
        b"free:2",
        b"\nNVIDIA_VISIBLE_DEVICES=1,MIG-0a\nNVIDIA_DRIVER_CAPABILITIES=all,compute",
    ],
    "inflate": list(deflated()),
    "loader_cache": [cache(), b"ld.so-1.7.0\0" + bytes(4) + cache()],
    "record": [record()],
    "reference": [b"ubuntu", b"[::1]:5000/a_b/c--d:1.0@sha256:" + b"a" * 64, b"index.docker.io/a"],
    "requirement": [b"cuda>=12.8 brand=tesla,driver>=535,driver<536 arch!=6.1"],
    "toml": [b'v = 2\n[a."b.c"]\nd = { e = [1, "\\u00e9"] } # f\n[[g]]\nh = """i\n"""\nj = \'k\''],
    "unpack": list(tars()),
}


def write_seeds(target, folder):
    """Also what the fuzzer has found, which is kept in found/."""
    folder.mkdir(parents=True, exist_ok=True)
    found = sorted(Path(__file__).parent.glob(f"found/{target}-*"))
    for number, seed in enumerate([*SEEDS[target], *(path.read_bytes() for path in found)]):
        (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    write_seeds(sys.argv[1], Path(sys.argv[2]))
