"""Each rule of `check` has an image that triggers it, and a control without the fault."""

import json
import random
import re
import struct

import pytest
from support.box import ROOT
from support.elves import fatbin, gpu_program, make_elf
from support.hosts import TRIPLET, Host
from support.images import Image, Layer, shell_image

SITE = "usr/lib/python3/dist-packages"
SYSTEM = f"usr/lib/{TRIPLET}"
TORCH = f"{SITE}/torch/lib/libtorch_cuda.so"
COMPAT = "usr/local/cuda/compat"
WHEELS = "$ORIGIN/../../nvidia/cudnn/lib:$ORIGIN/../../nvidia/cuda_runtime/lib"
TARGETS = ["sm_75", "sm_80", "sm_90"]


def torch_library(*targets, **options):
    needed = ["libcudart.so.12", "libcudnn.so.9", "libc.so.6"]
    return gpu_program(*targets, **{"needed": needed, "runpath": WHEELS, **options})


HEALTHY = {
    f"{SYSTEM}/libc.so.6": make_elf(defines="GLIBC_2.28"),
    f"{SITE}/torch-2.5.0.dist-info/METADATA": "",
    f"{SITE}/torch/version.py": "__version__ = '2.5.0+cu124'\ncuda: Optional[str] = '12.4'\n",
    TORCH: torch_library(*TARGETS, wants=("libc.so.6", "GLIBC_2.28")),
    f"{SITE}/nvidia_cudnn_cu12-9.1.0.70.dist-info/METADATA": "",
    f"{SITE}/nvidia/cudnn/lib/libcudnn.so.9": gpu_program(*TARGETS),
    f"{SITE}/nvidia/cuda_runtime/lib/libcudart.so.12": make_elf(),
    f"{SYSTEM}/libnccl.so.2.21.5": gpu_program(*TARGETS),
}
NO_TORCH = {name: None for name in HEALTHY if "libc.so" not in name}


def compat(version):
    return {
        f"{COMPAT}/libcuda.so.{version}": make_elf(),
        f"{COMPAT}/libcuda.so.1": [f"libcuda.so.{version}"],
    }


def image_of(files, **settings):
    """A list stands for a link, and None takes a file away."""
    layer = Layer()
    for name, content in {**HEALTHY, **files}.items():
        if isinstance(content, list):
            layer.symlink(name, content[0])
        elif content is not None:
            layer.file(name, content, 0o755)
    return Image(layer, **settings)


def check(box, files=None, gpu="H100", driver="550.54.14", env=None, **settings):
    box.load(image_of(files or {}, **settings))
    options = [*(["--gpu", gpu] if gpu else []), *(["--driver", driver] if driver else [])]
    result = box("check", "--json", *options, "test", status=None, env=env)
    report = json.loads(result.stdout)
    assert result.returncode == (report["verdict"] == "fails")
    return report


def outcome(report):
    return " ".join(
        [report["verdict"], *dict.fromkeys(finding["id"] for finding in report["findings"])]
    )


HERE = {"gpu": None, "driver": None}
ON_PATH = {"Env": [f"LD_LIBRARY_PATH=/{COMPAT}"]}
CASES = [
    ("runs", {}, {}),
    ("fails wrong-architecture", {}, {**HERE, "architecture": "s390x"}),
    ("runs gpu-unknown", {}, {"driver": None}),
    ("fails driver-unfit", {TORCH: torch_library("sm_60")}, {"gpu": "P40", "driver": "590"}),
    ("fails driver-unfit cuda-too-new", {}, {"gpu": None, "driver": "470"}),
    (
        "fails cpu-wheel",
        {TORCH: None, f"{SITE}/torch/version.py": "__version__ = '2.5.0+cpu'\ncuda = None\n"},
        {},
    ),
    ("runs cpu-wheel", {f"{SITE}/jaxlib-0.5.3.dist-info/METADATA": ""}, {}),
    ("unknown no-gpu-code", NO_TORCH, {}),
    ("unknown code-unreadable", {TORCH: HEALTHY[TORCH][:5000]}, {}),
    ("fails cuda-too-new", {}, {"gpu": "A100", "driver": "470.82.01"}),
    ("fails cuda-too-new", {}, {"Env": ["NVIDIA_REQUIRE_CUDA=cuda>=12.8"]}),
    ("runs cuda-compatibility", {}, {"driver": "535.104.05"}),
    ("runs cuda-compatibility", compat("550.54.14"), {"gpu": "A100", "driver": "470.82.01"}),
    ("fails cuda-too-new", compat("550.54.14"), {"gpu": "RTX 3090", "driver": "470.82.01"}),
    ("fails arch-missing", {}, {"gpu": "Tesla P40"}),
    ("runs arch-missing", {f"{SITE}/flash_attn.so": gpu_program("sm_80")}, {"gpu": "T4"}),
    ("fails ptx-too-new", {TORCH: torch_library("sm_80", "compute_80", isa=87)}, {}),
    (
        "fails jit-setting",
        {TORCH: torch_library("compute_80")},
        {"Env": ["CUDA_DISABLE_PTX_JIT=1"]},
    ),
    ("fails jit-setting", {}, {"Env": ["CUDA_FORCE_PTX_JIT=1"]}),
    ("runs", {}, {"Env": ["CUDA_DISABLE_PTX_JIT=1"]}),
    ("runs long-jit", {TORCH: torch_library("compute_80", size=2 << 20)}, {}),
    (
        "fails musl-image",
        {f"{SYSTEM}/libc.so.6": None, f"lib/ld-musl-{TRIPLET.split('-')[0]}.so.1": ""},
        {},
    ),
    ("fails gpu-not-requested", {}, {"Env": ["NVIDIA_DRIVER_CAPABILITIES=utility"]}),
    ("fails compat-on-geforce", compat("570.26"), {"gpu": "RTX 4090", **ON_PATH}),
    ("runs cuda-compatibility", compat("570.26"), ON_PATH),
    ("fails compat-too-old", compat("535.54.03"), ON_PATH),
    ("runs compat-too-old", {**compat("535.54.03"), "etc/ld.so.conf.d/c.conf": f"/{COMPAT}"}, {}),
    ("runs", compat("535.54.03"), {}),
    (
        "fails stub-libcuda",
        {"opt/stubs/libcuda.so.1": make_elf()},
        {"Env": ["LD_LIBRARY_PATH=/opt/stubs"]},
    ),
    ("runs", {"opt/stubs/libcuda.so.1": make_elf()}, {}),
    (
        "runs driver-in-image",
        {f"{SYSTEM}/libcuda.so.1": ""},
        {"Env": [f"LD_LIBRARY_PATH=/{SYSTEM}"]},
    ),
    ("fails driver-in-image", {"opt/libcuda.so.1": make_elf()}, {"Env": ["LD_LIBRARY_PATH=/opt"]}),
    ("fails cudnn-missing", {f"{SITE}/nvidia/cudnn/lib/libcudnn.so.9": None}, {}),
    ("fails needed-library-missing", {TORCH: torch_library(*TARGETS, needed=["libgomp.so.1"])}, {}),
    ("fails needed-library-too-old", {f"{SYSTEM}/libc.so.6": make_elf(defines="GLIBC_2.17")}, {}),
    (
        "fails wheel-shadowed",
        {"opt/libcudnn.so.9.0.0": make_elf(), "opt/libcudnn.so.9": ["libcudnn.so.9.0.0"]},
        {"Env": ["LD_LIBRARY_PATH=/opt"]},
    ),
    (
        "runs",
        {"opt/libcudnn.so.9": make_elf(), TORCH: torch_library(*TARGETS, runpath="", rpath=WHEELS)},
        {"Env": ["LD_LIBRARY_PATH=/opt"]},
    ),
    ("runs no-compiler", {f"{SITE}/triton-3.1.0.dist-info/METADATA": ""}, {}),
    ("runs no-passwd-entry", {}, {"User": "1000"}),
    ("runs", {"etc/passwd": "app:x:1000:1000::/:/bin/sh\n"}, {"User": "1000"}),
    ("runs verbs-missing", {}, {**HERE, "rdma": True}),
    (
        "runs pmi-mismatch",
        {f"{SYSTEM}/libopen-pal.so.40.30.2": ""},
        {**HERE, "env": {"PRTE_LAUNCHED": 1}},
    ),
]


@pytest.fixture
def host(box):
    made = Host(box.home / "host", model="NVIDIA H100 80GB HBM3")
    box.env["GPUBOX_SYSROOT"] = made.root
    return made


@pytest.mark.parametrize("expected, files, options", CASES, ids=[case[0] for case in CASES])
def test_a_rule(box, host, expected, files, options):
    options = dict(options)
    if options.pop("rdma", False):
        host.write("sys/class/infiniband/mlx5_0/node_type", "1: CA")
    assert outcome(check(box, files, **options)) == expected


def test_every_rule_has_a_case_and_a_line_in_the_docs():
    rules = re.findall(r'RULE\("(.*?)"', (ROOT / "src/check/image_rules.def").read_text())
    assert set(rules) == {rule for case in CASES for rule in case[0].split()[1:]}
    assert (
        re.findall(r"^\| `([a-z-]+)` \|.*\|.*\|$", (ROOT / "docs/check.md").read_text(), re.M)
        == rules
    )


def test_what_it_reports(box):
    report = check(box)
    assert report["versions"] == {
        "PyTorch": "2.5.0+cu124",
        "cuDNN": "9.1.0.70",
        "NCCL": "2.21.5",
        "CUDA": "12",
    }
    assert report["architectures"] == TARGETS
    assert report["generations"] == ["Turing", "Ampere", "Ada", "Hopper"]
    assert (report["minimumCapability"], report["minimumDriver"]) == ("7.5", "525.60.13")
    assert box("check", "--gpu=T4", "test").stdout.endswith("Verdict: runs\n")
    assert outcome(check(box, **HERE)) == "unknown gpu-unknown"
    for option in ["--gpu=Voodoo", "--driver=new"]:
        assert option.replace("=", " ") in box("check", option, "test", status=2).stderr


@pytest.mark.parametrize(
    "target, gpus",
    [
        ("sm_80", "80 86 89"),
        ("sm_86", "86 89"),
        ("sm_87", ""),
        ("compute_86", "86 89 90 100 103 120 121"),
        ("sm_90a", "90"),
        ("compute_90a", "90"),
        ("sm_100f", "100 103"),
        ("compute_100f", "100 103"),
        ("sm_103a", "103"),
        ("sm_120", "120 121"),
    ],
)
def test_which_gpus_run_a_target(box, target, gpus):
    box.load(image_of({**NO_TORCH, "app": gpu_program(target)}))
    sms = "61 75 80 86 89 90 100 103 120 121".split()
    assert (
        " ".join(
            sm for sm in sms if box("check", f"--gpu=sm_{sm}", "test", status=None).returncode == 0
        )
        == gpus
    )


def test_strays_and_stubs_do_not_count_and_special_kernels_do_not_hurt(box):
    stub = make_elf()
    stubbed = fatbin("sm_75", size=len(stub))[: -len(stub)] + stub + fatbin("sm_90")
    stray = fatbin("sm_75") + fatbin("sm_80", "sm_90") * 100 + bytes(8) + fatbin("sm_90a") * 100
    for section, on_ampere in [(stubbed, "fails"), (stray, "runs")]:
        files = {**NO_TORCH, "app": make_elf({".nv_fatbin": section})}
        assert [check(box, files, gpu=gpu)["verdict"] for gpu in ["T4", "A100", "H100"]] == [
            "fails",
            on_ampere,
            "runs",
        ]


def test_of_several_programs_the_images_command_decides(box):
    files = {**NO_TORCH, "old": gpu_program("sm_60"), "new": gpu_program("sm_90")}
    assert [check(box, files, Cmd=[name])["verdict"] for name in ["/old", "/new", "sh"]] == [
        "fails",
        "runs",
        "unknown",
    ]


def test_the_toolkits_samples_count_only_as_the_images_command(box):
    files = {**NO_TORCH, "usr/local/cuda/sample": gpu_program("sm_60")}
    assert check(box, files)["verdict"] == "unknown"
    assert check(box, files, Cmd=["/usr/local/cuda/sample"])["verdict"] == "fails"


def test_the_toolkit_is_read_from_a_cubin_packed_with_lz4(box):
    note = b"Cuda compilation tools, release 13.0, V13.0.48"
    block = bytes([0xF0, len(note) - 15]) + note
    section = bytearray(fatbin("sm_90", size=len(block))[: -len(block)] + block)
    struct.pack_into("<I", section, 32, len(block))
    struct.pack_into("<Q8xQ", section, 56, 0x2011, 4000)
    files = {**NO_TORCH, "app": make_elf({".nv_fatbin": bytes(section)})}
    assert outcome(check(box, files, driver="535")) == "fails cuda-too-new"


def test_a_file_that_a_later_layer_deletes_does_not_count(box):
    box.load(Image(Layer().file("app", gpu_program("sm_60"), 0o755), Layer().whiteout("app")))
    assert box.json("check", "--json", "--gpu=H100", "test")["verdict"] == "unknown"


@pytest.mark.parametrize(
    "later, verdict",
    [
        (Layer().file("opt/other"), "fails"),
        (Layer().whiteout("opt/app"), "unknown"),
        (Layer().whiteout("opt"), "unknown"),
        (Layer().opaque("opt"), "unknown"),
        (Layer().symlink("opt", "elsewhere"), "unknown"),
        (Layer().file("opt/app", gpu_program("sm_60"), 0o644), "unknown"),
        (Layer().file("opt/app", gpu_program("sm_90"), 0o755), "runs"),
    ],
)
def test_a_file_that_a_later_layer_hides_does_not_count(box, later, verdict):
    box.load(Image(Layer().file("opt/app", gpu_program("sm_60"), 0o755), later))
    report = box.json("check", "--json", "--gpu=H100", "--driver=580", "test", status=None)
    assert report["verdict"] == verdict


@pytest.mark.parametrize("seed", range(3))
def test_cut_and_hostile_files_never_crash(box, seed):
    chance, files = random.Random(seed), dict(NO_TORCH)
    sound = torch_library("sm_90", "compute_90", size=24, wants=("libc.so.6", "V"), defines="V")
    for number in range(600):
        data = bytearray(sound)
        for _ in range(chance.randrange(1, 5)):
            value = chance.choice([0, 1, 47, 1 << 31, (1 << 64) - 1, chance.getrandbits(64)])
            place = chance.randrange(4, len(data) - 8)
            data[place : place + 8] = struct.pack("<Q", value)
        name = f"libcublas{number}.so" if number % 3 else f"app{number}"
        files[f"{number}/{name}"] = bytes(
            data[: chance.choice([len(data), chance.randrange(len(data))])]
        )
    assert "code-unreadable" in outcome(check(box, files))


def test_run_says_in_one_line_what_check_knows(box, host, registry):
    name = registry.push(shell_image(Layer().file("app", gpu_program("sm_60"), 0o755)), "unfit")
    line = "gpubox: this image cannot use the GPU here: /app has no code for Hopper (sm_90)"

    def stderr(command, *options):
        return box("run", "--rm", "-q", "--net=none", *options, name, command, status=None).stderr

    assert stderr("true").startswith(line)
    assert stderr("true") == stderr("false", "--gpus=none") == ""
    assert stderr("false").startswith(line) and stderr("false").count("\n") == 1
