"""A real systemd user manager with its bus, in a test's own namespaces and cgroup."""

import subprocess
import uuid

from support.box import wait_until


class UserManager:
    """From now on `box` runs as in a login that has it. `holder` is a Namespaces."""

    def __init__(self, box, holder):
        self.box, self.holder = box, holder
        self.cgroup = f"/sys/fs/cgroup/test-{uuid.uuid4().hex}"
        own = f"{self.cgroup}/user@{box.uid}.service"
        holder.sh(f"""
            mount -t tmpfs none /run
            mkdir -p /run/systemd/system /run/user/{box.uid}
            (cat /etc/passwd; echo tester:x:{box.uid}:{box.gid}::{box.home}:/bin/sh) > /run/passwd
            mount --bind /run/passwd /etc/passwd
            mount -t cgroup2 none /sys/fs/cgroup
            mkdir -p {own} {self.cgroup}/login
            for each in memory cpu; do for at in /sys/fs/cgroup {self.cgroup}; do
                echo +$each 2>/dev/null > $at/cgroup.subtree_control || true
            done; done
            chown -R {box.uid} /run/user/{box.uid} {own} {self.cgroup}/cgroup.procs
        """)
        self.controllers = holder.sh(f"cat {own}/cgroup.controllers").split()
        box.env["XDG_RUNTIME_DIR"] = f"/run/user/{box.uid}"
        box.switches_user = False
        self.own_prefix = self.prefix_for(own)
        box.prefix = self.prefix_for(f"{self.cgroup}/login")
        self.boot()

    def prefix_for(self, cgroup):
        box = self.box
        enter = f'echo 0 > {cgroup}/cgroup.procs; cd {box.home}; exec "$@"'
        become = ["setpriv", f"--reuid={box.uid}", f"--regid={box.gid}", "--clear-groups"]
        return [*self.holder.prefix, "sh", "-ec", enter, "-", *become]

    def boot(self):
        self.process = subprocess.Popen(
            [*self.own_prefix, "/lib/systemd/systemd", "--user"], **self.box.process_options()
        )
        wait_until(lambda: self("is-active", "default.target") == "active", "systemd is up")

    def __call__(self, *words):
        return self.box.host("systemctl", "--user", *words, status=None).stdout.strip()

    def shut_down(self):
        self.process.terminate()
        self.process.wait(60)
        self.remove_cgroups(f"{self.cgroup}/user@*/*/")

    def remove_cgroups(self, pattern):
        script = f"find {pattern} -depth -type d -exec rmdir {{}} + 2>&1 | grep -i busy || true"
        wait_until(lambda: not self.holder.sh(script), "the cgroups are empty", seconds=60)

    def close(self):
        self.shut_down()
        self.remove_cgroups(self.cgroup)
        self.box.prefix, self.box.switches_user = [], True
