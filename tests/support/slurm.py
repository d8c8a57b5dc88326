"""A real Slurm of two nodes, each in namespaces of its own, with two made-up GPUs."""

import os
import subprocess

from support.box import wait_until
from support.engines import PATH, need

SETTINGS = """
ClusterName=test
SlurmctldHost=n1
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}/state
SlurmctldPidFile={home}/controller.pid
SlurmdPidFile={home}/%n.pid
SlurmdSpoolDir={home}/spool-%n
TmpFS={home}/tmp-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
KillWait=1
GresTypes=gpu
NodeName=n[1-2] CPUs=4 RealMemory=64000 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    """`box` then runs on n1. Its user gets a name there, which Slurm needs."""

    def __init__(self, box, nodes, home):
        need("slurmctld", "slurmd", "munged")
        self.box, self.daemons = box, []
        (home / "state").mkdir(parents=True)
        (home / "slurm.conf").write_text(SETTINGS.format(home=home))
        (home / "gres.conf").write_text(f"Name=gpu File={home}/nvidia[0-1]\n")
        (home / "hosts").write_text("127.0.0.1 localhost\n10.9.0.1 n1\n10.9.0.2 n2\n")
        (home / "munge.key").write_bytes(os.urandom(64))
        self.env = {"PATH": PATH, "SLURM_CONF": str(home / "slurm.conf")}
        nodes[0].sh(f"""cd {home}; mknod nvidia0 c 195 0; mknod nvidia1 c 195 1
            (cat /etc/passwd; echo user:x:{box.uid}:{box.gid}::{box.home}:/bin/sh) > passwd
            ip link add wire type veth peer name wire netns {nodes[1].process.pid}""")
        for number, node in enumerate(nodes, 1):
            node.sh(f"""cd {home}; hostname n{number}; mkdir -m 1777 tmp-n{number}
                mount --bind hosts /etc/hosts; mount --bind passwd /etc/passwd
                mount -t tmpfs shm /dev/shm
                ip address add 10.9.0.{number}/24 dev wire; ip link set wire up""")
        files = [f"--{name}-file={home}/munge.{name}" for name in ["key", "pid", "seed"]]
        self.start(nodes[0], "munged", "-Ff", f"--socket={home}/munge.socket", *files)
        wait_until((home / "munge.socket").exists, "munged listens")
        self.start(nodes[0], "slurmctld", "-D")
        for node in nodes:
            self.start(node, "slurmd", "-D")
        box.enter(nodes[0])
        box.env["SLURM_CONF"] = home / "slurm.conf"

    def start(self, node, *command):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self.daemons.append(subprocess.Popen([*node.prefix, *command], env=self.env, **quiet))

    def __enter__(self):
        return self

    def wait_until_idle(self):
        def is_idle():
            return self.box.host("sinfo", "-h", "-o%t %D", status=None).stdout == "idle 2\n"

        wait_until(is_idle, "both nodes are idle", seconds=90)

    def __exit__(self, *_):
        for daemon in reversed(self.daemons):
            daemon.terminate()
            daemon.wait()
