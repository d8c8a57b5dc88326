"""A real HTCondor pool of one machine, run by an ordinary user, with two made-up GPUs."""

import time

from support.box import wait_until
from support.hosts import uuid_of

SETTINGS = """
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = {home}
LOG = {home}/log
SPOOL = {home}/spool
EXECUTE = {home}/execute
LOCK = {home}/log
RUN = {home}/log
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = user@*
ALLOW_DAEMON = user@*
ALLOW_NEGOTIATOR = user@*
ALLOW_ADMINISTRATOR = user@*
NEGOTIATOR_INTERVAL = 2
RUNBENCHMARKS = false
MEMORY = 64000
use feature:GPUs
STARTD_CRON_JOBLIST =
MACHINE_RESOURCE_INVENTORY_GPUs = /bin/cat {home}/gpus
STARTER_JOB_ENVIRONMENT = "GPUBOX_SYSROOT={sysroot}"
"""


def inventory():
    """GPU 0 is too old for a job that asks for capability 7.0."""
    short = [uuid_of(index)[:12] for index in range(2)]
    text = f'DetectedGPUs="{", ".join(short)}"\nCommon=[ DriverVersion=13.0; ]\n'
    for index, capability in enumerate([6.1, 9.0]):
        facts = f'id="{short[index]}"; Capability={capability}; DeviceUuid="{uuid_of(index)[4:]}";'
        text += f"{short[index].replace('-', '_')}=[ {facts} ]\n"
    return text


class Condor:
    """`box` then runs in `root`, with the same home."""

    def __init__(self, box, holder, root, sysroot):
        home = box.home / "condor"
        for name in ["log", "spool", "execute"]:
            box.write(f"condor/{name}/.keep", "")
        box.write("condor/gpus", inventory())
        box.write("condor/passwd", f"root:x:0:0::/:\nuser:x:{box.uid}:{box.gid}::{home}:/bin/sh\n")
        box.write("condor/hosts", "127.0.0.1 localhost node\n")
        holder.sh(f"""hostname node; mount --bind {root} {root}; cd {root}
            mount -t tmpfs tmp tmp; mkdir -p tmp/old .{box.home}
            mount --bind {box.home} .{box.home}
            for name in proc sys dev; do mount --rbind /$name $name; done; touch etc/hosts
            mount --bind {home}/passwd etc/passwd; mount --bind {home}/hosts etc/hosts
            pivot_root . tmp/old""")
        box.enter(holder)
        settings = box.write("condor/settings", SETTINGS.format(home=home, sysroot=sysroot))
        box.env = {"PATH": box.env["PATH"], "CONDOR_CONFIG": settings}
        self.master = box.start("condor_master", "-f", program=[])
        wait_until(
            lambda: "Unclaimed" in box.host("condor_status", status=None).stdout, "it is up", 90
        )

    def run(self, box, name):
        """Submits a job file, and waits until the job has ended."""
        box.host("condor_submit", name)

        def has_ended():
            queue = box.host("condor_q", "-af", "HoldReason").stdout
            assert queue in ("", "undefined\n"), queue
            time.sleep(0.5)
            return not queue

        wait_until(has_ended, f"the job {name} has ended", 200)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.master.terminate()
        self.master.communicate()
