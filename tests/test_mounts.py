"""-v, --mount, --tmpfs, --device and --read-only."""

import os

import pytest
from support.images import Layer, shell_image


def test_a_missing_host_directory_is_made(any_shell):
    any_shell.sh("echo out > /new/place/file", "-v", f"{any_shell.home}/a/b c:/new/place")
    assert (any_shell.home / "a/b c/file").read_text() == "out\n"


def test_files_nesting_and_read_only(shell):
    shell.write("outer/keep", "outer ")
    shell.write("inner,1/file", "inner ")
    shell.write("single", "single")
    options = ["--mount", 'type=bind,"source=./inner,1",target=/v/in,readonly', "-v", "./outer:/v"]
    script = (
        "cat /v/keep /v/in/file /etc/hosts; touch /v/new; ! touch /v/in/new; ! echo > /etc/hosts"
    )
    assert shell.sh(script, *options, "-v", "./single:/etc/hosts:ro,z") == "outer inner single"
    assert sorted(os.listdir(shell.home / "outer")) == ["in", "keep", "new"]


def test_read_only_reaches_what_is_mounted_below(shell, namespaces):
    holder = namespaces()
    holder.sh(f"mkdir -p {shell.home}/v/sub; mount -t tmpfs -o mode=777 t {shell.home}/v/sub")
    shell.enter(holder)
    assert "Read-only" in shell.sh("! touch /v/sub/file 2>&1", "-v", "./v:/v:ro")


def test_root_can_write_where_somebody_else_owns_the_volume(root_box, box):
    root_box.load(shell_image())
    private = box.write("project/train.py", "").parent
    private.chmod(0o700)
    for user in ["0", "1000"]:
        root_box.sh(
            f"echo > /src/{user}; echo >> /src/train.py", "-v", f"{private}:/src", "-u", user
        )
        assert (private / user).stat().st_uid == 0


def test_a_named_volume_starts_as_the_images_directory_and_lasts(box):
    layer = Layer().dir("cache").file("cache/d/seed", "seed").symlink("cache/link", "d/seed")
    box.load(shell_image(layer))
    box.sh("echo more >> /cache/link", "-v", "models:/cache")
    assert box.sh("cat /other/d/seed", "--mount", "src=models,dst=/other") == "seedmore\n"
    assert box.sh("ls /cache", "-v", "empty:/cache:nocopy") == ""


def test_tmpfs_and_a_read_only_root(shell):
    script = """! touch /file 2>/dev/null; touch /a/x /b/x /dev/shm/x
        stat -c %a /b; grep ' /a ' /proc/mounts | grep noexec | grep -o size=1024k"""
    options = [
        "--read-only",
        "--tmpfs",
        "/a:size=1m",
        "--mount",
        "type=tmpfs,dst=/b,tmpfs-mode=700",
    ]
    assert shell.sh(script, *options) == "700\nsize=1024k\n"


def test_a_device_works_and_its_node_cannot_be_changed(any_shell):
    script = "head -c 3 /dev/sub/mine | wc -c; ! chmod 666 /dev/sub/mine 2>&1"
    assert any_shell.sh(script, "--device", "/dev/zero:/dev/sub/mine:rwm").startswith("3\nchmod")


@pytest.mark.parametrize(
    "options, cause",
    [
        (["--mount", "type=bind,src=./absent,dst=/a"], "No such file"),
        (["--mount", "type=bind,dst=/a"], "needs a source"),
        (["--mount", "type=bind,src=.,dst=/a,bind-propagation=shared"], "not supported"),
        (["-v", ".:relative"], "must be absolute"),
        (["-v", "a/b:/a"], "start with / or ./"),
        (["-v", ".:/"], "not /"),
        (["-v", ".:/a", "--tmpfs", "/a/"], "something else is mounted"),
        (["-v", ".:/etc/passwd"], "one is a file"),
        (["--tmpfs", "/a:suid"], "not an option"),
        (["--device", "/etc/passwd"], "not a device"),
        (["--device", "nvidia.com/gpu=all"], "--gpus"),
    ],
)
def test_a_bad_mount_is_named(shell, options, cause):
    assert cause in shell("run", "--net=none", *options, "test", "true", status=125).stderr
    assert not (shell.home / "absent").exists()


def test_an_images_links_lead_nowhere_on_the_host(any_box):
    outside = any_box.write("outside/passwd", "host:x:0:0::/:/bin/sh\n").parent
    layer = Layer()
    for name in ["dev", "proc", "sys", "etc", "data", "work"]:
        layer.symlink(name, outside.as_posix())
    any_box.load(shell_image(layer))
    script = "whoami; touch /data/v/file here; test -c /dev/null; test -d /proc/self"
    assert any_box.sh(script, "-v", "./volume:/data/v", "-w", "/work/new") == "root\n"
    assert os.listdir(outside) == ["passwd"]


def test_volumes_with_no_name(box):
    box.load(
        shell_image(Volumes={"/image": {}, "/out/inner": {}, "/proc/x": {}, "/": {}, "bad": {}})
    )
    out = box.write("out/inner/file", "").parents[1]
    script = "touch /image/a /own/a; ! touch /a 2>&-; ! touch /out/inner/a 2>&-"
    box.sh(script + " && ! test -e /a", "--read-only", "-v", "/own", "-v", f"{out}:/out:ro")
    assert not (out / "inner/a").exists()
    box.sh("touch /a; ! touch /own/a 2>&-", "--mount", "type=volume,dst=/own,readonly")
