"""Real container engines that touch nothing of the machine's own."""

import os
import shutil
import subprocess

import pytest

from support.box import wait_until
from support.hosts import Host

# Links with NVIDIA's names go in the first folder, which only a test's namespace has.
PATH = "/run/bin:" + os.environ["PATH"] + ":/usr/sbin:/usr/bin"


def need(*programs):
    for program in programs:
        if not shutil.which(program, path=PATH):
            pytest.skip(f"needs {program}")


def isolate_engines(holder):
    """What engines write to /run, /var/lib, /etc and /opt then stays in a Namespaces."""
    holder.sh("""
        mount -t tmpfs run /run; mount -t tmpfs lib /var/lib
        for name in etc opt; do
            mkdir -p /run/$name/upper /run/$name/work; cd /run/$name
            mount -t overlay $name -o lowerdir=/$name,upperdir=upper,workdir=work /$name
        done
        rm -rf /etc/docker /etc/cdi /etc/containerd /etc/nvidia-container-runtime""")


def make_gpu_host(holder, folder):
    """The shim and the hook ignore sysroots, so this makes a Namespaces look like a GPU host.

    Its nodes are real, with no driver. GPU 0 is /dev/nvidia1, and 1 is /dev/nvidia0."""
    if os.path.exists("/proc/driver/nvidia"):
        pytest.skip("needs a machine with no NVIDIA driver")
    host = Host(folder, minors=(1, 0), layout="own-directory")
    host.install_mocks()
    holder.sh(f"""
        mkdir /run/proc /run/dev; mount -t proc whole /run/proc
        mount --bind {folder}/proc/driver /proc/driver; mount --bind {folder}/usr/local /usr/local
        mount -t tmpfs -o mode=755 dev /run/dev; cd /run/dev
        cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx /dev/fd .
        mkdir -p char pts shm; mount --bind /dev/pts pts; mount -t tmpfs shm shm
        for node in 0:195:0 1:195:1 ctl:195:255 -uvm:509:0; do
            mknod -m 666 nvidia${{node%%:*}} c $(echo ${{node#*:}} | tr : ' ')
        done
        mount --rbind /run/dev /dev""")
    return host


class Client:
    """A command that runs in a Namespaces."""

    def __init__(self, holder, *command):
        self.command = [*holder.prefix, *command]

    def __call__(self, *arguments, status=0, **options):
        words = list(map(str, [*self.command, *arguments]))
        options = {"env": {"PATH": PATH}, "timeout": 120, **options}
        result = subprocess.run(words, capture_output=True, **options)
        assert (result.returncode == 0) == (status == 0), result.stderr
        return result.stdout if status == 0 else result.stderr


class Daemon(Client):
    def start(self, holder, socket, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen([*holder.prefix, *command], env={"PATH": PATH}, **quiet)
        wait_until(socket.exists, f"{command[0]} listens")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()


class Dockerd(Daemon):
    def __init__(self, holder, home, storage="vfs"):
        need("dockerd")
        socket = home / "docker.socket"
        super().__init__(holder, "docker", "-H", f"unix://{socket}")
        options = (
            f"--storage-driver={storage} --bridge=none --iptables=false --userland-proxy=false"
        )
        options += " --exec-opt=native.cgroupdriver=cgroupfs"
        self.start(holder, socket, "dockerd", "-H", f"unix://{socket}", *options.split())


class Containerd(Daemon):
    def __init__(self, holder, home):
        need("containerd")
        socket = home / "containerd.socket"
        super().__init__(holder, "ctr", "-a", socket)
        self.start(holder, socket, "containerd", "-a", socket)


def make_podman(holder):
    need("podman")
    return Client(
        holder,
        "podman",
        "--storage-driver=vfs",
        "--events-backend=none",
        "--cgroup-manager=cgroupfs",
    )


def make_spec(script, env, **more):
    """The config.json of a bundle, much as Docker makes one."""
    capabilities = ["CAP_MKNOD", "CAP_DAC_OVERRIDE"]
    return {
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs"},
        "process": {
            "cwd": "/",
            "user": {"uid": 0, "gid": 0},
            "args": ["/bin/sh", "-c", script],
            "env": ["PATH=/bin:/usr/bin", *env],
            "capabilities": dict.fromkeys(["bounding", "effective", "permitted"], capabilities),
        },
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]},
        ],
        "linux": {
            "namespaces": [{"type": "pid"}, {"type": "mount"}],
            "resources": {"devices": [{"allow": False, "access": "rwm"}]},
            "maskedPaths": ["/proc/keys", "/proc/version"],
        },
        **more,
    }
