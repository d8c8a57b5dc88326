"""Makes ELF files with the parts that gpubox reads: sections, needed libraries and GPU code."""

import platform
import re
import struct

MACHINE = {"x86_64": 62, "aarch64": 183}[platform.machine()]
TYPES = {".dynamic": 6, ".gnu.version_r": 0x6FFFFFFE, ".gnu.version_d": 0x6FFFFFFD}


def link_sections(needed, rpath, runpath, wants, defines):
    strings = bytearray(1)

    def string(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text) - 1

    tags = [(1, name) for name in needed] + [(15, rpath), (29, runpath)]
    sections = {
        ".dynamic": b"".join(struct.pack("<QQ", tag, string(text)) for tag, text in tags if text)
        + bytes(16)
    }
    if wants:
        head = struct.pack("<HHIII", 1, 1, string(wants[0]), 16, 0)
        sections[".gnu.version_r"] = head + struct.pack("<IHHII", 0, 0, 2, string(wants[1]), 0)
    if defines:
        sections[".gnu.version_d"] = struct.pack(
            "<HHHHIIIII", 1, 0, 1, 1, 0, 20, 0, string(defines), 0
        )
    return {".dynstr": bytes(strings), **sections}


def make_elf(sections=None, needed=(), rpath="", runpath="", wants=None, defines=None):
    """`wants` is a (library, version) that it needs, and `defines` a version that it has."""
    sections = {**link_sections(needed, rpath, runpath, wants, defines), **(sections or {})}
    sections[".shstrtab"] = names = "\0".join(["", *sections, ".shstrtab", ""]).encode()
    body, table = b"", bytes(64)
    for name, data in sections.items():
        place = names.index(b"\0" + name.encode() + b"\0") + 1
        table += struct.pack(
            "<II16xQQI20x", place, TYPES.get(name, 1), 64 + len(body), len(data), 1
        )
        body += data
    count = len(sections) + 1
    header = struct.pack(
        "<7s9xHHI16xQ4xH4xHHH",
        b"\x7fELF\2\1\1",
        3,
        MACHINE,
        1,
        64 + len(body),
        64,
        64,
        count,
        count - 1,
    )
    return header + body + table


def fatbin(*targets, isa=84, size=4000):
    """One container, with an entry for each name such as sm_90a or compute_80."""
    entries = b""
    for target in targets:
        kind, sm, scope = re.fullmatch(r"(sm|compute)_(\d+)([af]?)", target).groups()
        flags = 0x11 | {"": 0, "a": 0x100000, "f": 0x200000}[scope]
        major, minor = divmod(isa, 10) if kind == "compute" else (1, 7)
        head = struct.pack("<HHIQ8x", 1 if kind == "compute" else 2, 0x101, 64, size)
        entries += head + struct.pack("<HHI8xQ16x", minor, major, int(sm), flags) + b"x" * size
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entries)) + entries


def gpu_program(*targets, isa=84, size=4000, **links):
    return make_elf({".nv_fatbin": fatbin(*targets, isa=isa, size=size)}, **links)
