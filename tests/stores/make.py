"""Makes a small store with the gpubox that is built, for later versions to open. At a release whose
format is new, run it as root, with PYTHONPATH=tests, and keep the archive that it names."""

import subprocess
from pathlib import Path

from support.box import BUILD, Box, make_public_directory, remove_directory, wait_until
from support.images import Image, Layer

# The image has no program, so that the archive stays small.
SHELL = ["--net=none", "-v/bin/busybox:/busybox:ro", "kept:1", "/busybox", "sh", "-c"]


def sample_image():
    """It has a whiteout, an opaque directory, and links that need a fix-up."""
    lower = Layer().file("usr/lib/a", b"a\n").symlink("lib", "usr/lib").file("gone", b"")
    upper = Layer().whiteout("gone").opaque("hidden").file("lib/b", b"b\n", 0o600)
    return Image(lower.file("hidden/x", b""), upper.hardlink("twin", "usr/lib/a"), Env=["A=image"])


def main():
    home = make_public_directory()
    box = Box(BUILD / "gpubox", home / "root", 0)
    box.load(sample_image(), "kept:1")
    script = "echo $A $B >> /written; /busybox cat /written; echo v > /v/file; /busybox rm -f /twin"
    box("run", "-d", "--name=job", "-eB=own", "-vdata:/v", *SHELL, f"{script}; exit 3", cwd="/")
    box("wait", "job")
    items = [*box.store.glob("layers/*"), *box.store.glob("images/*")]
    wait_until(lambda: all((item / "synced").exists() for item in items), "all is on the disk")
    archive = Path(__file__).with_name(
        f"format-{(box.store / 'format').read_text().strip()}.tar.gz"
    )
    packing = ["--xattrs", "--xattrs-include=user.*", "--numeric-owner", "--exclude=entrance"]
    subprocess.run(["tar", "-czf", archive, *packing, "-C", box.home, "store"], check=True)
    remove_directory(home)
    print(archive)


if __name__ == "__main__":
    main()
