"""Which GPUs and driver files a container gets, on made-up hosts."""

import platform
import shutil
import struct
import subprocess

import pytest
from support.box import BUILD, ROOT
from support.elves import make_elf
from support.hosts import LAYOUTS, TRIPLET, Host, uuid_of
from support.images import Layer, shell_image
from support.selftest import with_fault

NODES = "cd /dev; echo $(ls -d nvidia[0-9]* nvidia-caps/* 2>/dev/null)"


@pytest.fixture
def host(shell):
    """Its GPUs 0, 1 and 2 are /dev/nvidia2, /dev/nvidia0 and /dev/nvidia1."""
    made = Host(shell.home / "host", minors=(2, 0, 1))
    made.install_mocks()
    shell.env.update(GPUBOX_SYSROOT=made.root, GPUBOX_SYSROOT_RUN=1, MOCK_LOG=shell.home / "nvml")
    return made


def nodes(box, *options, **env):
    return box.sh(NODES, *options, env=env).strip().replace("nvidia", "")


def attempt(box, *options, status=125, **env):
    return box("run", "--rm", "--net=none", *options, "test", "true", status=status, env=env).stderr


def test_by_default_every_gpu_and_no_nvml(shell, host):
    requirement = "NVIDIA_REQUIRE_CUDA=cuda>=12.8 brand=tesla,driver>=535,driver<536"
    script = "ls /dev | grep nvidia | xargs; nvidia-smi; cat /dev/nvidia-uvm"
    assert shell.sh(script, "-e", requirement).splitlines() == [
        "nvidia-uvm nvidia-uvm-tools nvidia0 nvidia1 nvidia2 nvidiactl",
        "nvidia-smi here",
        "nvidia-uvm",
    ]
    assert not (shell.home / "nvml").exists()


def test_the_forms_of_gpus(shell, host):
    for value, expected in [
        ("all", "0 1 2"),
        ("none", ""),
        ("0", ""),
        ("2", "0 2"),
        ("count=1", "2"),
        ("device=0", "2"),
        ("device=1,2", "0 1"),
        ('"device=1,2"', "0 1"),
        (f"device={uuid_of(1).lower()}", "0"),
        (f"device={uuid_of(2)[:12]}", "1"),
        ("device=0000:12:00.0,00000000:10:00.0", "1 2"),
        ("device=11:00.0", "0"),
        ('all,"capabilities=compute,utility",driver=nvidia', "0 1 2"),
    ]:
        assert nodes(shell, "--gpus", value) == expected, value


def test_gpus_that_cannot_be_had_exit_125(shell, host):
    for value, cause in [
        ("4", "only 3"),
        ("device=3", "no GPU 3"),
        ("device=GPU-9", "no GPU GPU-9"),
        ("device=0,count=1", "one count"),
        ("many", "expected all"),
        ("capabilities=speed", "not a capability"),
    ]:
        assert cause in attempt(shell, "--gpus", value)


def test_the_callers_variables_narrow_the_choice(shell, host):
    for env, expected in [
        ({"CUDA_VISIBLE_DEVICES": "1"}, "0"),
        ({"CUDA_VISIBLE_DEVICES": "2,-1,0"}, "1"),
        ({"CUDA_VISIBLE_DEVICES": ""}, ""),
        ({"CUDA_VISIBLE_DEVICES": uuid_of(0)[:12]}, "2"),
        ({"NVIDIA_VISIBLE_DEVICES": "none"}, ""),
        ({"NVIDIA_VISIBLE_DEVICES": "void"}, "0 1 2"),
        ({"NVIDIA_VISIBLE_DEVICES": "4,5,6"}, "0 1 2"),
        ({"NVIDIA_VISIBLE_DEVICES": "1,2", "CUDA_VISIBLE_DEVICES": "1"}, "1"),
    ]:
        assert nodes(shell, **env) == expected, env
    assert nodes(shell, "--gpus=all", CUDA_VISIBLE_DEVICES="1") == "0"
    assert nodes(shell, "-e", "NVIDIA_VISIBLE_DEVICES=2") == "1"
    assert "CUDA_VISIBLE_DEVICES" in attempt(shell, "--gpus=2", CUDA_VISIBLE_DEVICES="1")


def test_an_images_own_list_never_widens_the_callers(shell, host):
    shell.load(shell_image(Env=["NVIDIA_VISIBLE_DEVICES=0"]))
    assert nodes(shell, CUDA_VISIBLE_DEVICES="1") == "0"
    assert nodes(shell, CUDA_VISIBLE_DEVICES="") == ""
    assert nodes(shell, "-e", "NVIDIA_VISIBLE_DEVICES=2", CUDA_VISIBLE_DEVICES="2") == "1"


def test_the_variables_stay_right_after_renumbering(shell, host):
    script = "echo ${CUDA_VISIBLE_DEVICES-unset} $NVIDIA_VISIBLE_DEVICES"

    def inside(callers, *options):
        return shell.sh(script, *options, env={"CUDA_VISIBLE_DEVICES": callers}).split()

    assert inside("2") == ["unset", uuid_of(2)]
    assert inside("2", "-e", "CUDA_VISIBLE_DEVICES")[0] == "0"
    assert inside("2,0")[0] == "1,0"
    assert inside(None, "-e", "CUDA_VISIBLE_DEVICES=2")[0] == "2"


def test_gpus_that_the_caller_may_not_open_do_not_count(shell, host):
    (host.root / "dev/nvidia2").chmod(0)
    assert nodes(shell) == "0 1"
    assert nodes(shell, "--gpus=device=0") == "0"
    assert nodes(shell, NVIDIA_VISIBLE_DEVICES="0,2") == "1"


def test_mig_instances(shell, host):
    host.add_instance(2, gpu_instance=3, capability=30)
    host.add_instance(2, gpu_instance=5, capability=50)
    first, second = "-caps/-cap50 -caps/-cap51 2", "-caps/-cap30 -caps/-cap31 2"
    assert nodes(shell, "--gpus=device=0").count("cap") == 8
    assert nodes(shell, "--gpus=device=0:0") == first
    assert nodes(shell, f"--gpus=device=MIG{uuid_of(1)[3:]}") == second
    assert nodes(shell, f"--gpus=device=MIG-{uuid_of(0)}/5/0") == first
    assert nodes(shell, CUDA_VISIBLE_DEVICES=f"MIG{uuid_of(0)[3:]}") == first
    assert "no GPU 0:2" in attempt(shell, "--gpus=device=0:2")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_of_the_driver(shell, layout):
    host = Host(shell.home / "host", layout=layout)
    if layout == "anywhere":
        host.install_mocks()
        host.write("etc/ld.so.conf", f"/{host.libraries}\n")
        shell.own(host.root)
        ldconfig = ["unshare", "--map-root-user", "/sbin/ldconfig", "-r", host.root]
        subprocess.run(ldconfig, check=True, capture_output=True, **shell.process_options())
    shell.env["GPUBOX_SYSROOT"] = host.root
    script = """cd /usr/lib; readlink -f libcuda.so; cat libnvidia-glcore.so.*; echo; nvidia-smi
        cat /etc/vulkan/icd.d/nvidia_icd.json /usr/share/glvnd/egl_vendor.d/10_nvidia.json"""
    assert shell.sh(script, "-e", "NVIDIA_DRIVER_CAPABILITIES=all").splitlines() == [
        "/usr/lib/libcuda.so.580.65.06",
        "libnvidia-glcore 580.65.06",
        "nvidia-smi here",
        '{"ICD": {"library_path": "libGLX_nvidia.so.0"}}{}',
    ]


def test_wsl2(shell):
    for name in ["dev/dxg", "usr/lib/wsl/lib/libcuda.so.1", "usr/lib/wsl/drivers/nv/real"]:
        shell.write(f"bare-host/{name}", name[-3:])
    script = (
        "cat /dev/dxg /usr/lib/wsl/drivers/nv/real; grep -c wsl/lib/libcuda.so.1 /etc/ld.so.cache"
    )
    assert shell.sh(script, "--gpus=all") == "dxgeal1\n"
    assert "all GPUs or none" in attempt(shell, "--gpus=device=1")


def test_capabilities_choose_the_files(shell, host):
    files = [
        "libcuda.so.1",
        "libnvidia-ml.so.1",
        "libnvcuvid.so.1",
        "libEGL_nvidia.so.0",
        "renderD129",
    ]

    def present(*options):
        listing = shell.sh("ls /usr/lib /dev/dri || true", "--gpus=device=1", *options).split()
        assert "renderD128" not in listing
        return "".join("x" if name in listing else "-" for name in files)

    assert present() == "xx---"
    assert present("-e", "NVIDIA_DRIVER_CAPABILITIES=utility") == "-x---"
    assert present("-e", "NVIDIA_DRIVER_CAPABILITIES=video") == "x-x--"
    assert present("-e", "NVIDIA_DRIVER_CAPABILITIES=graphics, utility") == "-x-xx"
    assert present("-e", "CUDA_VERSION=9.0.176") == "xxxxx"


def test_the_drivers_files_are_read_only_and_stay_out_of_the_writable_layer(shell, host):
    shell.own(host.root)
    script = "! echo >> /usr/lib/libcuda.so.1 && ! chmod 0 /dev/nvidia0"
    shell("run", "--net=none", "test", "sh", "-c", script)
    assert not list(next(shell.store.glob("containers/*/upper")).iterdir())


def test_an_upgrade_needs_no_step_but_the_reboot(shell, host):
    host.remove_libraries()
    host.install_libraries("590.44.01")
    assert "reboot" in attempt(shell, "--gpus=all")
    assert "starting without a GPU" in attempt(shell, status=0)
    host.load_module("590.44.01")
    assert shell.sh("cat /usr/lib/libcuda.so.1") == "libcuda 590.44.01"


def test_a_missing_uvm_node_is_made_through_nvidia_modprobe(shell, host):
    node = shell.own(host.root / "dev") / "nvidia-uvm"
    node.unlink()
    host.write("usr/bin/nvidia-modprobe", f'#!/bin/sh\necho "$@" > {node}\n', 0o755)
    assert "nvidia-modprobe" in attempt(shell, "--gpus=all", GPUBOX_SYSROOT_RUN=None)
    assert shell.sh("cat /dev/nvidia-uvm") == "-u -c=0\n"


def test_with_no_gpu_it_starts_and_speaks_only_if_the_image_wants_cuda(shell):
    wants = ["-e", "NVIDIA_VISIBLE_DEVICES=all"]
    assert attempt(shell, status=0) == ""
    assert "without a GPU: no NVIDIA driver is loaded" in attempt(shell, *wants, status=0)
    shell.write("bare-host/sys/bus/pci/devices/0000:01:00.0/vendor", "0x8086\n")
    assert "this machine has no NVIDIA GPU" in attempt(shell, "--gpus=all")


def test_requirements(shell, host):
    for requirement, holds in [
        ("cuda>=13.0", True),
        ("cuda>=13.1", False),
        ("cuda>=13.1 brand=Tesla,driver>=580,driver<581", True),
        ("cuda>=13.1 brand=geforce,driver>=580", False),
        ("arch>=6.0,driver!=535", True),
        ("arch>=7", False),
    ]:
        message = attempt(
            shell, "-e", f"NVIDIA_REQUIRE_X={requirement}", status=0 if holds else 125
        )
        assert holds or f"needs {requirement.split()[0]}" in message
    attempt(shell, "-e", "NVIDIA_REQUIRE_X=arch>=7", "--gpus=device=0", status=0)
    attempt(shell, "-e", "NVIDIA_REQUIRE_X=arch>=7", "-e", "NVIDIA_DISABLE_REQUIRE=true", status=0)
    assert "not a term" in attempt(shell, "-e", "NVIDIA_REQUIRE_X=speed>1")
    assert "needs cuda>=14.1" in attempt(shell, "-e", "CUDA_VERSION=14.1.2")


def test_a_driver_newer_than_our_table_is_asked_for_its_cuda(shell, host):
    host.version = "700.1"
    host.load_module(host.version)
    host.install_mocks()
    attempt(shell, "-e", "NVIDIA_REQUIRE_CUDA=cuda>=14.2", status=0)
    assert "for CUDA 14.2" in attempt(shell, "-e", "NVIDIA_REQUIRE_CUDA=cuda>=14.3")


def compat_library(note):
    """An ELF file with nothing but, if there is one, the note on where it works."""
    body = struct.pack("<III20s", 19, len(note), 0, b"NVIDIA Corporation") + note.encode()
    return make_elf({".note.cuda.fwd_compatibility": body} if note else {})


@pytest.mark.parametrize(
    "version, note, brand, used",
    [
        ("590.44.01", '{"driver": [570, 580], "device": [2, 14]}', 2, True),
        ("590.44.01", '{"driver": [570, 575], "device": [2, 14]}', 2, False),
        ("590.44.01", '{"driver": [570, 580], "device": [2, 14]}', 5, False),
        ("590.44.01", "", 14, True),
        ("590.44.01", "", 5, False),
        ("575.57.08", "", 2, False),
    ],
)
def test_compat_libraries_only_where_they_work(shell, host, version, note, brand, used):
    layer = Layer().file(f"usr/local/cuda-13/compat/libcuda.so.{version}", compat_library(note))
    layer.symlink("usr/local/cuda-13/compat/libcuda.so.1", f"libcuda.so.{version}")
    shell.load(shell_image(layer.symlink("usr/local/cuda", "cuda-13")))
    found = shell.sh("strings /etc/ld.so.cache | grep '/libcuda.so.1$'", env={"MOCK_BRAND": brand})
    assert found == ("/usr/local/cuda/compat" if used else "/usr/lib") + "/libcuda.so.1\n"


def test_the_merged_cache_is_ldconfigs_own_plus_the_driver_and_survives_ldconfig(shell, host):
    ldconfig = shutil.which("ldconfig.real", path="/sbin") or "/sbin/ldconfig"
    with open(ldconfig, "rb") as program, open("/etc/ld.so.cache", "rb") as cache:
        layer = (
            Layer().file("ldconfig", program.read(), 0o755).file("etc/ld.so.cache", cache.read())
        )
    musl = f"/etc/ld-musl-{platform.machine()}.path"
    shell.load(shell_image(layer.dir(f"usr/lib/{TRIPLET}").file(musl, "/opt/lib\n")))

    def entries(script, *options):
        return [line for line in shell.sh(script, *options).splitlines() if "=>" in line]

    def ours(line):
        return "libcuda" in line or "libnvidia" in line

    merged, own = entries("/ldconfig -p"), entries("/ldconfig -p", "--gpus=none")
    assert [line for line in merged if not ours(line)] == [line for line in own if not ours(line)]
    for listing in [merged, entries("/ldconfig 2>/dev/null; /ldconfig -p")]:
        assert any(line.endswith(f"=> /usr/lib/{TRIPLET}/libcuda.so.1") for line in listing)
    assert shell.sh(f"cat {musl}") == f"/usr/lib/{TRIPLET}\n/opt/lib\n"


def test_hello_with_and_without_a_gpu(shell, host):
    archive = shell.home / "hello.tar"
    subprocess.run([ROOT / "scripts/make-hello-image", BUILD / "hello", archive], check=True)
    shell("load", "-i", archive)
    run = ["run", "--rm", "--net=none"]
    assert shell(*run, "hello").stdout.count("results are right") == 3
    faults = with_fault(shell, "wrong fill")["LD_PRELOAD"]
    planted = [f"-v{faults}:/faults.so", "-eLD_PRELOAD=/faults.so", "-eFAULT=wrong fill"]
    assert "wrong result" in shell(*run, *planted, "hello", status=1).stderr
    without = shell(*run, "hello", env={"GPUBOX_SYSROOT": shell.home / "bare-host"})
    assert "Hello from" in without.stdout and "no NVIDIA driver" in without.stderr
