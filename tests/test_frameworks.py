"""The examples in real images, on the CPU, under real launchers and a real HTCondor."""

import contextlib
import json
import shutil
import socket
import subprocess
import urllib.request

import pytest
from support.box import BUILD, ROOT, wait_until
from support.condor import Condor
from support.elves import gpu_program
from support.hosts import Host
from support.images import Layer, shell_image
from support.real_images import ENVIRONMENTS, WORK, mpi_layer, push_environment, push_layers
from support.registry import Registry
from support.training import assert_it_learns, assert_two_ranks_agree

pytestmark = pytest.mark.frameworks
WORDS = ["a b", "it's", '"q"', "$(X)", "$a$(X) $$", "$ENV(PATH)", "", "`id`;#", "\\"]


def environment(name):
    if not (ENVIRONMENTS / name).exists():
        pytest.skip("needs scripts/make-environments")
    return ENVIRONMENTS / name


@pytest.fixture
def registry():
    """On the disk that has the large layers."""
    with Registry(WORK / "registry") as made:
        yield made


@pytest.fixture
def pull(box, registry):
    """Returns the words that run Python in an environment's image, among the examples."""
    shutil.copytree(ROOT / "examples", box.home, dirs_exist_ok=True)
    box.own(box.home)

    def pull(name):
        image = push_environment(registry, environment(name))
        box("pull", image)
        return [box.program, "run", f"-v{box.home}:/src", "-w/src", "--net=host", image, "python"]

    return pull


def test_pytorch_and_horovod(box, pull, namespaces):
    python, programs = pull("horovod"), environment("horovod") / "bin"
    box.enter(namespaces())
    box.env.update(OMP_NUM_THREADS=1, GLOO_SOCKET_IFNAME="lo")
    mpirun, distributed = ["mpirun.openmpi", "-np", 2], [*python[:2], "--distributed", *python[2:]]
    torchrun = [programs / "torchrun", "--no-python", "--nproc-per-node"]
    for command in [
        [programs / "mpiexec", "-n", 2, *python, "train_horovod.py"],
        [*mpirun, *distributed, "train_ddp.py"],
        [*torchrun, 2, *python, "train_ddp.py"],
    ]:
        assert_two_ranks_agree(box.host(*command).stdout)
    assert_it_learns(box.host(*mpirun, *distributed, "split_model.py").stdout)
    assert box.json("ps", "-a", "--json") == []
    assert "rank 0 of 1" in box.host(*mpirun, *python, "train_horovod.py", status=125).stderr
    assert "rank 0 of 1 has" in box.host(*torchrun, 1, *python, "train_ddp.py").stdout
    assert "has no GPU" in box.host(*python, "hello_gpu.py", status=1).stderr


def test_tensorflow(box, pull):
    python = pull("tensorflow")
    assert "CPU:0" in box.host(*python, "tensorflow_matmul.py").stdout
    assert_it_learns(box.host(*python, "tensorflow_cnn.py").stdout)
    assert (box.home / "model.keras").stat().st_uid == box.uid


def test_open_mpi_5(box, registry, namespaces):
    five = environment("openmpi5")
    images = [
        push_environment(registry, five),
        push_layers(registry, "four", [mpi_layer("openmpi")]),
    ]
    source = ROOT / "tests/mocks/exchange.c"
    subprocess.run(["mpicc.openmpi", source, "-o", box.home / "exchange"], check=True)
    for image in images:
        box("pull", image)
    box.enter(namespaces())
    rank = [box.program, "run", f"-v{box.home}:/src", f"-eLD_LIBRARY_PATH={five}/lib"]
    for mpirun in [five / "bin/mpirun", "mpirun.openmpi"]:
        output = box.host(mpirun, "-np", 2, *rank, images[0], "/src/exchange").stdout
        assert sorted(output.splitlines()) == ["rank 0 of 2", "rank 1 of 2"]
    refused = box.host(five / "bin/mpirun", "-np", 2, *rank, images[1], "true", status=125)
    assert "image's Open MPI 4" in refused.stderr


def test_htcondor(box, pull, namespaces):
    root, python = environment("htcondor"), pull("horovod")
    image, host = python[-2], Host(box.home / "host", range(2))
    box.host(*python, "stripes.py")
    box("export", image, "-o", "horovod-latest.sqsh")
    box.load(shell_image(Layer().file("app", gpu_program("sm_80", "compute_80"), 0o755)))
    box("export", "test", "-o", "test.sqsh")
    subprocess.run(
        [ROOT / "scripts/make-bundle", BUILD, box.home / "gpubox-bundle.tar.gz"], check=True
    )

    files = "-i stripes.py -i train_cnn.py -i data.pt -o checkpoint.pt".split()
    training = [*files, image, "python", "train_cnn.py", "data.pt"]
    script = 'echo kept > /model; ls /dev/nvidia?; printf "%s\\n" "$@"'
    for name, words in {
        "container": ["--gpu-lab=short", *training],
        "training": ["--bundle", *training],
        "words": ["--bundle", "test", "sh", "-c", script, "sh", *WORDS],
    }.items():
        box.write(name, box("submit-file", "htcondor", *words).stdout)

    with Condor(box, namespaces(), root, host.root) as pool:
        assert "WantGPULab=true" in box.host("condor_submit", "-dry-run", "-", "container").stdout
        pool.run(box, "words")
        pool.run(box, "training")
    assert (box.home / "job-1.0.out").read_text().split("\n") == ["/dev/nvidia1", *WORDS, ""]
    assert len(list(box.home.glob("gpubox-*.tar"))) == 1
    assert_it_learns((box.home / "job-2.0.out").read_text())
    assert (box.home / "checkpoint.pt").stat().st_size > 10000


def test_jupyter_serves_through_a_published_port_and_keeps_its_notebooks(root_box, registry):
    """As root, who can open /dev/net/tun on any machine."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def call(path, body=None, method=None):
        url = f"http://127.0.0.1:{port}/api/{path}?token=secret"
        with contextlib.suppress(OSError):
            request = urllib.request.Request(url, body and json.dumps(body).encode(), method=method)
            return json.load(urllib.request.urlopen(request, timeout=60))

    words = ["-d", "--name=lab", f"-p127.0.0.1:{port}:8888", "-vwork:/work", "-w/work"]
    words += ["-eJUPYTER_TOKEN=secret", push_environment(registry, environment("jupyter"))]
    root_box("run", *words, "python", "-m", "jupyter_server", "--ip=0.0.0.0", "--allow-root")
    try:
        wait_until(lambda: call("status"), "Jupyter answers", seconds=120)
        assert call("kernels", {"name": "python3"})["execution_state"] == "starting"
        call("contents/a.py", {"type": "file", "format": "text", "content": "print(6 * 7)"}, "PUT")
        assert root_box("exec", "lab", "python", "a.py").stdout == "42\n"
        assert "is running at" in root_box("logs", "lab").stderr
        root_box("restart", "lab")
        saved = wait_until(lambda: call("contents/a.py"), "it is back", seconds=120)
        assert saved["content"] == "print(6 * 7)"
    finally:
        root_box.remove_containers()
