"""A store that a released version wrote opens, whole."""

import io
import tarfile

import pytest
from stores.make import SHELL, sample_image
from support.box import ROOT


@pytest.mark.parametrize(
    "archive", sorted(ROOT.glob("tests/stores/*.tar.gz")), ids=lambda path: path.name
)
def test_it_opens_whole(any_box, archive):
    box = any_box
    unpacking = [
        "--xattrs",
        "--xattrs-include=user.*",
        "--no-same-owner",
        "--delay-directory-restore",
    ]
    box.host("tar", "-xpz", *unpacking, input=archive.read_bytes())
    box("verify")
    with tarfile.open(fileobj=io.BytesIO(box("save", "kept:1", text=False).stdout)) as saved:
        blobs = [saved.extractfile(member).read() for member in saved if member.isfile()]
    assert all(tar in blobs for tar in sample_image().tars)
    look = "cd /; /busybox cat twin usr/lib/b; /busybox ls -d gone hidden/* 2>&1 | /busybox wc -l"
    assert box("run", "--rm", *SHELL, look).stdout == "a\nb\n2\n"

    assert box.state("job")["exitStatus"] == 3 and box("logs", "job").stdout == "image own\n"
    box("cp", "job:/v/file", ".")
    assert (box.home / "file").read_text() == "v\n"
    box("cp", "job:/twin", ".", status=1)
    assert box("start", "-a", "job", status=3).stdout == "image own\n" * 2
