"""The tree that a container sees is the one that umoci unpacks, and `save` gives the tars back."""

import io
import os
import random
import shutil
import subprocess
import tarfile

import pytest
from support.images import Image, Layer, digest_of

# Packs a directory, without what gpubox and these tests add at its top.
PACK = """
cd "$0"
for name in * .*; do
    case $name in . | .. | dev | etc | proc | sys | busybox | umoci) continue ;; esac
    if [ -e "$name" ] || [ -L "$name" ]; then set -- "$@" "./$name"; fi
done
[ $# = 0 ] || /busybox tar -c "$@"
"""


def describe(box, image, *options, root="/"):
    """Each path's type, mode, content and time, and the first name that it shares a file with."""
    mount = ["-v", f"{shutil.which('busybox')}:/busybox", *options]
    command = [image, "/busybox", "sh", "-ec", PACK, root]
    data = box("run", "--rm", "--network", "none", *mount, *command, text=False).stdout
    tree, names = {}, {}
    with tarfile.open(fileobj=io.BytesIO(data or Layer().tar())) as archive:
        for entry in archive:
            first = entry.linkname if entry.islnk() else entry.name
            names.setdefault(first, []).append(entry.name)
            if entry.islnk():
                continue
            content = digest_of(archive.extractfile(entry).read()) if entry.isfile() else ""
            time = 0 if entry.isdir() else entry.mtime
            tree[first] = (entry.type, oct(entry.mode), content, entry.linkname, time)
    return {n: (*tree[first], min(group)) for first, group in names.items() for n in group}


def unpack_with_umoci(box, image, name):
    """Returns the directory, or None if umoci refuses the image."""
    if not shutil.which("umoci"):
        pytest.skip("needs umoci")
    for path, data in image.layout("x").items():
        box.write(f"{name}-layout/{path}", data)
    command = ["umoci", "raw", "unpack", "--rootless", "--image", f"{name}-layout:x", name]
    result = subprocess.run(command, capture_output=True, **box.process_options())
    return box.home / name if result.returncode == 0 else None


def assert_same_as_umoci(box, image, reference):
    box.load(image, "tree")
    expected = describe(box, "tree", "-v", f"{reference}:/umoci", root="/umoci")
    assert describe(box, "tree") == expected
    with tarfile.open(fileobj=io.BytesIO(box("save", "tree", text=False).stdout)) as saved:
        for tar in image.tars:
            assert saved.extractfile("blobs/sha256/" + digest_of(tar)[7:]).read() == tar
    return expected


def base():
    layer = Layer().dir("tmp", 0o1777).dir("usr").dir("usr/lib", 0o750).symlink("lib", "usr/lib")
    return layer.file("usr/lib/a", "a").dir("d").dir("d/e").file("d/e/f", "f").file("d/g", "g")


LONG = "/".join(["n" * 200] * 3)
CASES = {
    "whiteouts": [base(), Layer().whiteout("usr/lib/a").whiteout("d")],
    "opaque": [base(), Layer().dir("d").file("d/before").opaque("d").file("d/after")],
    "opaque root": [base(), Layer().file(".wh..wh..opq").file("only")],
    "whiteout then directory": [base(), Layer().whiteout("d").dir("d").file("d/new")],
    "whiteout of nothing": [base(), Layer().dir("x").whiteout("x/y").whiteout("no/such")],
    "whiteout through a link": [base(), Layer().whiteout("lib/a")],
    "hard links": [Layer().file("a", "1").hardlink("b", "a").hardlink("c", "./b")],
    "hard link to a lower layer": [base(), Layer().hardlink("h", "d/g").hardlink("i", "lib/a")],
    "hard link outlives its target": [Layer().file("a", "1").hardlink("b", "a").file("a", "2")],
    "omitted parents": [base(), Layer().file("tmp/x").file("usr/lib/y").file("new/deep/z")],
    "through a lower link": [base(), Layer().file("lib/b", "b").file("lib/sub/c", "c")],
    "through its own link": [base(), Layer().symlink("l", "/usr/lib").file("l/b", "b")],
    "both ways to one file": [base(), Layer().file("usr/lib/b", "1").file("lib/b", "2")],
    "types change": [base(), Layer().file("d", "file").dir("lib"), Layer().dir("d")],
    "types change within a layer": [base(), base().file("d", "1").dir("d").file("d/x", "2")],
    "repeated layers": [base(), Layer().whiteout("d/g"), base(), Layer().whiteout("d/g")],
    "127 layers": [Layer().dir("d").file(f"d/{n % 100}", str(n)) for n in range(127)],
    "long and odd names": [
        Layer().file(LONG, "pax").file("é/日本語 \n'\"", "x").symlink("s", LONG),
        Layer(tarfile.GNU_FORMAT).file(LONG + "x", "gnu").file("\udcff", "not UTF-8"),
    ],
    "modes": [
        Layer().dir("shut", 0).file("shut/secret", "s", 0).dir("ro", 0o555).file("ro/a"),
        Layer().file("shut/more", "m", 0o400).add("fifo", tarfile.FIFOTYPE, mode=0o640),
    ],
    "a directory twice": [Layer().file("d/a").dir("d", 0o700).dir("d", 0o711)],
    "empty layers": [base(), Layer(), b""],
    "names that climb": [Layer().file("../../a", "1").symlink("up", "../..").file("up/b", "2")],
}


@pytest.mark.parametrize("case", CASES)
def test_hand_made_layers(box, case):
    image = Image(*CASES[case])
    assert assert_same_as_umoci(box, image, unpack_with_umoci(box, image, "reference"))
    box("verify")


def random_layer(chance):
    """Deletions are written as real tools write them, since unpackers disagree about the rest:
    they come first, none lies below another, and an opaque directory has an entry."""

    def path():
        return "/".join(chance.choices("abc", k=chance.choice([1, 1, 2, 2, 3])))

    layer = Layer()
    deleted = {name[0]: name for name in (path() for _ in range(chance.randrange(3)))}
    for name in deleted.values():
        layer.whiteout(name) if chance.random() < 0.7 else layer.dir(name).opaque(name)
    for _ in range(chance.randrange(1, 7)):
        kind, time = chance.random(), chance.randrange(1, 1 << 30)
        if kind < 0.4:
            layer.dir(path(), chance.choice([0o755, 0o700, 0o1777]))
        elif kind < 0.75:
            data = chance.randbytes(chance.choice([0, 5, 512, 3000]))
            layer.file(
                f"{path()}/{chance.choice('fg')}", data, chance.choice([0, 0o644]), mtime=time
            )
        elif kind < 0.9:
            layer.symlink(path(), chance.choice(["", "/", "../"]) + path(), mtime=time)
        elif files := [info.name for info, _ in layer.entries if info.name[-1] in "fg"]:
            layer.hardlink(f"{path()}/h", chance.choice(files))
    return layer


@pytest.mark.parametrize("seed", range(int(os.environ.get("GPUBOX_TEST_SEEDS", 4))))
def test_random_layers(box, seed):
    chance, compared = random.Random(seed), 0
    for number in range(12):
        image = Image(*(random_layer(chance) for _ in range(chance.randrange(2, 5))))
        if reference := unpack_with_umoci(box, image, f"reference{number}"):
            assert_same_as_umoci(box, image, reference)
            compared += 1
    assert compared >= 5
    box("verify")


@pytest.mark.parametrize("form", ["--format=gnu", "--format=pax"])
def test_sparse_files_keep_their_content_and_their_holes(box, form):
    with open(box.write("source/sparse", ""), "wb") as file:
        for offset in [5000, 3 << 20]:
            file.seek(offset)
            file.write(b"data" * 999)
        file.truncate(9 << 20)
    tar = subprocess.check_output(["tar", "-cS", form, "-C", box.home / "source", "sparse"])
    assert len(tar) < 1 << 20
    assert_same_as_umoci(box, Image(tar), box.home / "source")
    assert next(box.store.glob("layers/*/tree/sparse")).stat().st_blocks < 1000
    box("verify")


@pytest.mark.parametrize("threads", [1, 8])
def test_headers_and_files_across_chunk_borders(box, threads):
    chance, layer = random.Random(1), Layer()
    for number in range(1500):
        size = chance.choice([0, 1, 700, 9000, 70000]) if number % 500 else 3 << 20
        layer.file(f"d/{'x' * 120}{number}", chance.randbytes(size // 2).hex())
    box.env["GPUBOX_THREADS"] = threads
    image = Image(layer)
    assert_same_as_umoci(box, image, unpack_with_umoci(box, image, "reference"))
    box("verify")


def test_a_tar_may_end_with_its_last_byte_of_content(box):
    tar = Layer(tarfile.USTAR_FORMAT).file("a", "12345").tar()
    box.load(Image(tar[:517]))
    assert describe(box, "test")["./a"][2] == digest_of(b"12345")
    box("verify")
    assert (
        "cut short" in box("load", input=Image(tar[:515]).archive("cut"), status=1).stderr.decode()
    )


def test_nothing_is_written_or_linked_outside_the_layer(any_box):
    secret = any_box.write("outside/secret", "secret")
    outside = str(secret.parent)
    any_box.load(
        Image(
            Layer().symlink("absolute", outside).symlink("relative", "../" * 20 + outside),
            Layer().file("absolute/a").file("relative/b").whiteout("absolute/secret"),
            Layer().symlink("own", outside).file("own/c").dir("own/d").file(f"../../..{outside}/e"),
        )
    )
    for target in [str(secret), "../" * 20 + str(secret), "out/secret"]:
        image = Image(Layer().symlink("out", outside).hardlink("stolen", target))
        assert b"cannot link" in any_box("load", input=image.archive("x"), status=1).stderr
    assert os.listdir(outside) == ["secret"]
    assert secret.stat().st_nlink == 1


def test_the_store_holds_no_setuid_bit_device_or_order_to_overlayfs(any_box):
    attributes = {"SCHILY.xattr.user.overlay.opaque": "y", "SCHILY.xattr.user.kept": "value"}
    layer = Layer().file("su", "x", 0o6755).dir("d", pax_headers=attributes)
    any_box.load(Image(base(), layer.add("disk", tarfile.BLKTYPE, devmajor=8)))
    tree = describe(any_box, "test")
    assert tree["./su"][1] == "0o755" and "./disk" not in tree and "./d/g" in tree
    stored = next(any_box.store.glob("layers/*/tree/su")).parent / "d"
    assert os.listxattr(stored) == ["user.kept"]
    assert any_box.store.stat().st_mode & 0o7777 == 0o700


@pytest.mark.parametrize(
    "tar, cause",
    [
        (Layer().file("a/" * 2100).file("b/" * 2100 + "c").tar(), "longer than the limit"),
        (Layer().file("a").file("a/b").tar(), "Not a directory"),
        (Layer().symlink("a", "a").file("a/b").tar(), "Too many levels"),
        (Layer().file("d/.wh...").tar(), "Invalid argument"),
        (b"not a tar at all" * 100, "not a valid tar"),
        (Layer().file("a").tar() + bytes(70 << 20), "past the limit"),
    ],
    ids=["long", "below-a-file", "loop", "whiteout-of-parent", "garbage", "endless-trailer"],
)
def test_a_bad_layer_is_refused_and_leaves_nothing(box, tar, cause):
    assert cause in box("load", input=Image(base(), tar).archive("x"), status=1).stderr.decode()
    assert box.contents() == []


def test_a_file_past_the_size_limit_is_refused_at_its_header(box):
    header = tarfile.TarInfo("bomb")
    header.size = 1 << 45
    image = Image(header.tobuf(tarfile.GNU_FORMAT) + bytes(4096))
    assert b"larger than the limit" in box("load", input=image.archive("x"), status=1).stderr
