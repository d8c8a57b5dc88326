"""gpubox and its rivals, each with an empty store of its own."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from support.box import BUILD, remove_directory, wait_until
from support.real_images import WORK


@dataclass
class Cost:
    seconds: float
    peak_mib: float
    cpu_seconds: float = 0


def measure(*command: str | Path, env: dict[str, str] | None = None, allowed: int = 0) -> Cost:
    """Runs a command that must succeed, or end with the status `allowed`."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        if process.returncode not in (0, allowed):
            raise RuntimeError(f"{command} failed: {log.read().decode()[-2000:]}")
    return Cost(seconds, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


class Engine:
    name = ""
    programs: tuple[str, ...] = ()

    def __init__(self, home: Path) -> None:
        self.home = home
        self.client: list[str] = []
        self.daemon: subprocess.Popen[bytes] | None = None

    def start_daemon(self, socket: Path, *command: str | Path) -> None:
        self.daemon = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        wait_until(socket.exists, f"{self.name} listens")

    def pull_and_run(self, image: str) -> Cost:
        """From an empty store until `true` has run, on the host's network."""
        raise NotImplementedError

    def add_layer(self, tar: Path) -> None:
        """Makes the image "bench" of a tar, whose folder is an OCI layout of the same."""
        measure(*self.client, "import", tar, "bench")

    def push(self, name: str, *options: str) -> Cost:
        """Pushes that image to a registry on loopback."""
        measure(*self.client, "tag", "bench", name)
        before = self.daemon_cpu_seconds()
        cost = measure(*self.client, "push", *options, name)
        cost.cpu_seconds += self.daemon_cpu_seconds() - before
        return cost

    def daemon_cpu_seconds(self) -> float:
        if not self.daemon:
            return 0
        fields = Path(f"/proc/{self.daemon.pid}/stat").read_text().split()
        return sum(map(int, fields[13:17])) / os.sysconf("SC_CLK_TCK")

    def disk_mib(self) -> int:
        return int(subprocess.check_output(["du", "-sxm", self.home]).split()[0])


EngineKind = TypeVar("EngineKind", bound=Engine)


class Gpubox(Engine):
    name = "gpubox"

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.env = {**os.environ, "GPUBOX_STORE": str(home / "store")}

    def __call__(self, *arguments: str | Path) -> Cost:
        return measure(BUILD / "gpubox", *arguments, env=self.env)

    def pull_and_run(self, image: str) -> Cost:
        return self("run", "--rm", "--network", "host", image, "true")

    def add_layer(self, tar: Path) -> None:
        self("load", "-i", tar.parent)

    def push(self, name: str, *options: str) -> Cost:
        return self("push", *options, "bench", name)


class Containerd(Engine):
    """It inflates with igzip whenever that is on PATH."""

    name = "containerd with igzip"
    programs = ("containerd", "ctr", "runc", "igzip")

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.socket = home / "socket"
        config = home / "config.toml"
        config.write_text(
            'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri",'
            ' "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]\n'
        )
        folders = [f"--root={home}/root", f"--state={home}/state"]
        self.start_daemon(self.socket, "containerd", "-c", config, "-a", self.socket, *folders)

    def pull_and_run(self, image: str) -> Cost:
        ctr = ["ctr", "-a", str(self.socket)]
        pull = measure(*ctr, "image", "pull", "--plain-http", image)
        run = measure(*ctr, "run", "--rm", "--net-host", image, f"bench{os.getpid()}", "true")
        return Cost(pull.seconds + run.seconds, 0)


class Docker(Engine):
    """With overlay2, the store of Docker's that takes the least disk."""

    name = "Docker"
    programs = ("dockerd", "docker", "containerd", "runc")

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.client = ["docker", "-H", f"unix://{home}/socket"]
        (home / "daemon.json").write_text('{"features": {"containerd-snapshotter": false}}')
        self.start_daemon(
            home / "socket",
            *["dockerd", *self.client[1:], f"--config-file={home}/daemon.json"],
            *[f"--data-root={home}/root", f"--exec-root={home}/state", f"--pidfile={home}/pid"],
            *["--bridge=none", "--iptables=false", "--ip6tables=false", "--ip-forward=false"],
            "--userland-proxy=false",
        )
        measure(*self.client, "info")

    def pull_and_run(self, image: str) -> Cost:
        return Cost(measure(*self.client, "run", "--rm", "--net=host", image, "true").seconds, 0)


class Podman(Engine):
    name = "Podman"
    programs = ("podman", "conmon", "runc")

    def __init__(self, home: Path) -> None:
        super().__init__(home)
        self.client = ["podman", f"--root={home}/root", f"--runroot={home}/run"]
        self.client += [f"--tmpdir={home}/tmp", "--storage-driver=overlay", "--runtime=runc"]
        self.client += ["--storage-opt=overlay.skip_mount_home=true"]
        self.client += ["--events-backend=none", "--cgroup-manager=cgroupfs"]

    def push(self, name: str, *options: str) -> Cost:
        return super().push(name, "--tls-verify=false", *options)


def rivals() -> list[type[Engine]]:
    return installed(Containerd, Docker)


def installed(*kinds: type[Engine]) -> list[type[Engine]]:
    """Their daemons need root."""
    found: list[type[Engine]] = []
    for kind in kinds:
        if os.getuid() == 0 and all(map(shutil.which, kind.programs)):
            found.append(kind)
        else:
            print(f"Skipped {kind.name}: it needs root and {', '.join(kind.programs)} on PATH.")
    return found


@contextlib.contextmanager
def fresh(kind: type[EngineKind]) -> Iterator[EngineKind]:
    """An engine with nothing in it, on a disk with nothing waiting to be written."""
    WORK.mkdir(parents=True, exist_ok=True)
    home = Path(tempfile.mkdtemp(dir=WORK))
    engine = kind(home)
    os.sync()
    try:
        yield engine
    finally:
        if engine.daemon:
            engine.daemon.terminate()
            engine.daemon.wait()
            subprocess.run(["umount", home / "state/netns/default"], capture_output=True)
        remove_directory(home)
