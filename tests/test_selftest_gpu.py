"""selftest on a real GPU, with the cuBLAS and NCCL of the Python that runs the tests."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support.box import ROOT, wait_until
from support.images import Image
from support.selftest import (
    WRONG_VALUES,
    Report,
    c_library,
    count_wrong,
    run_ranks,
    selftest,
    with_fault,
)

pytestmark = pytest.mark.gpu

ONE_GPU = "--gpus=1"


@pytest.fixture
def box(box):
    if not os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has no NVIDIA GPU")
    del box.env["GPUBOX_SYSROOT"]
    box.env["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"
    return box


def needs(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    return shutil.which(program)


def outcomes(report):
    """Whether each test was right, at whatever speed."""
    return [status.replace("slow", "passed") for _, status in report.statuses()]


def test_every_part_is_right(box):
    report = selftest(box, ONE_GPU, "--burn=2s")
    assert outcomes(report) == ["passed"] * 8, report.tests
    assert "cuBLAS" in report.figures("fp16")[0]["detail"]
    assert report.figure("memory-tested")["value"] > 0.7 * report.gpus[0]["totalGlobalMem"]
    rows = report.tests[6]["rows"]
    assert (rows[0]["size"], rows[-1]["size"], count_wrong(report.tests[6])) == (8, 256 << 20, 0)


@pytest.mark.parametrize(
    "words", ["bandwidth streams matmul allreduce", "memory", "matmul --plain"]
)
def test_a_healthy_gpu_is_not_called_slow(box, words):
    text = box("selftest", ONE_GPU, *words.split()).stdout
    assert " 0 slow, 0 failed, 0 skipped" in text, text


def test_our_own_kernels_multiply_rightly(box):
    report = selftest(box, ONE_GPU, "matmul", "--plain")
    assert outcomes(report) == ["passed"] and "plain kernel" in report.figure("fp32")["detail"]


def test_the_facts_are_those_of_the_cuda_runtime(box, tmp_path):
    source = ROOT / "tests/gpu_programs/facts.cu"
    subprocess.run([needs("nvcc"), source, "-o", tmp_path / "facts"], check=True)
    expected = json.loads(
        subprocess.check_output([tmp_path / "facts"], env={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})
    )
    (facts,) = selftest(box, ONE_GPU, "device").gpus
    assert {key: facts[key] for key in expected} == expected
    assert set(re.findall(r', "(\w+)", ', (ROOT / "src/selftest/facts.def").read_text())) < set(
        expected
    )


@pytest.mark.parametrize("words, place", WRONG_VALUES)
def test_a_wrong_value_fails_the_part(box, words, place):
    fault = with_fault(box, f"wrong {place}")
    (test,) = selftest(box, ONE_GPU, *words.split(), status=1, **fault).tests
    assert test["status"] == "failed" and test["reason"].startswith("wrong result")


@pytest.mark.parametrize("kind", ["hang", "spin"], ids=["on-the-host", "in-a-kernel"])
def test_a_hang_times_out_and_frees_the_gpu(box, kind):
    fault = with_fault(box, f"{kind} fill")
    (test,) = selftest(box, ONE_GPU, "memory", "--timeout=5s", status=1, **fault).tests
    assert test["status"] == "failed" and "timed out" in test["reason"]
    assert selftest(box, ONE_GPU, "context").tests[0]["status"] in ("passed", "slow")


def test_two_ranks_share_the_card(box):
    first, second = run_ranks(box, [ONE_GPU, "--json", "-f32", "-n2"], [{}, {}])
    (test,) = Report(first[1]).tests
    assert (first[0], second[0], test["ranks"], count_wrong(test)) == (0, 0, 2, 0), test
    assert test["rows"][-1]["size"] == 256 << 20 and test["transports"][0].startswith("NET/")


def test_two_ranks_under_mpirun(box):
    mpirun = [needs("mpirun"), "-np", 2, box.program]
    text = box.host(*mpirun, "selftest", ONE_GPU, "-e1M", "-f32", "-n2").stdout
    assert "2 ranks" in text and "0 failed, 0 skipped" in text


def test_a_gpu_in_use_is_left_alone(box):
    hang = with_fault(box, "hang copy")
    with box.start("selftest", ONE_GPU, "context", "bandwidth", env=hang) as user:
        try:
            while "A first kernel" not in (line := user.stdout.readline()):
                assert line
            (test,) = selftest(box, ONE_GPU, "matmul", status=1).tests
        finally:
            user.kill()
    wait_until(
        lambda: selftest(box, ONE_GPU, "context", status=None).verdict != "skipped", "it is idle"
    )
    assert test["status"] == "skipped" and "--share" in test["reason"]


def test_inside_an_image(box):
    image = box.load(Image(c_library(box)))
    report = selftest(box, ONE_GPU, "--image", image)
    assert outcomes(report) == ["passed"] * 6 + ["skipped"], report.tests
    assert "results are right" in box("run", "--rm", "--net=none", image, "/hello").stdout


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_the_kernels_are_clean(box, tool):
    """With little data, since these tools are slow."""
    sanitizer = [needs("compute-sanitizer"), f"--tool={tool}", "--error-exitcode=9"]
    sanitizer += ["--report-api-errors=no", "--target-processes=all"]
    words = ["selftest", ONE_GPU, "--plain", "--burn=0.1s", "-e64k", "-f32", "-n1"]
    text = box.host(*sanitizer, box.program, *words, "--memory=16M", status=None).stdout
    assert "0 failed, 0 skipped" in text and re.search(r"SUMMARY: 0 (errors|hazards)", text), text
