"""selftest on made-up GPUs: how it judges and what it prints. The mocks compute for real."""

import re
import shutil
import subprocess

import pytest
from support.box import BUILD, ROOT, is_alive, wait_until
from support.hosts import Host
from support.images import Image, Layer, shell_image
from support.selftest import (
    WRONG_VALUES,
    Report,
    c_library,
    count_wrong,
    run_ranks,
    selftest,
    with_fault,
)

PARTS = ["device", "context", "bandwidth", "streams", "matmul", "memory", "allreduce"]
LIBRARIES = {"libcublas.so.12": "libcublas-mock.so", "libnccl.so.2": "libnccl-mock.so"}


def make_host(box, count):
    host = Host(box.home / "host", range(count))
    host.install_mocks()
    nvml = host.root / host.libraries / f"libnvidia-ml.so.{host.version}"
    shutil.copy(BUILD / "tests/libsensors-mock.so", nvml)
    for name, mock in LIBRARIES.items():
        box.write(f"lib/{name}", (BUILD / "tests" / mock).read_bytes())
    box.env.update(
        GPUBOX_SYSROOT=host.root,
        GPUBOX_SYSROOT_RUN=1,
        LD_LIBRARY_PATH=box.home / "lib",
        MOCK_JOURNAL=box.write("journal", ""),
    )
    return host


@pytest.fixture
def host(box):
    return make_host(box, 1)


@pytest.fixture
def three(box):
    return make_host(box, 3)


def journal(box, kind):
    lines = (box.home / "journal").read_text().splitlines()
    return [int(line.split()[1]) for line in lines if line.startswith(kind)]


def test_a_healthy_gpu_passes_every_part(box, host):
    report = selftest(box)
    assert report.verdict == "passed"
    assert report.statuses() == [(part, "passed") for part in PARTS]
    assert 0 < sum(test["seconds"] for test in report.tests) < report.seconds
    assert report.gpus[0]["cores"] == 132 * 128
    for name, value, rated in [
        ("pinned-to-device", 55e9, 63.0e9),
        ("kernel-copy", 3e12, 3.352e12),
        ("memory-speed", 3e12, 3.352e12),
        ("fp32", 51e12, 66.9e12),
        ("fp16", 750e12, 1070.5e12),
    ]:
        figure = report.figure(name)
        assert [figure["value"], figure["rated"]] == pytest.approx([value, rated], rel=0.002), name
    assert report.figure("context-memory")["value"] == 1 << 20
    assert report.figure("overlap")["value"] > 2
    assert "cuBLAS 12.3.4" in report.figure("fp16")["detail"]


@pytest.mark.parametrize("part", [*PARTS[1:], "burn --burn=0.1s"])
def test_a_part_alone_does_not_time_the_compiler(box, host, part):
    assert selftest(box, *part.split(), "--plain").verdict == "passed"


def test_the_text_sets_each_figure_beside_its_rating(box, host):
    result = box("selftest")
    assert result.stderr == ""
    text = re.sub(" +", " ", result.stdout)
    assert text.startswith("GPU 0: Mock at 0000:10:00.0\npassed device: compute capability 9.0")
    assert " To the GPU, pinned 55.0 GB/s 87% of 63.0 GB/s (PCIe 5.0 x16)\n" in text
    assert " fp32 51.0 TFLOP/s 76% of 66.9 TFLOP/s (at 1980 MHz); cuBLAS 12.3.4, n = 256\n" in text
    assert re.search(r"fp32 on the CPU .* ms; the GPU is \d+ times as fast", text)
    assert "\n7 passed, 0 slow, 0 failed, 0 skipped, in " in text
    assert "#wrong" not in text and "Warp size" not in text


def test_device_prints_all_facts_and_makes_no_context(box, host):
    text = re.sub(" +", " ", box("selftest", "DEVICE").stdout)
    assert " Largest block 1024, 1024, 64\n" in text and " ECC yes\n" in text
    assert " Result = PASS\n" in text and journal(box, "context") == []
    forbidden = box("selftest", "device", env={"MOCK_ATTRIBUTE_20": 2}, status=1).stdout
    assert "Result = FAIL" in forbidden and "compute mode forbids" in forbidden


def test_chosen_gpus_keep_their_numbers_and_each_pair_is_tested(box, three):
    report = selftest(box, "bandwidth,allreduce", "--gpus", "device=2,0")
    assert [gpu["address"] for gpu in report.gpus] == ["0000:12:00.0", "0000:10:00.0"]
    assert [test["gpu"] for test in report.tests] == [2, 0, None, None]
    assert [(one["gpu"], one["peer"]) for one in report.figures("peer-copy")] == [(2, 0), (0, 2)]
    assert report.tests[-1]["ranks"] == 2 and report.tests[-1]["transports"] == ["P2P"]
    assert [gpu["gpu"] for gpu in selftest(box, "device", CUDA_VISIBLE_DEVICES=1).gpus] == [1]
    assert len(selftest(box, "device", "-g", 2).gpus) == 2


@pytest.mark.parametrize(
    "env, basis, detail, low",
    [
        ({"MOCK_NVLINKS": 18, "MOCK_PEERS": 370e9}, "18 NVLinks", "direct", False),
        ({"MOCK_NVLINKS": 18, "MOCK_PEERS": 50e9}, "18 NVLinks", "direct", True),
        ({"MOCK_PEERS": 0}, "PCIe 5.0 x16", "through the host", False),
    ],
)
def test_copies_between_gpus_are_rated_by_their_path(box, three, env, basis, detail, low):
    figures = selftest(box, "bandwidth", **env).figures("peer-copy")
    assert [(one["basis"], one["detail"], one["low"]) for one in figures] == [
        (basis, detail, low)
    ] * 6


@pytest.mark.parametrize(
    "part, name, env, cause",
    [
        ("bandwidth", "pinned-to-host", {"MOCK_LINK": 20e9}, "other socket"),
        (
            "bandwidth",
            "pinned-to-host",
            {"MOCK_LINK": 3.5e9, "MOCK_LANES": 1},
            "can do PCIe 5.0 x16",
        ),
        ("memory", "memory-speed", {"MOCK_SLOWDOWN": 2}, "below its clock"),
        ("matmul", "fp16", {"MOCK_SLOWDOWN": 3, "MOCK_THROTTLES": 0x44}, "too hot"),
        ("matmul", "fp32", {"MOCK_SLOWDOWN": 3, "MOCK_THROTTLES": 0x80}, "power supply"),
        (
            "matmul",
            "fp32",
            {"MOCK_SLOWDOWN": 3, "MOCK_THROTTLES": 4, "MOCK_MILLIWATTS": 200e3},
            "limited to 200 W, of 700",
        ),
        ("streams", "overlap", {"MOCK_SERIAL": 1}, "take turns"),
        ("--burn=0.1s", "throttled", {"MOCK_THROTTLES": 0x20}, "too hot"),
        ("--burn=0.1s", "corrected", {"MOCK_CORRECTED": "5>7"}, "wearing out"),
    ],
)
def test_a_low_figure_comes_with_its_cause(box, host, part, name, env, cause):
    words = [part, "burn"] if "burn" in part else [part]
    report = selftest(box, *words, **env)
    assert report.verdict == "slow" and cause in report.figure(name)["cause"]


def test_a_small_card_need_not_hold_its_highest_clock(box, host):
    small = {"MOCK_DEFAULT_MILLIWATTS": 70e3, "MOCK_MILLIWATTS": 70e3, "MOCK_THROTTLES": 4}
    assert selftest(box, "matmul", MOCK_SLOWDOWN=2.5, **small).verdict == "passed"
    assert selftest(box, "matmul", MOCK_SLOWDOWN=5, **small).verdict == "slow"


def test_the_memory_of_an_integrated_gpu_has_no_rating(box, host):
    report = selftest(box, "bandwidth", MOCK_ATTRIBUTE_18=1, MOCK_SLOWDOWN=2)
    assert report.verdict == "passed" and report.figure("kernel-copy")["rated"] is None


def test_a_bridge_between_two_gpus_rates_only_their_copies(box, three):
    figures = selftest(box, "bandwidth", MOCK_NVLINKS=2, MOCK_REMOTE_TYPE=0).figures("peer-copy")
    bases = [one["basis"] for one in figures if one["gpu"] == 0]
    assert bases == ["2 NVLinks", "PCIe 5.0 x16"]


def add_bridge(host, speed, lanes, removable="fixed"):
    bridge = "devices/pci0000:00/0000:00:01.0"
    host.write(f"sys/{bridge}/max_link_speed", f"{speed} GT/s PCIe\n")
    host.write(f"sys/{bridge}/current_link_width", f"{lanes}\n")
    host.write(f"sys/{bridge}/0000:10:00.0/removable", f"{removable}\n")
    link = host.root / "sys/bus/pci/devices/0000:10:00.0"
    shutil.rmtree(link)
    link.symlink_to(f"../../../{bridge}/0000:10:00.0")


@pytest.mark.parametrize(
    "bridge, speed, basis, low",
    [
        (("16.0", 16), 26e9, "PCIe 4.0 x16", False),
        (("8.0", 4), 3.3e9, "PCIe 3.0 x4", True),
        (("2.5", 1), 55e9, "PCIe 5.0 x16", False),  # as a virtual machine's bridge claims
        (("2.5", 4, "removable"), 2.7e9, "Thunderbolt", False),
    ],
)
def test_the_narrowest_link_sets_the_rating(box, host, bridge, speed, basis, low):
    add_bridge(host, *bridge)
    text = box("selftest", "bandwidth", env={"MOCK_LINK": speed}).stdout
    assert text.count(f"({basis})") == 4 and ("Likely cause: the card can do" in text) == low


def test_an_enclosures_own_bridge_makes_a_gpu_external_here_too(box, host):
    add_bridge(host, "8.0", 4, "unknown")
    card = {"0000:10:00.0/vendor": "0x10de", "0000:10:00.0/class": "0x030000"}
    for name, text in {"vendor": "0x8086", "device": "0x15ef", **card}.items():
        host.write(f"sys/devices/pci0000:00/0000:00:01.0/{name}", f"{text}\n")
    assert box.json("egpu", "--json")["gpus"][0]["external"]
    text = box("selftest", "bandwidth", env={"MOCK_LINK": 3.3e9}).stdout
    assert text.count("(PCIe 3.0 x4)") == 4 and "check its slot" not in text


@pytest.mark.parametrize("words, place", WRONG_VALUES)
def test_a_wrong_value_fails_the_part(box, host, words, place):
    (test,) = selftest(box, *words.split(), status=1, **with_fault(box, f"wrong {place}")).tests
    assert test["status"] == "failed" and test["reason"].startswith("wrong result")


def test_a_wrong_copy_between_gpus_fails(box, three):
    report = selftest(box, "bandwidth", status=1, **with_fault(box, "wrong peer"))
    assert [status for _, status in report.statuses()] == ["passed"] * 3 + ["failed"]
    assert report.tests[-1]["reason"].startswith("GPU 1: wrong result in a copy from GPU 0: 1 of ")


def test_the_other_parts_go_on_after_an_error(box, host):
    report = selftest(box, status=1, **with_fault(box, "error within"))
    assert [part for part, status in report.statuses() if status != "passed"] == ["bandwidth"]
    assert "CUDA error 700" in report.tests[2]["reason"]


@pytest.mark.parametrize("kind, reason", [("hang", "timed out"), ("crash", "died: Killed")])
def test_a_hang_or_a_crash_fails_and_skips_the_rest(box, host, kind, reason):
    report = selftest(box, "--timeout=2s", status=1, **with_fault(box, f"{kind} copy"))
    assert [status for _, status in report.statuses()] == (
        ["passed", "passed", "failed"] + ["skipped"] * 4
    )
    assert reason in report.tests[2]["reason"] and not is_alive(f"cuda={host.root}")


def test_a_driver_that_hangs_at_its_start_times_out(box, host):
    report = selftest(box, "--timeout=0.3", status=1, MOCK_CUINIT="hang")
    assert report.verdict == "failed" and "timed out" in report.error


def test_without_a_gpu_the_doctor_says_why(box):
    (box.home / "bare-host/sys/bus/pci/devices/0000:00:00.0").mkdir(parents=True)
    result = box("selftest", status=1)
    assert "no NVIDIA driver is loaded" in result.stderr and "[no-gpu]" in result.stdout
    assert selftest(box, status=1).findings[0]["id"] == "no-gpu"


def test_when_cuda_does_not_start_the_doctor_says_why(box, host):
    result = box("selftest", env={"MOCK_CUINIT": 802}, status=1)
    assert "cuInit failed with CUDA error 802" in result.stderr and "fabricmanager" in result.stdout


def test_nothing_is_loaded_from_a_recorded_host(box, host):
    assert "sysroot" in box("selftest", env={"GPUBOX_SYSROOT_RUN": None}, status=1).stderr


@pytest.mark.parametrize("env", [{"MOCK_BUSY": 0}, {"MOCK_TAKEN": 1e9}], ids=["process", "memory"])
def test_a_gpu_in_use_is_left_alone(box, host, env):
    report = selftest(box, "--burn=1h", status=1, **env)
    assert report.verdict == "skipped" and selftest(box, "device", **env).verdict == "passed"
    assert [status for _, status in report.statuses()] == ["passed"] + ["skipped"] * 7
    assert "--share" in report.tests[1]["reason"] and journal(box, "context") == []
    assert selftest(box, "memory", status=1, **env).verdict == "skipped"


def test_without_nvml_the_memory_in_use_shows_a_user(box, host):
    assert selftest(box, "memory", MOCK_NVML=9).verdict == "passed"
    report = selftest(box, "context", "memory", status=1, MOCK_NVML=9, MOCK_TAKEN=3e9)
    assert report.statuses() == [("context", "skipped"), ("memory", "skipped")]


def test_a_shared_gpu_keeps_most_of_its_free_memory(box, host):
    report = selftest(box, "--share", "bandwidth", "allreduce", MOCK_BUSY=0, MOCK_SLOWDOWN=2)
    assert report.figure("kernel-copy")["cause"] == "somebody else is using it"
    assert 0 < max(journal(box, "holds")) <= (3 << 20) / 4


def test_the_memory_can_be_limited(box, host):
    assert selftest(box, "--memory=1M", "bandwidth", "allreduce").verdict == "passed"
    assert 0 < max(journal(box, "holds")) < 1.01 * (1 << 20)


def test_only_the_idle_gpus_are_tested(box, three):
    report = selftest(box, "memory", "burn", "--burn=0.1s", MOCK_BUSY=1)
    assert [status for _, status in report.statuses()] == ["passed", "skipped", "passed", "skipped"]
    assert journal(box, "context") == [0, 2]
    assert [figure["gpu"] for figure in report.figures("hottest")] == [0, 2]


def test_a_burn_ends_for_a_newcomer_and_for_an_ecc_error(box, host):
    (test,) = selftest(box, "burn", "--burn=1h", status=1, MOCK_BUSY="-1>0").tests
    assert test["status"] == "skipped" and "other process" in test["reason"]
    (test,) = selftest(box, "burn", "--burn=1h", status=1, MOCK_UNCORRECTED="0>1").tests
    assert test["status"] == "failed" and "ECC could not correct" in test["reason"]


def test_what_an_old_gpu_lacks_is_skipped(box, host):
    report = selftest(box, "matmul", "--plain", MOCK_ATTRIBUTE_75=6, MOCK_ATTRIBUTE_76=1)
    assert report.figure("fp16")["value"] is None
    assert "no tensor cores" in report.figure("fp16")["detail"]
    assert "plain kernel" in report.figure("fp32")["detail"]
    assert "a plain loop" in report.figure("cpu-fp32")["detail"]
    turing = {"MOCK_ATTRIBUTE_75": 7, "MOCK_ATTRIBUTE_76": 5}
    for name, has_them in [("Tesla T4", True), ("NVIDIA T400 4GB", False), ("GTX 1660", False)]:
        half = selftest(box, "matmul", MOCK_NAME=name, **turing).figure("fp16")
        assert (half["value"] is not None) == has_them
    (kepler,) = selftest(box, "memory", status=1, MOCK_ATTRIBUTE_75=3).tests
    assert kepler["status"] == "skipped" and "Maxwell" in kepler["reason"]


def test_libraries_are_found_in_a_python_environment(box, host):
    folder = box.home / "env/lib/python3.12/site-packages/nvidia/cublas"
    folder.mkdir(parents=True)
    (box.home / "lib").rename(folder / "lib")
    (test,) = selftest(box, "matmul", PATH=box.home / "env/bin").tests
    assert test["notes"] == [f"cuBLAS 12.3.4 is {folder}/lib/libcublas.so.12"]


def test_a_library_that_fails_is_a_failure(box, host):
    env = {"MOCK_CUBLAS": 8, "MOCK_NCCL_WARNING": "no \033 interface"}
    text = box("selftest", "matmul", "allreduce", status=1, env=env).stdout
    assert "cublasCreate of cuBLAS 12.3.4 failed with status 8; --plain" in text
    assert "unhandled system error; NCCL warned: no ? interface" in text


def test_the_allreduce_has_the_table_of_nccl_tests(box, three):
    env = {"MOCK_VIA": "NET/IB/0/GDRDMA", "NCCL_DEBUG": "info"}
    result = box("selftest", "allreduce", "-b", "1K", "-e64k", "-f", 4, "-g", 3, env=env)
    rows = [line.split() for line in result.stdout.splitlines() if " float " in line]
    assert [row[:5] for row in rows] == [
        [str(size), str(size // 4), "float", "sum", "-1"] for size in (1024, 4096, 16384, 65536)
    ]
    assert rows[-1][5:] == ["11.64", "5.63", "7.51", "0"] * 2
    assert "Transport: NET/IB; GPUDirect P2P: no; GPUDirect RDMA: yes" in result.stdout
    assert "NCCL INFO Channel" in result.stderr


def test_sockets_beside_an_rdma_adapter_are_slow(box, three):
    three.write("sys/class/infiniband/mlx5_0/ports/1/state", "1: DOWN\n")
    assert selftest(box, "allreduce", MOCK_VIA="NET/Socket/0").verdict == "passed"
    three.write("sys/class/infiniband/mlx5_1/ports/1/state", "4: ACTIVE\n")
    report = selftest(box, "allreduce", MOCK_VIA="NET/Socket/0")
    assert "mlx5_1" in report.figure("allreduce-bus")["cause"]


def test_ranks_take_a_gpu_each_and_only_the_first_prints(box, three):
    first, *others = run_ranks(box, ["--json", "-e1k"], [{}] * 3)
    (test,) = Report(first[1]).tests
    assert (first[0], test["ranks"], test["transports"], count_wrong(test)) == (0, 3, ["P2P"], 0)
    assert others == [(0, "", "")] * 2 and sorted(journal(box, "context")) == [0, 1, 2]


@pytest.mark.parametrize(
    "ranks, remote, basis",
    [(3, 2, "18 NVLinks"), (2, 0, "18 NVLinks"), (3, 0, "PCIe 5.0 x16")],
    ids=["switch", "bridge", "beyond-the-bridge"],
)
def test_ranks_are_rated_by_the_nvlinks_between_them(box, three, ranks, remote, basis):
    env = {"MOCK_MEMORY": 256 << 20, "MOCK_NVLINKS": 18, "MOCK_REMOTE_TYPE": remote}
    first, *_ = run_ranks(box, ["--json", "-b64M", "-e64M", "-n1"], [env] * ranks)
    figure = Report(first[1]).figure("allreduce-bus")
    assert (figure["basis"], figure["low"]) == (basis, "NVLinks" in basis)


def test_a_wrong_sum_on_one_rank_fails_both(box, host):
    first, second = run_ranks(box, ["--json", "-b2k", "-e2k"], [{}, with_fault(box, "wrong nccl")])
    (test,) = Report(first[1]).tests
    assert (first[0], second[0], count_wrong(test)) == (1, 1, 2)
    assert test["transports"] == ["NET/Socket"] and "ranks share a GPU" in test["notes"][0]
    assert re.match("gpubox: Rank 1 on .*: wrong result in 2 of the sums", second[2])


def test_a_busy_gpu_on_one_rank_stops_all_before_they_make_a_context(box, three):
    first, _ = run_ranks(box, [], [{}, {"MOCK_BUSY": 1}])
    assert "skipped  allreduce: rank 1: 2 other processes" in first[1]
    assert journal(box, "context") == []


def test_a_rank_that_never_comes_ends_in_a_time_out(box, host):
    ((status, text, _),) = run_ranks(box, ["--timeout=0.5s"], [{"WORLD_SIZE": 2}])
    assert status == 1 and "allreduce: timed out" in text and "all ranks to reach port" in text


@pytest.mark.full
def test_under_mpirun(box, three):
    if not shutil.which("mpirun.openmpi"):
        pytest.skip("needs Open MPI")
    mpirun = ["mpirun.openmpi", "--oversubscribe", "-np", 2, box.program]
    (test,) = Report(box.host(*mpirun, "selftest", "--json", "-e1k").stdout).tests
    assert (test["status"], test["ranks"]) == ("passed", 2)


def image_with_libraries(box, *variables):
    layer = Layer().file("faults.so", (BUILD / "tests/libfaults-mock.so").read_bytes())
    for name, mock in LIBRARIES.items():
        path = f"opt/conda/lib/python3.11/site-packages/nvidia/cu12/lib/{name}"
        layer.file(path, (BUILD / "tests" / mock).read_bytes())
    variables = ["PATH=/opt/conda/bin", "HOME=/", "CUDA_VISIBLE_DEVICES=7", *variables]
    return box.load(Image(c_library(box), layer, Entrypoint=["/missing"], Env=variables))


def test_inside_an_image_its_own_libraries_are_used(any_box):
    make_host(any_box, 3)
    image = image_with_libraries(any_box)
    report = selftest(any_box, "--image", image, "--gpus=device=1")
    assert report.statuses() == [(part, "passed") for part in PARTS]
    assert report.gpus[0]["address"] == "0000:11:00.0" and report.gpus[0]["gpu"] == 1
    assert "is /opt/conda/lib/" in report.tests[4]["notes"][0]
    assert any_box("ps", "-aq").stdout == ""


def test_an_image_without_them_skips_the_allreduce(box, host):
    report = selftest(box, "--image", box.load(Image(c_library(box))), "matmul", "allreduce")
    assert report.statuses() == [("matmul", "passed"), ("allreduce", "skipped")]
    assert "plain kernel" in report.figure("fp16")["detail"]


def test_a_hang_inside_an_image_leaves_nothing_running(box, host):
    image = image_with_libraries(box, "LD_PRELOAD=/faults.so", "FAULT=hang fill")
    (test,) = selftest(box, "--image", image, "memory", "--timeout=1s", "-n4711", status=1).tests
    assert "timed out" in test["reason"]
    wait_until(lambda: not is_alive("rounds=4711"), "the container has ended")


def test_an_image_without_glibc_is_refused(box, host):
    assert "glibc" in box("selftest", "--image", box.load(shell_image()), status=1).stderr
    absent = box("selftest", "--image", "Not/A/Name", status=1).stderr
    assert "Not/A/Name" in absent and "glibc" not in absent


@pytest.mark.parametrize("program", ["gpubox-selftest", "hello"])
def test_what_runs_in_images_needs_only_an_old_glibc(program):
    text = subprocess.check_output(["objdump", "-p", BUILD / program], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", text))) <= 27 and "GLIBC_ABI" not in text
    needed = [name for name in re.findall(r"NEEDED +(\S+)", text) if not name.startswith("ld-")]
    assert needed == ["libdl.so.2", "libc.so.6"]


def test_the_kernels_are_for_old_drivers_and_gpus():
    for name, target in [("data", "sm_50"), ("single", "sm_50"), ("half", "sm_70")]:
        code = (ROOT / f"src/selftest/kernels/{name}.ptx").read_text()
        assert f"\n.version 6.3\n.target {target}\n" in code


@pytest.mark.parametrize(
    "words, message",
    [
        (["matrix"], "'matrix' is not a part"),
        *[
            (["--burn", time], "such as 30s")
            for time in ["", "0", "1x", "1m30", "1e3", "-1", "400h"]
        ],
        (["-b", "2"], "from 4 to 1T"),
        (["-b", "1G"], "more than --maxbytes"),
        (["-f", "1"], "from 2 to"),
        (["-g", "0"], "from 1 to"),
    ],
)
def test_bad_usage(box, words, message):
    assert message in box("selftest", *words, status=2).stderr


def test_gpus_that_are_not_there(box, host):
    assert "there is no GPU 4" in box("selftest", "--gpus=device=4", status=1).stderr
    assert "you may use only 1" in box("selftest", "-g2", status=1).stderr
    assert "Slurm gave this job no GPU" in box("selftest", env={"SLURM_JOB_ID": 1}, status=1).stderr
