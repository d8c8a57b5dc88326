"""For tests of build, commit and push: what an image's tars say, and a user with a range of ids."""

import hashlib
import io
import json
import shutil
import tarfile
from pathlib import Path

from support.engines import isolate_engines
from support.images import Layer
from support.real_images import files_of_packages

PEOPLE = (
    Layer()
    .file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1001::/home/app:/bin/sh\n")
    .file("etc/group", "root:x:0:\napp:x:1001:\n")
    .file("etc/shadow", "root:*\n", 0o640, gid=42)
    .dir("home")
    .dir("home/app", uid=1000, gid=1001)
)


def saved(box, name):
    """An image's config, and its layers as TarFiles."""
    archive = tarfile.open(fileobj=io.BytesIO(box("save", name, text=False).stdout))
    [listed] = json.load(archive.extractfile("manifest.json"))
    layers = [tarfile.open(fileobj=archive.extractfile(path)) for path in listed["Layers"]]
    return json.load(archive.extractfile(listed["Config"])), layers


def last_layer(box, name):
    return {member.name: member for member in saved(box, name)[1][-1]}


def flattened(box, name):
    """Each path's kind, mode, owner and content, once the tars have been applied in order."""
    tree = {}
    for layer in saved(box, name)[1]:
        for member in layer:
            parent, slash, base = member.name.rpartition("/")
            if base.startswith(".wh."):
                gone = parent + slash + base[4:] if base != ".wh..wh..opq" else None
                below = f"{gone or parent}/"
                tree = {p: v for p, v in tree.items() if p != gone and not p.startswith(below)}
                continue
            data = layer.extractfile(member).read() if member.isreg() else b""
            content = member.linkname or hashlib.sha256(data).hexdigest()
            tree[member.name] = (member.type, member.mode & 0o7777, member.uid, member.gid, content)
    return tree


def loader_layer():
    """This machine's ldconfig and C library, with a cache's usual surroundings."""
    layer = Layer().dir("sbin").dir("lib64").dir("var").dir("var/cache").dir("var/cache/ldconfig")
    ldconfig = shutil.which("ldconfig.real", path="/sbin") or "/sbin/ldconfig"
    layer.file("sbin/ldconfig", Path(ldconfig).read_bytes(), 0o755)
    for path in files_of_packages(["libc6"]):
        if Path(path).name == "libc.so.6":
            folder = f"usr/lib/{Path(path).parent.name}"
            layer.dir("usr").dir("usr/lib").dir(folder).symlink("lib", "usr/lib")
            layer.file(f"{folder}/libc.so.6", Path(path).read_bytes(), 0o755)
    layer.dir("etc/ld.so.conf.d").file("etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n")
    return layer


def enter_builder(box, holder, has_range=True):
    """Puts the box in a Namespaces, which has no way out, where its user has an account."""
    isolate_engines(holder)
    ranges = "builder:200000:65536" if has_range else ""
    if box.uid != 0:
        holder.sh(f"""
            echo builder:x:{box.uid}:{box.gid}::{box.home}:/bin/sh >> /etc/passwd
            echo {ranges} > /etc/subuid; echo {ranges} > /etc/subgid""")
    box.enter(holder)
    return box
