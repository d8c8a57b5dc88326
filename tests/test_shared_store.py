"""One copy of an image for all users of a machine."""

import os
import random
import shutil
import stat

import pytest
from support.box import LOOP
from support.images import Layer, shell_image

LARGE = random.Random(1).randbytes(3 << 20)


@pytest.fixture
def admin(root_box):
    lower = Layer().file("opt/lib/large.so", LARGE, 0o755).file("opt/gone", b"")
    upper = Layer().whiteout("opt/gone").dir("scratch", 0o1777).dir("private", 0o700)
    upper.file("private/key", b"key\n", 0o600).file("opt/open", LARGE[1:], 0o666)
    upper.file("opt/small.py", b"small\n").file("var/lib/status", LARGE[:200000]).dir(
        "fixed", 0o555
    )
    root_box.load(shell_image(lower, upper, Env=["FROM=image"]), "torch")
    os.umask(0o077)
    try:
        assert root_box("share", "torch").stdout == "Shared: torch:latest\n"
    finally:
        os.umask(0o022)
    return root_box


def files_below(path):
    return [each for each in path.rglob("*") if not each.is_symlink()]


def test_users_run_it_as_their_own_without_a_copy(admin, lab, colleague):
    view = "echo $FROM; cd /; find bin opt scratch private fixed var | sort | xargs stat -c '%n %F'"
    view += "; stat -c '%a %u' scratch private private/key fixed; md5sum opt/lib/* private/key"
    change = "echo x >> /opt/small.py; echo x >> /var/lib/status; touch /scratch/a /opt/lib/new; "
    change += "rm /opt/open; echo new > /n; mv /n /opt/lib/large.so; cat /opt/lib/large.so"
    for user in [lab, colleague]:
        assert user.sh(change, image="torch") == "new\n"
        assert user.sh(view, image="torch") == admin.sh(view, image="torch")
        assert user.json("df", "--json")["caches"] < 1 << 20
    assert "(shared)" in lab("images", "torch").stdout
    assert lab.json("inspect", "torch")[0]["Config"]["Env"] == ["FROM=image"]
    lab("prune", "--all")
    assert lab.json("df", "--json")["caches"] == 0
    assert lab.sh("cat /opt/small.py", image="torch") == "small\n"


def test_nobody_else_can_change_it_and_the_administrator_has_no_second_copy(admin, lab, scratch):
    shared = files_below(scratch / "shared-store")
    assert not [path for path in shared if path.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH)]
    assert next(path for path in shared if path.name == "large.so").stat().st_nlink == 2
    for words in [["test"], ["--remove", "torch"]]:
        assert "run this with sudo" in lab("share", *words, status=1).stderr
    admin("rmi", "torch")
    assert lab.sh("wc -c < /opt/lib/large.so", image="torch") == f"{len(LARGE)}\n"


def test_a_users_own_image_comes_first(admin, lab):
    lab.load(shell_image(Env=["FROM=user"]), "torch")
    assert lab.sh("echo $FROM", image="torch") == "user\n"


def test_it_stays_while_a_container_runs_from_it(admin, lab, scratch):
    lab("run", "-d", "--name=job", "--net=none", "torch", "sh", "-c", f"echo >> /runs; {LOOP}")
    lab.await_log("job", "up")
    assert "container runs from it" in admin("share", "--remove", "torch", status=1).stderr
    lab("prune", "--all")
    lab("restart", "job")
    lab.await_log("job", "up\nup")
    lab("stop", "job")
    lab("cp", "job:/opt/lib/large.so", ".")
    assert (lab.home / "large.so").read_bytes() == LARGE
    admin("share", "--remove", "torch")
    assert not os.listdir(scratch / "shared-store/images")
    assert "needs torch as it was" in lab("start", "job", status=1).stderr
    assert "Only what the container wrote" in lab("cp", "job:/runs", ".").stderr
    assert (lab.home / "runs").read_text() == "\n\n"
    admin("share", "torch")
    lab("start", "job")
    lab.await_log("job", "up\nup\nup")
    assert lab("exec", "job", "wc", "-l", "/runs").stdout == "3 /runs\n"


def test_it_can_be_exported(admin, lab):
    if not shutil.which("mksquashfs"):
        pytest.skip("needs mksquashfs")
    lab("export", "torch", "-o", "torch.sqsh")
    assert lab.sh("cat /private/key; wc -c < /opt/open", image="./torch.sqsh").split() == [
        "key",
        str(len(LARGE) - 1),
    ]


def test_a_directory_with_other_files_is_not_taken(root_box):
    root_box.write("files/thesis", "")
    result = root_box("share", "x", env={"GPUBOX_SHARED_STORE": root_box.home / "files"}, status=1)
    assert "holds other files" in result.stderr
