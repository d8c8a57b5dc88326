"""A day's commands under odd conditions. Each works, or says why not; and nothing is lost."""

import os
import resource

import pytest
from support.box import LOOP, Box, wait_until
from support.images import shell_image

DAY = [
    ["load", "-i", "image.tar"],
    ["tag", "test", "other"],
    ["run", "-d", "--name=job", "--net=none", "-vdata:/data", "test", "sh", "-c", LOOP],
    ["exec", "job", "sh", "-c", "echo result > /data/result"],
    ["ps", "-a"],
    ["logs", "job"],
    ["restart", "job"],
    ["stop", "job"],
    ["cp", "job:/data/result", "."],
    ["commit", "job", "committed"],
    ["run", "--rm", "--net=none", "committed", "true"],
    ["save", "-o", "saved.tar", "committed"],
    ["export", "test", "-o", "test.sqsh"],
    ["run", "--rm", "--net=none", "./test.sqsh", "true"],
    ["images"],
    ["inspect", "test"],
    ["check", "--gpu=H100", "test"],
    ["df"],
    ["verify"],
    ["rm", "-f", "job"],
    ["rmi", "other", "committed"],
    ["prune"],
]
READERS = [
    ["images"],
    ["ps", "-a"],
    ["logs", "job"],
    ["inspect", "test"],
    ["df"],
    ["volume", "ls"],
    ["verify"],
    ["save", "test"],
]


def live_a_day(box, **options):
    """Returns what each command that failed has said."""
    box.write("image.tar", shell_image().archive("test"))
    results = [box(*words, status=None, **options) for words in DAY]
    box.remove_containers()
    failures = [result for result in results if result.returncode != 0]
    assert all(each.returncode in (1, 125) and each.stderr.strip() for each in failures), failures
    return {" ".join(each.args): each.stderr for each in failures}


def test_a_strict_umask(box):
    assert live_a_day(box, umask=0o077) == {}
    assert box.sh("stat -c %a / /bin /tmp | xargs", "-u5") == "755 755 1777\n"


def test_paths_with_spaces_commas_and_colons(program, scratch, box):
    odd = Box(program, scratch / "my files, 2:1 \\ é", box.uid)
    assert live_a_day(odd) == {} and (odd.home / "result").read_text() == "result\n"


def test_no_home(box):
    box.env.update(HOME=None, GPUBOX_STORE=None, TMPDIR=box.home)
    box.store = box.home / f"gpubox-{box.uid}"
    assert "no HOME to keep volumes in" in live_a_day(box)[" ".join(DAY[2])]
    assert box.sh("echo works") == "works\n"


def test_a_closed_stdout(box):
    failures = live_a_day(box, preexec_fn=lambda: os.close(1))
    assert all("cannot write to stdout" in text for text in failures.values()), failures
    assert (box.home / "result").read_text() == "result\n"


@pytest.mark.parametrize("count", [8, 12, 18, 64])
def test_few_descriptors(box, count):
    limit = (resource.RLIMIT_NOFILE, (count, count))
    failures = live_a_day(box, preexec_fn=lambda: resource.setrlimit(*limit))
    assert not failures or (count < 64 and "Too many open files" in "".join(failures.values()))
    box("verify")
    assert live_a_day(box) == {}


@pytest.fixture
def small_disk(lab, namespaces):
    """The store is on a file system of its own, with a container that has run."""
    holder = namespaces()
    image = lab.home / "disk"
    holder.sh(f"""
        truncate -s 48M {image}; mkfs.ext4 -q -m 0 {image}
        mount -o loop {image} {lab.store}; chown {lab.uid} {lab.store}
    """)
    lab.enter(holder)
    lab.load(shell_image())
    lab.detach("job", "echo up; echo kept > /file")
    lab("wait", "job")
    yield holder
    lab.remove_containers()
    lab.prefix, lab.switches_user = [], True


def test_a_read_only_store(lab, small_disk):
    remount = f"mount -o remount,ro {lab.store} 2>/dev/null && echo done || true"
    wait_until(lambda: small_disk.sh(remount), "nothing writes to it")
    for words in READERS:
        assert lab(*words, text=False).stdout
    lab("cp", "job:/file", ".")
    assert (lab.home / "file").read_text() == "kept\n"
    for words in [
        ["run", "test", "true"],
        ["start", "job"],
        ["rm", "job"],
        ["rmi", "-f", "test"],
        ["tag", "test", "b"],
    ]:
        result = lab(*words, status=None)
        assert result.returncode != 0 and "Read-only file system" in result.stderr, words


def test_a_full_disk(lab, small_disk):
    lab.detach(
        "chatty", "until [ -e /dev/shm/go ]; do usleep 9999; done; seq 99999; echo up; sleep 600"
    )
    fill = f"dd if=/dev/zero of={lab.store}/filler bs=1k oflag=append conv=notrunc 2>&1 || true"
    small_disk.sh(f"{fill}; sync -f {lab.store}; {fill}")
    lab("exec", "chatty", "touch", "/dev/shm/go")
    wait_until(lambda: lab("exec", "chatty", "pidof", "sleep", status=None).stdout, "it runs on")
    for words in READERS:
        assert lab(*words, text=False).stdout
    for words in [["start", "job"], ["commit", "job", "b"]]:
        assert "No space left" in lab(*words, status=1).stderr, words
    lab("stop", "chatty")
    assert lab("wait", "chatty", "job").stdout == "143\n125\n"
    lab("rm", "chatty")
    small_disk.sh(f"rm {lab.store}/filler")
    assert lab("start", "-a", "job").stdout == "up\n"
    lab("verify")
