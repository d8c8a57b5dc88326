"""Installed outside the checkout: `make install`, the manual, completion, Debian packages."""

import fcntl
import os
import re
import shutil
import subprocess

import pytest
from support.box import ROOT, make_public_directory, remove_directory
from support.terminal import Terminal

pytestmark = pytest.mark.full


def call(*words, **options):
    result = subprocess.run(words, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def hello_archive(folder):
    call(ROOT / "scripts/make-hello-image", ROOT / "build/hello", folder / "hello.tar")
    return folder / "hello.tar"


def assert_it_runs_hello(box, archive):
    box("load", "-i", archive)
    assert "Hello from" in box("run", "--rm", "--net=none", "hello").stdout


@pytest.fixture(scope="module")
def prefix():
    """What `make install` writes, moved to another place."""
    folder = make_public_directory()
    with open(ROOT / "build/install.lock", "w") as turn:  # installs share Meson's log
        fcntl.flock(turn, fcntl.LOCK_EX)
        call(ROOT / "scripts/install", ROOT / "build", folder / "first place")
    moved = (folder / "first place").rename(folder / "moved")
    yield moved
    call(ROOT / "scripts/install", "--undo", moved)
    assert [path for path in moved.rglob("*") if not path.is_dir()] == []
    remove_directory(folder)


def test_it_runs_and_has_a_sound_page_for_each_command(prefix, box, scratch):
    box.program = prefix / "bin/gpubox"
    assert_it_runs_hello(box, hello_archive(scratch))
    pages = prefix / "share/man/man1"
    listed = re.findall(r"^\.BR (\S+) \(1\)", (pages / "gpubox.1").read_text(), re.MULTILINE)
    assert {f"{name}.1".replace("\\", "") for name in [*listed, "gpubox"]} == set(os.listdir(pages))
    assert call("mandoc", "-Tlint", "-Wwarning", *pages.iterdir()) == ""
    text = re.sub(".\b", "", call("mandoc", "-Tascii", pages / "gpubox-run.1"))
    assert set(re.findall(r"--[a-z-]+", box("run", "--help").stdout)) == set(
        re.findall(r"--[a-z-]+", text)
    )


SHELLS = {
    "bash": ". /usr/share/bash-completion/bash_completion; . {}/bash-completion/completions/gpubox",
    "zsh": "fpath=({}/zsh/site-functions $fpath); autoload compinit; compinit -u -D",
    "fish": "source {}/fish/vendor_completions.d/gpubox.fish",
}


@pytest.mark.parametrize("name", SHELLS)
def test_completion(prefix, shell, name):
    shell("run", "--name=training", "--net=none", "test", "true")
    shell("tag", "test", "torch:2.9")
    shell.write("weights.tar", "")
    shell.env.update(PATH=f"{prefix}/bin:{shell.env['PATH']}", TERM="xterm")
    plain = {"bash": "--norc", "zsh": "--no-rcs", "fish": "--no-config"}[name]
    shell.program = shutil.which(name)
    terminal = Terminal(shell, plain, "-i")
    terminal.type(SHELLS[name].format(prefix / "share") + "; echo SET''UP\r")
    terminal.expect("SETUP")
    for typed, completed in [
        ("selft\t", "selftest"),
        ("volume ins\t", "volume inspect"),
        ("pull --plat\t", "pull --platform"),
        ("logs -f tra\t", "logs -f training"),
        ("run --rm torch:\t", "run --rm torch:2.9"),
        ("load -i wei\t", "load -i weights.tar"),
    ]:
        terminal.type(f"gpubox {typed}END\x01echo GOT\r")
        terminal.expect(f"GOTgpubox {completed} END")
    terminal.close()


@pytest.mark.frameworks
def test_a_clone_installs_and_uninstalls(box, scratch):
    call("git", "clone", "-q", f"file://{ROOT}", scratch / "clone")
    call("make", "install", f"PREFIX={scratch}/prefix", cwd=scratch / "clone")
    box.program = scratch / "prefix/bin/gpubox"
    (scratch / "clone").rename(scratch / "away")
    assert_it_runs_hello(box, hello_archive(scratch))
    (scratch / "away").rename(scratch / "clone")
    call("make", "clean", "uninstall", f"PREFIX={scratch}/prefix", cwd=scratch / "clone")
    assert [path for path in (scratch / "prefix").rglob("*") if not path.is_dir()] == []


@pytest.mark.frameworks
def test_the_debian_packages_in_a_bare_root(box, scratch, namespaces):
    """make-deb ends with lintian."""
    call(ROOT / "scripts/make-deb", scratch / "packages")
    root, packages = scratch / "root", sorted((scratch / "packages").glob("*.deb"))
    release = call("sh", "-c", ". /etc/os-release; echo $VERSION_CODENAME").strip()
    call(
        "mmdebstrap",
        "--variant=apt",
        "--include=mount",
        *(f"--include={path}" for path in packages),
        "--hook-dir=/usr/share/mmdebstrap/hooks/file-mirror-automount",
        release,
        root,
    )
    box.own(shutil.copytree(box.home, root / "home/user"))
    hello_archive(root / "home/user")
    output = namespaces().sh(f"""
        mount --rbind {root} {root}; cd {root}
        for each in dev proc sys; do mount --rbind /$each $each; done
        pivot_root . mnt; umount -l /mnt
        user="setpriv --reuid={box.uid} --regid={box.gid} --clear-groups env -i HOME=/home/user"
        $user gpubox load -i /home/user/hello.tar
        $user gpubox run --rm --network none hello
        nvidia-ctk --version
        grep -c '"/usr/bin/gpubox"' /usr/share/gpubox/apparmor-profile
        dpkg --purge gpubox gpubox-nvidia-names > /dev/null
        find /usr /etc -name '*gpubox*' -o -name 'nvidia-c*'
    """)
    assert "Hello from" in output and output.endswith(f"{box('version').stdout}1\n")
