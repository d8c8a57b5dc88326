"""gpubox build and commit on a real GPU, in namespaces that reach no registry."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from support.box import BUILD
from support.building import enter_builder, flattened, last_layer, loader_layer
from support.engines import need
from support.images import Layer, shell_image

pytestmark = pytest.mark.gpu

# ldconfig comes first, as it does when apt installs a library.
STEP = "ldconfig && rm /var/cache/ldconfig/aux-cache && /hello"


def hello_layer():
    """A program that launches a kernel, its loader, and what the driver needs of the C library."""
    linked = subprocess.check_output(["ldd", BUILD / "hello"], text=True)
    loader = Path(re.search(r"\s(/\S*/ld-\S+)", linked)[1])
    folder = Path(re.search(r"(/\S+)/libc\.so\.6", linked)[1])
    layer = Layer().file("hello", (BUILD / "hello").read_bytes(), 0o755).dir("usr/bin")
    for path in [
        loader,
        *(folder / name for name in ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"]),
    ]:
        layer.file(str(path)[1:], path.read_bytes(), 0o755)
    return layer


@pytest.fixture
def builder(any_box, namespaces):
    if not os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has no NVIDIA GPU")
    need("buildah", "runc", "newuidmap")
    del any_box.env["GPUBOX_SYSROOT"]
    image = shell_image(loader_layer(), hello_layer(), Env=["PATH=/bin:/sbin:/usr/bin"])
    enter_builder(any_box, namespaces()).load(image)
    return any_box


def test_a_step_launches_a_kernel_and_the_tree_is_that_of_a_build_with_no_gpu(builder):
    builder.write("context/Dockerfile", f"FROM test\nRUN {STEP}\nUSER 1000\nRUN /hello || true")
    log = builder("build", "--gpus", "all", "-t", "with", "context").stderr
    assert len(re.findall("GPU 0, .* results are right", log)) == 2
    assert "It has no GPU" in builder("build", "-t", "without", "context").stderr
    assert flattened(builder, "with") == flattened(builder, "without")
    assert "results are right" in builder.sh("/hello", image="with")


def test_a_commit_keeps_nothing_of_the_driver(builder):
    options = ["--name=work", "--network=none", "-e", "NVIDIA_DRIVER_CAPABILITIES=all"]
    assert "results are right" in builder("run", *options, "test", "sh", "-c", STEP).stdout
    builder("commit", "work", "made")
    assert not [name for name in last_layer(builder, "made") if re.search("cuda|nv", name)]
    assert not re.search("cuda|nv", builder.sh("ldconfig -p", "--gpus=none", image="made"))
