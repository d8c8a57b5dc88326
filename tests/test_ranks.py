"""A container as a task of a job. Here the launcher is only its variables; see test_clusters.py."""

import json
import os
import socket
import subprocess

import pytest
from support.box import wait_until
from support.hosts import TRIPLET, Host, uuid_of
from support.images import Layer, digest_of, shell_image

NAMESPACES = "for kind in net pid ipc; do readlink /proc/self/ns/$kind; done"
HOSTS = [os.readlink(f"/proc/self/ns/{kind}") for kind in ["net", "pid", "ipc"]]
BATCH = {"SLURM_JOB_ID": 7, "SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_LOCALID": 0}
CONDOR = {"_CONDOR_SCRATCH_DIR": "/nonexistent"}


def srun(rank=0, size=2, **more):
    step = {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": size}
    return {**BATCH, **step, "SLURM_PROCID": rank, "SLURM_LOCALID": rank, **more}


def mpirun(rank=0, size=2, job="1", **more):
    facts = {"RANK": rank, "SIZE": size, "LOCAL_RANK": rank, "LOCAL_SIZE": size}
    variables = {f"OMPI_COMM_WORLD_{name}": value for name, value in facts.items()}
    return {**variables, "PMIX_NAMESPACE": job, **more}


def run(box, script, *options, **keywords):
    return box("run", *options, "test", "sh", "-ec", script, **keywords).stdout.split()


def variables(box, *options, **keywords):
    lines = box("run", "--rm", *options, "test", "env", **keywords).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines)


@pytest.mark.parametrize(
    "env, options, is_rank",
    [
        (srun(), [], True),
        (mpirun(), [], True),
        ({"PMI_RANK": 1, "PMI_SIZE": 2}, [], True),
        ({"TORCHELASTIC_RUN_ID": "none", "RANK": 1, "WORLD_SIZE": 2}, [], True),
        ({}, ["--as-rank"], True),
        (BATCH, [], False),
        (srun(size=1), [], False),
        (srun(SLURM_NTASKS=1), [], False),
        ({**srun(), **mpirun(size=1)}, [], False),
        (srun(), ["--as-rank=false"], False),
    ],
)
def test_only_a_rank_shares_the_hosts_namespaces(any_shell, env, options, is_rank):
    *namespaces, uid, name = run(any_shell, NAMESPACES + "; id -u; hostname", *options, env=env)
    assert [one in HOSTS for one in namespaces] == [is_rank] * 3
    assert (int(uid), name == socket.gethostname()) == (any_shell.uid if is_rank else 0, is_rank)


def test_the_launchers_variables_directory_and_socket(shell):
    folder = shell.write("a:b/file", "shared").parent
    ours, theirs = socket.socketpair()
    with ours, theirs, open("/dev/null") as other:
        env = srun(PMI_FD=theirs.fileno(), PMIX_SERVER_TMPDIR=folder, NCCL_DEBUG="INFO")
        env.update(SLURM_JWT="secret", HF_TOKEN="secret", PMIX_INSTALL_PREFIX="/host")
        script = f"""cat $PMIX_SERVER_TMPDIR/file >&$PMI_FD; touch $PMIX_SERVER_TMPDIR/new ~/new
            [ ! -e /proc/self/fd/{other.fileno()} ]; env"""
        descriptors = [theirs.fileno(), other.fileno()]
        inside = run(shell, script, "--rm", "--read-only", env=env, pass_fds=descriptors)
        assert ours.recv(100) == b"shared" and (folder / "new").exists()
    assert "NCCL_DEBUG=INFO" in inside and "SLURM_PROCID=0" in inside
    assert not [line for line in inside if "secret" in line or "/host" in line or "RANK" in line]
    lone = variables(shell, env={**BATCH, "OMP_NUM_THREADS": 3, "SLURM_ARRAY_TASK_ID": 5})
    assert (lone["OMP_NUM_THREADS"], lone["SLURM_ARRAY_TASK_ID"]) == ("3", "5")
    assert "SLURM_NTASKS" not in lone


@pytest.mark.parametrize(
    "env, options, nodes",
    [
        (BATCH, [], ""),
        ({**BATCH, "CUDA_VISIBLE_DEVICES": "1,2"}, [], "nvidia1 nvidia2"),
        ({**BATCH, "CUDA_VISIBLE_DEVICES": "1,2"}, ["--gpus=device=1"], "nvidia2"),
        ({**BATCH, "CUDA_VISIBLE_DEVICES": "1"}, [f"--gpus=device={uuid_of(0)}"], None),
        (BATCH, ["--gpus=all"], None),
        ({**CONDOR, "CUDA_VISIBLE_DEVICES": uuid_of(2)[:12]}, [], "nvidia2"),
        ({**CONDOR, "_CONDOR_AssignedGPUs": uuid_of(1)[:12]}, [], "nvidia1"),
        ({**CONDOR, "CUDA_VISIBLE_DEVICES": "10000", "NVIDIA_VISIBLE_DEVICES": "none"}, [], ""),
        (CONDOR, [], ""),
    ],
)
@pytest.mark.parametrize("claim", ["all", "0", "void"])
def test_a_job_gets_the_gpus_that_it_was_given(box, env, options, nodes, claim):
    box.env["GPUBOX_SYSROOT"] = Host(box.home / "host", range(3)).root
    box.load(shell_image(Env=[f"NVIDIA_VISIBLE_DEVICES={claim}", "CUDA_VISIBLE_DEVICES=5"]))
    script = "cd /dev; ls -d nvidia? 2>&- || true; echo $CUDA_VISIBLE_DEVICES"
    status = 125 if nodes is None else 0
    found = run(box, script, "--rm", "--net=none", *options, env=env, status=status)
    assert " ".join(found) == (nodes or "")


def test_a_rank_gets_the_hosts_fabric_also_with_no_gpu(shell):
    host = Host(shell.home / "host")
    for node in ["infiniband/uverbs0", "infiniband/umad0", "gdrdrv", "nvidia-nvswitch0"]:
        host.node(node)
    host.write("etc/nccl.conf", "NCCL_ALGO=Ring")
    shell.env["GPUBOX_SYSROOT"] = host.root
    script = "cat /etc/nccl.conf /dev/infiniband/* /dev/gdrdrv /dev/nvidia-nvs* 2>&- || true"
    expected = "NCCL_ALGO=Ringinfiniband/uverbs0gdrdrvnvidia-nvswitch0"
    assert run(shell, script, env=srun()) == run(shell, script, env=mpirun()) == [expected]
    assert run(shell, script, "--net=none") == []


def start_rank(box, env, script="readlink /proc/self/ns/user; cat"):
    return box.start("run", "-i", "test", "sh", "-c", script, env=env, stdin=subprocess.PIPE)


def test_a_nodes_ranks_share_a_user_namespace_whichever_ends_first(any_shell):
    before = any_shell.contents()
    ranks = [start_rank(any_shell, mpirun(rank, 9)) for rank in range(8)]
    (common,) = {rank.stdout.readline() for rank in ranks}
    for rank in ranks[:-1]:
        rank.communicate()
    ranks += [start_rank(any_shell, mpirun(8, 9)), start_rank(any_shell, mpirun(job="2"))]
    assert [rank.stdout.readline() == common for rank in ranks[-2:]] == [True, False]
    assert [rank.communicate()[1] for rank in ranks[-3:]] == [""] * 3
    assert any_shell.contents() == before


@pytest.mark.parametrize("end", ["kill", "terminate", "communicate"])
def test_every_process_ends_with_the_rank(shell, end):
    rank = start_rank(shell, srun(), "(setsid sleep 600 >&- 2>&- & echo $!); exec cat")
    stray = int(rank.stdout.readline())
    getattr(rank, end)()
    rank.wait()
    wait_until(lambda: not os.path.exists(f"/proc/{stray}"), "its processes are gone")
    wait_until(lambda: not os.listdir(shell.store / "containers"), "its container is gone")


def test_only_a_rank_that_wrote_something_of_its_own_is_kept(shell):
    caches = "mkdir -p ~/.nv/c /a/__pycache__ /tmp/empty; touch ~/.nv/c/x /a/__pycache__/y.pyc"
    run(shell, caches, "--name=job", env=mpirun(0))
    run(shell, "echo weights > ~/torchinductor_1", "--name=job", env=mpirun(1))
    (kept,) = shell.json("ps", "-a", "--json")
    assert (
        kept["name"] == "job-1"
        and open(kept["files"] + "/root/torchinductor_1").read() == "weights\n"
    )


def test_distributed(shell):
    shell.load(shell_image(Env=["MASTER_PORT=1"]))

    def distributed(env, *options):
        inside = variables(shell, "--distributed", *options, env=env)
        names = "RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT".split()
        return [inside.get(name) for name in names]

    spread = {"SLURM_STEP_NODELIST": "r[2-3]n[07,09],x", "SLURM_STEP_TASKS_PER_NODE": "2(x2),3"}
    first = distributed(srun(0, 7, SLURM_NODEID=0, **spread))
    last = distributed(srun(6, 7, SLURM_NODEID=2, SLURM_LOCALID=2, **spread))
    assert first[:5] == ["0", "7", "0", "2", "r2n07"]
    assert last == ["6", "7", "2", "3", *first[4:]]
    assert distributed(srun(0, 7, SLURM_STEP_ID=1, **spread))[5] != first[5]
    assert distributed(mpirun(1))[:5] == ["1", "2", "1", "2", "127.0.0.1"]
    assert distributed({})[:5] == ["0", "1", "0", "1", "127.0.0.1"]
    assert distributed(mpirun(MASTER_PORT=5), "-eMASTER_ADDR=mine")[4:] == ["mine", "5"]
    elsewhere = mpirun(OMPI_COMM_WORLD_LOCAL_SIZE=1, OMPI_MCA_orte_hnp_uri="1;tcp://192.0.2.1:9")
    assert (
        "MASTER_ADDR"
        in shell("run", "--distributed", "test", "true", env=elsewhere, status=125).stderr
    )
    alone = {"TORCHELASTIC_RUN_ID": "none", "RANK": 0, "WORLD_SIZE": 1}
    assert variables(shell, env=alone)["MASTER_ADDR"] == "127.0.0.1"

    shell.env["GPUBOX_SYSROOT"] = Host(shell.home / "host", range(2)).root
    for assigned, local_rank in [("0,1", "1"), ("1", "0")]:
        assert distributed(srun(1, CUDA_VISIBLE_DEVICES=assigned, **spread))[2] == local_rank


FIVE, HYDRA = mpirun(PRTE_LAUNCHED=1), {"PMI_RANK": 0, "PMI_SIZE": 2, "MPI_LOCALNRANKS": 2}


@pytest.mark.parametrize(
    "library, fits, unfit",
    [
        (f"usr/lib/{TRIPLET}/libopen-pal.so.40", [mpirun(), srun()], [FIVE, HYDRA]),
        ("opt/conda/lib/libopen-pal.so.80", [mpirun(), FIVE], [HYDRA]),
        ("opt/conda/lib/libmpi.so.12", [HYDRA, srun()], [mpirun(), FIVE, srun(PMIX_RANK=0)]),
    ],
)
def test_an_mpi_that_would_run_alone_is_refused(box, library, fits, unfit):
    box.load(shell_image(Layer().file(library), Env=["PATH=/opt/conda/bin:/bin"]))
    for env in fits:
        box("run", "test", "true", env=env)
    for env in unfit:
        assert "rank 0 of 1" in box("run", "test", "true", env=env, status=125).stderr
        box("run", "--as-rank", "test", "true", env=env)


def test_64_ranks_on_an_empty_store_fetch_the_image_once(box, registry, front):
    image, server = shell_image(), front()
    registry.push(image, "ranks")
    name = f"{server.host}/ranks"
    ranks = [box.start("run", "-q", name, "true", env=mpirun(rank, 64)) for rank in range(64)]
    assert [(rank.communicate()[1], rank.returncode) for rank in ranks] == [("", 0)] * 64
    assert server.bytes_sent(digest_of(image.layers[0])) == len(image.layers[0])
    assert sum("/manifests/" in path for path, _ in server.requests) == 1
    assert json.loads(box("ps", "-a", "--json").stdout) == []
