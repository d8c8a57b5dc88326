"""A scratch Debian, in which gpubox takes itself to be on a real machine.

It has mount, PID, IPC and UTS namespaces and a /dev of its own. Its /sys, /proc/sys and
/proc/driver are made up and read-only. It lacks the capabilities that reach the kernel or devices.
"""

import shutil
import subprocess

from support.box import BUILD, ROOT

NAMESPACES = "unshare --mount --pid --ipc --uts --fork --kill-child".split()
KEPT = "chown dac_override fowner fsetid kill setgid setuid setfcap mknod sys_chroot".split()
ENTER = f"""
root=$1 facts=$2
shift 2
mount --bind "$root" "$root"
mount -t proc -o ro proc "$root/proc"
for folder in sys proc/sys proc/driver; do
    mkdir -p "$facts/$folder"
    mount --bind -o ro "$facts/$folder" "$root/$folder"
done
mount -t tmpfs -o mode=755 dev "$root/dev"
for node in null:3 zero:5 full:7 random:8 urandom:9; do
    mknod -m 666 "$root/dev/${{node%:*}}" c 1 "${{node#*:}}"
done
ln -s /proc/self/fd "$root/dev/fd"
ln -s fd/0 "$root/dev/stdin" && ln -s fd/1 "$root/dev/stdout" && ln -s fd/2 "$root/dev/stderr"
exec setpriv --bounding-set=-all,+{",+".join(KEPT)} --inh-caps=-all chroot "$root" "$@"
"""


class Debian:
    """`facts` is a made-up machine's root, which gives it its hardware."""

    def __init__(self, root, facts, packages):
        self.root, self.facts = root, facts
        self.prefix = []  # a command that it is entered under
        options = ["--mode=root", "--variant=apt", *(f"--include={p}" for p in packages)]
        skipped = ["--skip=chroot/mount/sys", "--skip=chroot/mount/proc"]
        subprocess.run(
            [*NAMESPACES, "--mount-proc", "mmdebstrap", *options, *skipped, "bookworm", root],
            check=True,
        )
        shutil.copy("/etc/hosts", root / "etc")
        (root / "usr/sbin/policy-rc.d").write_text("#!/bin/sh\nexit 101\n")
        (root / "usr/sbin/policy-rc.d").chmod(0o755)
        (root / "etc/dpkg/dpkg.cfg.d/quick").write_text("force-unsafe-io\n")
        self.install_gpubox()

    def install_gpubox(self):
        bundle = self.root / "tmp/gpubox.tar.gz"
        subprocess.run([ROOT / "scripts/make-bundle", BUILD, bundle], check=True)
        self.sh("tar -xf /tmp/gpubox.tar.gz -C /usr/local --strip-components=1")

    def start(self, script):
        return subprocess.Popen(
            [*self.prefix, *NAMESPACES, "sh", "-ec", ENTER, "-", self.root, self.facts]
            + ["sh", "-ec", script],
            env={"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def sh(self, script, status=0):
        """Returns all that it printed."""
        with self.start(script) as process:
            output = process.stdout.read()
        assert status in (None, process.returncode), output[-6000:]
        return output

    def packages(self):
        listing = self.sh("dpkg-query -W -f '${Package} ${db:Status-Status}\\n'")
        return {line for line in listing.splitlines() if not line.endswith("not-installed")}
