"""On a real GPU, as an ordinary user, with the frameworks of the Python that runs the tests."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from support.box import (
    BUILD,
    ORDINARY_ID,
    ROOT,
    Box,
    make_public_directory,
    processes_of,
    remove_directory,
    wait_until,
)
from support.engines import Client, Dockerd, isolate_engines
from support.images import Image, Layer
from support.real_images import WORK, push_framework_image
from support.registry import Registry
from support.training import assert_it_learns, assert_two_ranks_agree

pytestmark = pytest.mark.gpu

CALLERS_VARIABLES = {
    name: os.environ.get(name)
    for name in ["NVIDIA_VISIBLE_DEVICES", "NVIDIA_REQUIRE_CUDA", "LD_LIBRARY_PATH"]
}


@pytest.fixture(scope="module")
def box(program):
    if not os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has no NVIDIA GPU")
    directory = make_public_directory()
    box = Box(program, directory / "user", os.getuid() or ORDINARY_ID)
    del box.env["GPUBOX_SYSROOT"]
    shutil.copytree(ROOT / "tests/gpu_programs", box.home / "src")
    shutil.copytree(ROOT / "examples", box.home / "src", dirs_exist_ok=True)
    box.own(box.home)
    yield box
    box.remove_containers()
    remove_directory(directory)


@pytest.fixture(scope="module")
def run(box):
    pytest.importorskip("torch")
    with Registry(WORK / "registry") as registry:
        image = push_framework_image(registry)

        def run(*command, options=(), start=box, **keywords):
            volume = ["-v", f"{box.home}/src:/src", "-w", "/src"]
            return start("run", "--rm", *volume, *options, image, *command, **keywords)

        run.image = image
        yield run


def gpu_memory_in_use():
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query).split()))


def make_hello(box):
    archive = box.home / "hello.tar"
    subprocess.run([ROOT / "scripts/make-hello-image", BUILD / "hello", archive], check=True)
    return archive


@pytest.mark.parametrize("env", [{}, CALLERS_VARIABLES], ids=["bare", "callers-variables"])
def test_hello_launches_a_kernel(box, env):
    box("load", "-i", make_hello(box))
    assert "results are right" in box("run", "--rm", "hello", env=env).stdout


def test_a_pulled_image_trains_and_the_checkpoint_is_the_callers(box, run):
    output = run("python3", "train_cnn.py", timeout=600).stdout
    assert "Training on NVIDIA" in output or "Training on Tesla" in output
    assert_it_learns(output)
    assert (box.home / "src/checkpoint.pt").stat().st_uid == box.uid


def test_hello_in_python(run):
    assert "Hello from GPU 0" in run("python3", "hello_gpu.py").stdout


@pytest.mark.parametrize("launcher", ["mpirun", "torchrun"])
def test_two_ranks_train_with_nccl(box, run, launcher):
    """They can share one card if each claims to be on a host of its own."""
    if not shutil.which(launcher):
        pytest.skip(f"needs {launcher}")
    words = ["-np", 2] if launcher == "mpirun" else ["--nproc-per-node", 2, "--no-python"]
    options = ["--distributed", "-eNCCL_SOCKET_IFNAME=lo", "-eNCCL_DEBUG=VERSION"]

    def start(*arguments, **keywords):
        return box.host(shutil.which(launcher), *words, box.program, *arguments, **keywords)

    def train(example):
        script = f"NCCL_HOSTID=host$RANK exec python3 {example}"
        output = run("sh", "-c", script, options=options, start=start, timeout=300).stdout
        assert "NCCL version" in output
        return output

    assert_two_ranks_agree(train("train_ddp.py"))
    assert_it_learns(train("split_model.py"))


def test_a_one_file_image_launches_a_kernel(box):
    if not shutil.which("mksquashfs"):
        pytest.skip("needs mksquashfs")
    box("load", "-i", make_hello(box))
    box("export", "hello", "-o", "hello.sqsh")
    assert "results are right" in box("run", "--rm", "--net=host", "hello.sqsh").stdout


def test_selftest_uses_the_images_own_libraries(box, run):
    run("true")
    tests = box.json("selftest", "--json", "--gpus=1", "--image", run.image)["tests"]
    assert {test["status"] for test in tests} <= {"passed", "slow"}, tests
    notes = "\n".join(note for test in tests for note in test["notes"])
    assert re.findall(rf"(\w+) \S+ is {re.escape(sys.prefix)}/", notes) == ["cuBLAS", "NCCL"]


def test_torch_compile(run):
    assert "compiled code agrees" in run("python3", "compile.py", timeout=600).stdout


def test_jax(run):
    pytest.importorskip("jax")
    code = "import jax; x = jax.numpy.ones((64, 64)); print(x.device.platform, (x @ x).sum())"
    assert run("python3", "-c", code, timeout=300).stdout == "gpu 262144.0\n"


def test_egl_renders_a_frame(run):
    options = ["-e", "NVIDIA_DRIVER_CAPABILITIES=graphics"]
    output = run("python3", "render.py", options=options).stdout
    assert "NVIDIA" in output and "inside 255,128,0 outside 0,0,0" in output


def test_with_no_gpus_cuda_sees_none(run):
    code = "import torch; print(torch.cuda.device_count(), torch.cuda.is_available())"
    assert run("python3", "-c", code, options=["--gpus", "none"]).stdout == "0 False\n"


def test_every_way_to_name_the_gpu(run):
    query = ["nvidia-smi", "-i", "0", "--query-gpu=uuid,pci.bus_id", "--format=csv,noheader"]
    uuid, address = subprocess.check_output(query, text=True).strip().split(", ")
    for name in ["0", uuid, address]:
        assert uuid in run("nvidia-smi", "-L", options=["--gpus", f"device={name}"]).stdout


def test_requirements_that_need_nvml(run):
    run("true", options=["-e", "NVIDIA_REQUIRE_X=arch>=5.0,brand!=unknown"])
    for impossible in ["arch>=99", "brand=unknown", "cuda>=99"]:
        refused = run("true", options=["-e", f"NVIDIA_REQUIRE_X={impossible}"], status=125)
        assert f"needs {impossible}" in refused.stderr


def test_the_driver_survives_ldconfig(run):
    code = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    assert run("sh", "-c", f'ldconfig && python3 -c "{code}"').stdout == "0\n"


def test_sigkill_frees_the_gpus_memory(box, run):
    before = gpu_memory_in_use()
    code = "import time, torch; x = torch.ones(1 << 29, device='cuda'); print(1); time.sleep(600)"
    with run("python3", "-uc", code, start=box.start) as process:
        assert process.stdout.readline() == "1\n"
        assert gpu_memory_in_use() > before + 2000
        process.kill()
    wait_until(lambda: gpu_memory_in_use() < before + 100, "the memory is free")


@pytest.mark.parametrize("env", [{}, CALLERS_VARIABLES], ids=["bare", "callers-variables"])
def test_the_doctor_finds_nothing_wrong(box, env):
    report = box.json("doctor", "--json", env=env)
    complaints = {finding["id"] for finding in report["findings"] if finding["severity"] != "info"}
    if shutil.which("dockerd") and not shutil.which("nvidia-container-runtime-hook"):
        complaints.discard("no-toolkit")  # which is then true
    assert complaints == set()
    assert "cuInit works" in report["layers"][-1]["details"]


def build_square(box, target):
    program, virtual = box.home / target, target.replace("sm_", "compute_")
    source, flag = box.home / "src/square.cu", f"-gencode=arch={virtual},code={target}"
    subprocess.run(["nvcc", "-c", flag, source, "-o", f"{program}.o"], check=True)
    subprocess.run(["nvcc", f"{program}.o", "-o", program], check=True)
    return program


def image_of(program):
    base = Layer()
    needed = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
    folder = os.path.dirname(next(path for path in needed if "libc.so" in path))
    for path in {
        *needed,
        *(f"{folder}/lib{name}" for name in "dl.so.2 m.so.6 pthread.so.0 rt.so.1".split()),
    }:
        with open(path, "rb") as library:
            base.file(path[1:], library.read(), 0o755)
    return Image(base, Layer().file("square", program.read_bytes(), 0o755), Cmd=["/square"])


def test_check_agrees_with_what_happens(box):
    """Each program is built for one target, by this machine's nvcc."""
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    targets = (
        "sm_75 sm_80 sm_89 sm_90 sm_90a sm_100 sm_100f sm_120 compute_75 compute_86 compute_90"
    )
    targets += " compute_90a compute_100 compute_120"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        programs = list(pool.map(partial(build_square, box), targets.split()))
    seen = set()
    for program in programs:
        box.load(image_of(program))
        verdict = json.loads(box("check", "--json", "test", status=None).stdout)["verdict"]
        result = box("run", "--rm", "--net=none", "test", status=None)
        assert verdict == ("runs" if result.stdout == "right\n" else "fails"), (program, result)
        assert ("cannot use the GPU here" in result.stderr) == (verdict == "fails")
        seen.add(verdict)
    assert seen == {"runs", "fails"}


def test_check_passes_the_frameworks_that_run(box, run):
    run("true")
    report = box.json("check", "--json", run.image)
    assert report["verdict"] == "runs" and "PyTorch" in report["versions"]


def test_docker_launches_a_kernel_in_all_three_ways(box, namespaces):
    holder = namespaces()
    isolate_engines(holder)
    gpubox = Client(holder, box.program)
    gpubox("configure", "links", "--directory=/run/bin")
    gpubox("configure", "docker", "--cdi")
    gpubox("cdi", "generate", "--output=/etc/cdi/nvidia.yaml")
    with Dockerd(holder, box.home) as docker:
        docker("load", "-i", make_hello(box))
        for way in ["--gpus=all", "--runtime=nvidia", "--device=nvidia.com/gpu=0"]:
            assert b"results are right" in docker("run", "--rm", "--net=none", way, "hello"), way
        assert b"no kernel" in docker("run", "--rm", "--net=none", "hello")


def smi(query):
    words = ["nvidia-smi", "-i", "0", query, "--format=csv,noheader,nounits"]
    return subprocess.check_output(words, text=True).strip().split(", ")


@pytest.fixture
def train(box, run):
    """A detached container that has claimed a GPU, and holds 1 GiB of it."""
    code = (
        "import time, torch; x = torch.ones(1 << 28, device='cuda'); print('up'); time.sleep(600)"
    )
    run("python3", "-uc", code, options=["-d", "--name=train", "--gpus=free"])
    yield
    box("stop", "train")


def test_gpus_agrees_with_nvidia_smi_and_names_the_container(box, run, train):
    wait_until(lambda: "up" in box("logs", "train").stdout, "it has the memory", seconds=120)
    moving = "--query-gpu=utilization.gpu,power.draw"
    before, ours, after = smi(moving), box.json("gpus", "--json")["gpus"][0], smi(moving)
    for own, *ends in zip([ours["load"], ours["milliwatts"] / 1000], before, after, strict=True):
        assert min(map(float, ends)) - 10 <= own <= max(map(float, ends)) + 10
    assert [str(ours["linkGeneration"])] == smi("--query-gpu=pcie.link.gen.current")
    fields = "name,uuid,memory.used,memory.total,pcie.link.width.current"
    fields += ",temperature.gpu,enforced.power.limit"
    name, uuid, *numbers = smi(f"--query-gpu={fields}")
    assert (ours["name"], ours["uuid"]) == (name, uuid)
    assert [float(number) for number in numbers] == pytest.approx(
        [
            ours["memoryUsed"] / 2**20,
            ours["memoryTotal"] / 2**20,
            ours["linkWidth"],
            ours["celsius"],
            ours["milliwattsLimit"] / 1000,
        ],
        abs=2,
    )
    (process,) = ours["processes"]
    pid, memory = map(int, smi("--query-compute-apps=pid,used_memory"))
    assert (process["pid"], process["memory"] >> 20) == (pid, pytest.approx(memory, abs=1))
    assert (process["container"], process["image"], process["uid"]) == ("train", run.image, box.uid)
    assert ours["claim"]["container"] == "train"
    assert box("gpus", "-L").stdout == subprocess.check_output(["nvidia-smi", "-L"], text=True)
    assert uuid in box("exec", "train", "nvidia-smi", "-L").stdout
    count = len(box.json("gpus", "--json")["gpus"])
    assert "are free" in run("true", options=[f"--gpus=free:{count}"], status=125).stderr


def test_limits_through_mps(box, run):
    code = """
import torch
print(torch.cuda.get_device_properties(0).multi_processor_count)
for gibibytes in [1, 3]:
    try:
        print(torch.ones(gibibytes << 28, device="cuda")[-1].item())
    except torch.OutOfMemoryError:
        print("refused")
"""
    cores, *unlimited = run("python3", "-c", code).stdout.split()
    assert unlimited == ["1.0", "1.0"]
    limits = ["--gpus=1", "--gpu-memory=2G"]
    raised = [*limits, "--gpu-share=50%", "-eCUDA_MPS_PINNED_DEVICE_MEM_LIMIT=0=8G"]
    share, *limited = run("python3", "-c", code, options=raised).stdout.split()
    assert limited == ["1.0", "refused"] and 0.4 < int(share) / int(cores) <= 0.51
    forgetful = f"exec env -i $(command -v python3) -c '{code}'"
    assert run("sh", "-c", forgetful, options=limits).stdout.split()[1:] == ["1.0", "refused"]
    wait_until(lambda: not processes_of(box), "MPS has ended")
    wait_until(lambda: box.json("gpus", "--json")["gpus"][0]["processes"] == [], "the GPU is free")


def test_ptx_is_compiled_once(box):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    box.load(image_of(build_square(box, "compute_80")))

    def compiled():
        files = (box.store / "caches").glob("*/*/*/*")
        return {path: path.stat().st_mtime_ns for path in files}

    before = compiled()
    words = ["run", "--rm", "--net=none", "test"]
    assert box(*words).stdout == "right\n"
    first = compiled()
    assert len(first) > len(before)
    assert box(*words).stdout == "right\n" and compiled() == first
    for path in first.keys() - before.keys():
        path.unlink()
    assert box(*words).stdout == "right\n" and compiled().keys() == first.keys()
