"""A real dockerd that touches nothing of the machine's own."""

import subprocess

from support.box import wait_until


class Dockerd:
    """It runs in a Namespaces, with /run and /etc/docker of its own."""

    def __init__(self, holder, home):
        home.mkdir()
        (home / "daemon.json").write_text("{}")
        holder.sh(
            "mount -t tmpfs run /run; ! test -d /etc/docker || mount -t tmpfs etc /etc/docker"
        )
        self.address = f"unix://{home}/socket"
        self.process = subprocess.Popen(
            [
                *[*holder.prefix, "dockerd", "-H", self.address, f"--data-root={home}/data"],
                *[f"--config-file={home}/daemon.json", "--storage-driver=vfs", "--bridge=none"],
                *["--iptables=false", "--userland-proxy=false"],
            ],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until((home / "socket").exists, "dockerd listens")

    def __call__(self, *arguments):
        return subprocess.check_output(["docker", "-H", self.address, *arguments], timeout=120)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
