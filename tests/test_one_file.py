"""`export`, and running the file: in place, or unpacked where there is no FUSE."""

import os
import random
import signal
import subprocess

import pytest
from support.box import wait_until
from support.images import Layer, shell_image

ODD = "é \udcff" + "n" * 200
LOOK = """echo $GREETING $(id -u) $PWD; cat /hard /secret /new/*; ls /old; stat -c %h /hard
    stat -c %a /secret /tmp; readlink /link; md5sum < /large; echo more >> /hard; cat /hard"""
ENROOTS_SCRIPT = """mkdir -p "/my work" 2> /dev/null
cd "/my work" && unset OLDPWD || exit 1
if [ $# -gt 0 ]; then exec 'env' 'BY=entrypoint' "$@"; else exec 'echo' 'default'; fi
"""


@pytest.fixture(params=["in place", "unpacked"])
def node(request, box, namespaces):
    """A machine on which this user may open /dev/fuse, or may not."""
    if not os.path.exists("/dev/fuse"):
        pytest.skip("needs /dev/fuse")
    box.has_fuse, holder = request.param == "in place", namespaces()
    holder.sh(f"""mount -t tmpfs nodes /mnt; cp -a /dev/fuse /mnt
        chmod {666 if box.has_fuse else 600} /mnt/fuse; mount --bind /mnt/fuse /dev/fuse""")
    box.enter(holder)
    return box


def export(box):
    lower = Layer().file("old/gone").file("file", "a\n").hardlink("hard", "file")
    lower.file("secret", "b\n", 0).file("large", random.Random(0).randbytes(3 << 20))
    upper = Layer().whiteout("old/gone").file(f"new/{ODD}", "c\n").symlink("link", "../x")
    box.load(shell_image(lower, upper, Env=["GREETING=hello"], WorkingDir="/new"))
    expected = box.sh(LOOK)
    assert box("export", "test", "-o", "my train.sqsh").stderr == ""
    box("rmi", "test")
    return expected


def test_the_file_runs_as_the_image_did(node):
    expected = export(node)
    assert expected.startswith("hello 0 /new\na\nb\nc\n2\n")
    assert [node.sh(LOOK, image=name) for name in ["my train.sqsh", "./my train.sqsh"]] == [
        expected
    ] * 2
    assert node.sh("id -u; touch /new/x", "-u5", image="my train.sqsh") == "5\n"
    assert len(os.listdir(node.store / "layers")) == (not node.has_fuse)
    assert node.json("check", "--json", "--gpu=T4", "my train.sqsh")["verdict"] == "unknown"
    assert (node.home / "my train.sqsh").stat().st_mode & 0o044
    node("verify")


def test_ranks_run_it_in_one_user_namespace(node):
    export(node)
    command = ["run", "-i", "my train.sqsh", "sh", "-c", "readlink /proc/self/ns/user; cat"]
    ranks = [
        node.start(*command, env={"RANK": rank, "WORLD_SIZE": 4}, stdin=subprocess.PIPE)
        for rank in range(4)
    ]
    assert len({rank.stdout.readline() for rank in ranks}) == 1
    assert [(rank.communicate()[1], rank.returncode) for rank in ranks] == [("", 0)] * 4
    assert len(os.listdir(node.store / "images")) == (not node.has_fuse)


def test_a_rank_cannot_reach_the_host_through_a_helper(node):
    export(node)
    script = f"for root in /proc/[0-9]*/root; do ls $root{node.store}/format 2>&- || true; done"
    assert node.sh(script, "--as-rank", image="my train.sqsh") == ""


def test_its_files_outlast_a_signal_to_the_whole_job(node):
    export(node)
    script = "trap 'wc -c < /large; exit' TERM; echo; while true; do sleep 0.1; done"
    command = ["run", "--rm", "--net=none", "my train.sqsh", "sh", "-c", script]
    with node.start(*command, start_new_session=True) as process:
        process.stdout.readline()
        children = open(f"/proc/{process.pid}/task/{process.pid}/children").read().split()
        for pid in [*map(int, children), process.pid]:
            os.kill(pid, signal.SIGTERM)
        assert process.stdout.readline() == f"{3 << 20}\n"


@pytest.mark.parametrize("packing", ["-comp lzo -noD", "-comp gzip"])
def test_enroots_files(node, packing):
    root = node.write("root/etc/rc", ENROOTS_SCRIPT).parent.parent
    node.write("root/etc/environment", '# set\nPATH="/bin"\nA=b c\n')
    subprocess.run(["tar", "-xC", root], input=shell_image().tars[0], check=True)
    command = ["mksquashfs", root, node.home / "enroot.sqsh", "-all-root", "-quiet"]
    subprocess.run([*command, *packing.split()], check=True)
    assert node.sh("echo $A $BY $PWD", image="enroot.sqsh") == "b c entrypoint /my work\n"
    assert node.sh("cd ..; echo $OLDPWD", "-w/bin", image="enroot.sqsh") == "/bin\n"
    assert node("run", "--rm", "--net=none", "enroot.sqsh").stdout == "default\n"


def test_a_bad_file_is_named_and_leaves_nothing(node):
    export(node)
    whole = (node.home / "my train.sqsh").read_bytes()
    node.write("cut.sqsh", whole[: len(whole) // 2])
    node.write("text.sqsh", "text")
    for name, cause in [("cut", "cut short"), ("text", "not a squashfs"), ("none", "No such")]:
        assert cause in node("run", f"{name}.sqsh", "true", status=125).stderr
    wait_until(lambda: node.contents() == [], "the store is empty")


def test_damaged_files_never_crash_it(box):
    export(box)
    whole, chance = (box.home / "my train.sqsh").read_bytes().rstrip(b"\0"), random.Random(1)
    for _ in range(20):
        data = bytearray(whole + bytes(4096))
        data[chance.choice([chance.randrange(4, 96), len(whole) - chance.randrange(3000)])] ^= 0xFF
        box.write("damaged.sqsh", bytes(data))
        with box.start("load", "-i", "damaged.sqsh", text=False) as process:
            process.communicate()
        assert process.returncode in (0, 1)


def test_a_failed_export_spares_the_older_file(any_shell):
    older = any_shell.write("train.sqsh", "older")
    any_shell("export", "--pull=never", "absent", "-o", older, status=1)
    assert [path.read_text() for path in any_shell.home.glob("train*")] == ["older"]
    any_shell("export", "test", "-o", older)
    assert any_shell.sh("echo ran", image="train.sqsh") == "ran\n"
