"""Runs the real gpubox, as one user with a home and a store of their own."""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("GPUBOX_BUILD", "build")

# When root runs the tests, this id plays the ordinary user. It needs no account.
ORDINARY_ID = 47011
# A script that runs until it is stopped, and runs its traps at once.
LOOP = "echo up; while :; do sleep 1 & wait; done"


def wait_until(condition, what, seconds=20):
    """Polls until `condition()` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.01)
    return value


def make_public_directory():
    path = Path(tempfile.mkdtemp(prefix="gpubox-test-"))
    path.chmod(0o755)
    return path


def remove_directory(path):
    """Gets past modes such as 0000, and past a background sync that is still at work there."""

    def removed():
        subprocess.run(["chmod", "-R", "u+rwX", path], capture_output=True)
        return subprocess.run(["rm", "-rf", path], capture_output=True).returncode == 0

    wait_until(removed, f"{path} is removed", seconds=300)


def is_alive(marker):
    """Whether a process has `marker` in its command line."""
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if marker.encode() in path.read_bytes():
                return True
    return False


def processes_of(box):
    """The name of each live process, by pid, that has this box's store open or descends from one
    that has."""
    parents, names, found = {}, {}, set()
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            pid = int(folder.name)
            name, rest = (folder / "stat").read_text().partition("(")[2].rsplit(")", 1)
            if rest.split()[0] == "Z":
                continue
            names[pid], parents[pid] = name, int(rest.split()[1])
            if any(os.readlink(fd).startswith(str(box.store)) for fd in (folder / "fd").iterdir()):
                found.add(pid)
    found.discard(os.getpid())
    while more := {pid for pid in parents if parents[pid] in found} - found:
        found |= more
    return {pid: names[pid] for pid in found}


class Namespaces:
    """Mount, network and UTS namespaces of a test's own. It needs root."""

    def __init__(self):
        command = ["unshare", "--mount", "--net", "--uts", "sh", "-c", "echo; exec cat"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.process.stdout.readline()
        self.prefix = ["nsenter", f"-t{self.process.pid}", "--mount", "--net", "--uts"]
        self.sh("ip link set lo up")

    def sh(self, script):
        return subprocess.check_output([*self.prefix, "sh", "-ec", script], text=True)

    def close(self):
        self.process.communicate()


class Box:
    def __init__(self, program, home, uid):
        self.program = program
        self.home = home
        self.uid = uid
        self.gid = os.getgid() if uid == os.getuid() else uid
        self.store = home / "store"
        self.prefix = []  # a command that gpubox runs under
        self.switches_user = self.uid != os.getuid()
        # Tests see a host without GPUs, unless they set GPUBOX_SYSROOT to a made-up one.
        (home / "bare-host").mkdir(parents=True)
        self.own(home)
        self.env = {
            "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin",
            "HOME": str(home),
            "GPUBOX_STORE": str(self.store),
            "GPUBOX_SHARED_STORE": str(home.parent / "shared-store"),
            "GPUBOX_SYSROOT": str(home / "bare-host"),
            # Nothing listens here, so no slip can take a test to a public registry.
            "https_proxy": "http://127.0.0.1:9",
            "OMPI_MCA_plm_rsh_agent": "false",  # or Open MPI needs ssh, even on one host
            **{k: v for k, v in os.environ.items() if k.endswith("SAN_OPTIONS")},
        }

    def own(self, path):
        """Gives a file or a tree to this user."""
        for item in [path, *(path.rglob("*") if path.is_dir() else [])]:
            os.lchown(item, self.uid, self.gid)
        return path

    def write(self, name, content):
        """Makes a file of this user's, below their home."""
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        self.own(self.home / Path(name).parts[0] if not Path(name).is_absolute() else path)
        return path

    def process_options(self, env=None):
        """Arguments for subprocess that run a program as this user. None in `env` unsets."""
        merged = {k: str(v) for k, v in {**self.env, **(env or {})}.items() if v is not None}
        options = {"env": merged, "cwd": self.home}
        if self.switches_user:
            options.update(user=self.uid, group=self.gid, extra_groups=[])
        return options

    def enter(self, holder):
        """From now on, gpubox runs in the namespaces of a Namespaces."""
        self.prefix = [*holder.prefix, f"--wdns={self.home}", f"-S{self.uid}", f"-G{self.gid}"]
        self.switches_user = False

    def contents(self):
        """What the store holds, once the trash is gone."""
        wait_until(lambda: not os.listdir(self.store / "trash"), "the trash is empty")
        areas = [area for area in self.store.iterdir() if area.is_dir()]
        return sorted(f"{area.name}/{name}" for area in areas for name in os.listdir(area))

    def start(self, *args, env=None, program=None, **options):
        """Starts gpubox, or the words of `program` in its place, and returns the Popen."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self.prefix, *([self.program] if program is None else program), *map(str, args)],
            **{**pipes, "text": True, **self.process_options(env), **options},
        )

    def __call__(self, *args, status=0, env=None, input=None, timeout=120, **options):
        """Runs gpubox to its end and checks the exit status, unless `status` is None."""
        if input is not None:
            options.update(stdin=subprocess.PIPE, text=isinstance(input, str))
        with self.start(*args, env=env, **options) as process:
            try:
                out, err = process.communicate(input, timeout)
            finally:
                process.kill()
        assert "Sanitizer" not in str(err) and "runtime error:" not in str(err), err
        assert status in (None, process.returncode), f"exit {process.returncode}: {err}"
        return subprocess.CompletedProcess(args, process.returncode, out, err)

    def host(self, *command, **options):
        """The same for another program."""
        return self(*command, program=[], **options)

    def json(self, *args, **options):
        return json.loads(self(*args, **options).stdout)

    def load(self, image, name="test"):
        """Puts a support.images.Image into the store under `name`, and returns the name."""
        self("load", input=image.archive(name))
        return name

    def pid_of(self, *names):
        """The first of this box's processes that has one of these names."""
        return min(pid for pid, name in processes_of(self).items() if name in names)

    def remove_containers(self):
        """Ends whatever a test has left running."""
        if self.store.is_dir() and (ids := self("ps", "-aq", status=None).stdout.split()):
            self("rm", "-f", *ids, status=None)

    def detach(self, name, script, *options, **keywords):
        """Starts a shell script in a detached container with no network, and returns its id."""
        flags = ["-d", "--name", name, "--network", "none", *options]
        return self("run", *flags, "test", "sh", "-c", script, **keywords).stdout.strip()

    def await_log(self, name, text):
        wait_until(lambda: text in self("logs", name).stdout, f"{name} has printed {text}")

    def state(self, name):
        """What `ps -a --json` has for a container, or None."""
        return next((c for c in self.json("ps", "-a", "--json") if c["name"] == name), None)

    def sh(self, script, *options, image="test", **keywords):
        """Runs a shell script in a throwaway container with no network, and returns its output."""
        flags = ["--rm", "--network", "none", *options]
        return self("run", *flags, image, "sh", "-ec", script, **keywords).stdout
