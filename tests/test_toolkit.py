"""gpubox in the place of NVIDIA's toolkit, under real engines, on a made-up GPU host."""

import json
import os
import subprocess
import uuid

import pytest
from support.box import BUILD, ORDINARY_ID
from support.engines import (
    Client,
    Containerd,
    Dockerd,
    isolate_engines,
    make_gpu_host,
    make_podman,
    make_spec,
    need,
)
from support.hosts import TRIPLET, uuid_of
from support.images import Layer, shell_image

LIB = f"/usr/lib/{TRIPLET}"
SETTINGS = "/etc/nvidia-container-runtime/config.toml"
NODES = "cd /dev; echo $(ls -d nvidia* 2>/dev/null)"
LOOK = f"""{NODES}; nvidia-smi; cd {LIB}; readlink libcuda.so; readlink libcuda.so.1
    head -c 4 libcuda.so | tail -c 3; echo; grep -c {LIB}/libcuda.so.1 /etc/ld.so.cache
    touch libcuda.so 2>&- || echo read-only; /probe open /dev/nvidia0"""
LOOKED = [
    "nvidia-uvm nvidia0 nvidiactl",
    "nvidia-smi here",
    "libcuda.so.1",
    "libcuda.so.580.65.06",
    "ELF",
    "1",
    "read-only",
    "/dev/nvidia0=ENXIO",
]
OTHER_GPU = "; mknod /dev/other c 195 1; /probe open /dev/other"
CONFINED = [*LOOKED, "/dev/other=EPERM"]
GPU_1 = "NVIDIA_VISIBLE_DEVICES=1"
EVERY_NODE = "nvidia-uvm nvidia0 nvidia1 nvidiactl"


def probe_image(*layers, **settings):
    layer = Layer().dir(LIB[1:]).file("probe", (BUILD / "tests/probe").read_bytes(), 0o755)
    return shell_image(layer, *layers, **settings)


def lines(output):
    return output.decode().splitlines()


class World:
    """A GPU host on which gpubox has NVIDIA's names."""

    def __init__(self, holder, home, program):
        need("runc")
        self.holder, self.home, self.program = holder, home, program
        isolate_engines(holder)
        self.host = make_gpu_host(holder, home / "host")
        self.call = Client(holder)
        self.call(program, "configure", "links", "--directory=/run/bin")

    def settings(self, text):
        self.call(
            "sh",
            "-c",
            f"mkdir -p {os.path.dirname(SETTINGS)}; cat > {SETTINGS}",
            input=text.encode(),
        )

    def bundle(self, spec, *layers):
        folder = self.home / uuid.uuid4().hex
        (folder / "rootfs").mkdir(parents=True)
        for tar in probe_image(*layers).tars:
            subprocess.run(["tar", "-xC", folder / "rootfs"], input=tar, check=True)
        (folder / "config.json").write_text(json.dumps(spec))
        return folder

    def run(self, way, script, *env, layers=(), change=None, as_user=False, status=0):
        """`way` is shim or hook."""
        spec = make_spec(script, env)
        if way == "hook":
            hook = "/run/bin/nvidia-container-runtime-hook"
            spec["hooks"] = {"prestart": [{"path": hook, "args": [hook, "prestart"]}]}
        if change:
            change(spec)
        self.folder = self.bundle(spec, *layers)
        prefix = []
        if as_user:
            subprocess.run(["chown", "-R", f"{ORDINARY_ID}:{ORDINARY_ID}", self.folder], check=True)
            prefix = [
                "setpriv",
                f"--reuid={ORDINARY_ID}",
                f"--regid={ORDINARY_ID}",
                "--clear-groups",
            ]
        runtime = "runc" if way == "hook" else "nvidia-container-runtime"
        command = [
            runtime,
            "--root",
            self.folder / "state",
            "run",
            "-b",
            self.folder,
            self.folder.name,
        ]
        output = self.call(*prefix, *command, status=status)
        return lines(output) if status == 0 else output.decode()


@pytest.fixture
def world(namespaces, scratch, program):
    return World(namespaces(), scratch, program)


either_way = pytest.mark.parametrize("way", ["shim", "hook"])


@either_way
@pytest.mark.parametrize("cgroups", ["the machine's", "v2"])
def test_a_container_gets_its_gpu_and_no_other(world, way, cgroups):
    if cgroups == "v2":
        world.holder.sh("umount -R /sys/fs/cgroup; mount -t cgroup2 v2 /sys/fs/cgroup")
    assert world.run(way, LOOK + OTHER_GPU, GPU_1) == CONFINED


@either_way
def test_rootless_with_no_switch(world, way):
    def rootless(spec):
        ids = [{"containerID": 0, "hostID": ORDINARY_ID, "size": 1}]
        spec["linux"] = {
            "uidMappings": ids,
            "gidMappings": ids,
            "namespaces": [{"type": kind} for kind in ["pid", "mount", "user"]],
        }

    assert world.run(way, LOOK, GPU_1, change=rootless, as_user=True) == LOOKED


@either_way
def test_the_variables(world, way):
    for env, expected in [
        ([], ""),
        (["NVIDIA_VISIBLE_DEVICES="], ""),
        (["NVIDIA_VISIBLE_DEVICES=0,void"], ""),
        (["NVIDIA_VISIBLE_DEVICES=none"], "nvidia-uvm nvidiactl"),
        (["NVIDIA_VISIBLE_DEVICES=0, all"], EVERY_NODE),
        (
            ["NVIDIA_VISIBLE_DEVICES=all", f"NVIDIA_VISIBLE_DEVICES={uuid_of(0)}"],
            "nvidia-uvm nvidia1 nvidiactl",
        ),
        (
            ["NVIDIA_VISIBLE_DEVICES=nvidia.com/gpu=1", "NVIDIA_DRIVER_CAPABILITIES=utility"],
            "nvidia0 nvidiactl",
        ),
        (["CUDA_VERSION=9.0.176"], EVERY_NODE),
        (["CUDA_VERSION=9.0.176", "NVIDIA_REQUIRE_CUDA=cuda>=9.0"], ""),
        ([GPU_1, "NVIDIA_REQUIRE_CUDA=cuda>=99", "NVIDIA_DISABLE_REQUIRE=true"], LOOKED[0]),
    ]:
        assert world.run(way, NODES, *env) == [expected], env
    for env, cause in [
        ("NVIDIA_VISIBLE_DEVICES=2", "no GPU 2"),
        ("NVIDIA_REQUIRE_CUDA=cuda>=99", "needs cuda"),
        ("NVIDIA_REQUIRE_X=brand=geforce", "needs brand"),
        ("NVIDIA_DRIVER_CAPABILITIES=speed", "not a capability"),
        ("NVIDIA_MIG_CONFIG_DEVICES=all", "CAP_SYS_ADMIN"),
    ]:
        assert cause in world.run(way, "true", GPU_1, env, status=1)


@either_way
def test_nvidias_settings_go_on_restricting(world, way):
    def by_mount(source):
        mount = {
            "destination": "/var/run/nvidia-container-devices/1",
            "source": source,
            "options": ["bind"],
        }
        return lambda spec: spec["mounts"].append(mount)

    def privileged(spec):
        spec["process"]["capabilities"]["bounding"] = [
            "CAP_SYS_ADMIN",
            "CAP_MKNOD",
            "CAP_DAC_OVERRIDE",
        ]

    everything = "NVIDIA_VISIBLE_DEVICES=all"
    assert world.run(way, NODES, change=by_mount("/dev/null")) == [""]
    world.settings(
        "\ufeffaccept-nvidia-visible-devices-envvar-when-unprivileged = false\r\n"
        "accept-nvidia-visible-devices-as-volume-mounts = true\r\n"
    )
    assert world.run(way, NODES, everything) == [""]
    assert world.run(way, NODES, everything, change=privileged) == [EVERY_NODE]
    assert world.run(way, NODES, everything, change=by_mount("/dev/null")) == [LOOKED[0]]
    assert world.run(way, NODES, everything, change=by_mount("/dev/zero")) == [""]

    world.settings(
        'supported-driver-capabilities = "utility"\nswarm-resource = "DOCKER_RESOURCE_GPU"'
    )
    assert world.run(
        way, NODES, everything, "DOCKER_RESOURCE_GPU=1", "NVIDIA_DRIVER_CAPABILITIES=all"
    ) == ["nvidia0 nvidiactl"]
    assert "supported" in world.run(
        way, "true", GPU_1, "NVIDIA_DRIVER_CAPABILITIES=compute", status=1
    )
    for text, cause in [
        ("disable-require = 'no'", "wrong type"),
        ("a = 1\n[b", "line 2"),
        ("[nvidia-container-runtime]\nmode = 'cdi'", "only what the CDI files list"),
    ]:
        world.settings(text)
        assert cause in world.run(way, "true", GPU_1, status=1)


@either_way
def test_only_the_runtime_grants_optional_nodes(world, way):
    world.holder.sh("mknod -m 666 /dev/nvidia-nvswitch0 c 508 0")
    nodes = world.run(way, NODES, GPU_1, "NVIDIA_NVSWITCH=enabled")[0]
    assert ("nvswitch0" in nodes) == (way == "shim")


@either_way
def test_a_drivers_container(world, way):
    world.holder.sh(
        "mkdir -p /run/nvidia/driver/usr/local; mv /usr/local/nvidia /run/nvidia/driver/usr/local"
    )
    assert "libcuda" in world.run(way, "true", GPU_1, status=1)
    world.settings('[nvidia-container-cli]\nroot = "/run/nvidia/driver"')
    assert world.run(way, LOOK, GPU_1) == LOOKED


def test_the_shim_keeps_what_it_does_not_know_and_passes_its_arguments_on(world):
    world.settings('[nvidia-container-runtime]\nruntimes = ["absent", "/bin/echo"]')
    hooks = [{"path": "/usr/bin/nvidia-container-runtime-hook"}, {"path": "/bin/true"}]
    future = {"limit": (1 << 64) - 1, "ratio": 0.1, "text": "\u00e9\0/", "nothing": None}
    for env in [[], [GPU_1]]:
        spec = make_spec("true", env, hooks={"prestart": hooks}, future=future)
        path = world.bundle(spec) / "config.json"
        arguments = ["--root", "create", "create", "--no-pivot", f"--bundle={path.parent}", "run"]
        for _ in range(2):
            assert lines(world.call("nvidia-container-runtime", *arguments)) == [
                " ".join(arguments)
            ]
        assert (path.read_text() == json.dumps(spec)) == (not env)
    edited = json.loads(path.read_text())
    assert (edited["future"], edited["process"], edited["hooks"]) == (
        future,
        spec["process"],
        {"prestart": hooks[1:]},
    )
    assert [node["path"] for node in edited["linux"]["devices"]] == [
        "/dev/nvidiactl",
        "/dev/nvidia0",
        "/dev/nvidia-uvm",
    ]
    assert world.holder.sh("readlink /dev/char/195:0") == "/dev/nvidia0\n"

    log = world.home / "log.json"
    world.call(
        "nvidia-container-runtime",
        "--log",
        log,
        "--log-format=json",
        "create",
        "-b",
        "/absent",
        "x",
        status=1,
    )
    assert "/absent" in json.loads(log.read_text())["msg"]


def through_cdi(world):
    """Applies the CDI file to a spec, as an engine would."""
    cdi = json.loads(world.call(world.program, "cdi", "generate"))["containerEdits"]

    def change(spec):
        for mount in cdi["mounts"]:
            spec["mounts"].append(
                {
                    "source": mount["hostPath"],
                    "destination": mount["containerPath"],
                    "options": mount["options"],
                }
            )
        spec["hooks"] = {
            "createContainer": [{key: cdi["hooks"][0][key] for key in ["path", "args", "env"]}]
        }

    return change


@pytest.mark.parametrize("way", ["shim", "hook", "cdi"])
@pytest.mark.parametrize(
    "flaw", ["mount source", "link in a place", "linked folder", "image's programs", "masked file"]
)
def test_a_hostile_image_leaves_the_host_untouched(world, way, flaw):
    """One image for each class of flaw that NVIDIA's toolkit has had; see docs/security.md."""
    outside = world.home / "outside"
    outside.mkdir()
    (outside / "libcuda.so.590.44.01").write_text("SECRET")
    climb, env = "../" * 12 + str(outside)[1:], []
    layer = Layer()
    if flaw == "mount source":
        layer.symlink("usr/local/cuda/compat", climb).symlink(
            "etc/ld.so.conf", f"{outside}/libcuda.so.590.44.01"
        )
    elif flaw == "link in a place":
        for place in ["etc/ld.so.cache", "usr/bin/nvidia-smi", f"{LIB[1:]}/libcuda.so.1"]:
            layer.symlink(place, f"{outside}/libcuda.so.590.44.01")
    elif flaw == "linked folder":
        layer.symlink("etc/ld.so.conf.d", climb).symlink("usr/bin", str(outside))
    elif flaw == "masked file":
        layer.symlink("etc/ld.so.conf", "/proc/version")
    else:
        trap = f"#!/bin/sh\ntouch {outside}/ran\n"
        layer.file("sbin/ldconfig", trap, 0o755).file("sbin/ldconfig.real", trap, 0o755)
        layer.file("trap.so", (BUILD / "tests/libtrap-mock.so").read_bytes())
        env = ["LD_PRELOAD=./trap.so", f"TRAP={outside}/ran", "NVIDIA_REQUIRE_X=brand=tesla"]

    def state():
        return {
            path.name: (path.read_bytes(), path.stat().st_ctime_ns) for path in outside.iterdir()
        }

    before = state()
    script = f"cat {LIB}/libcuda.so.1 >/dev/null && echo ran; "
    script += "cat /etc/ld.so.conf /usr/local/cuda/compat/* 2>&-; true"
    if way == "cdi":
        output = world.run("shim", script, *env, layers=[layer], change=through_cdi(world))
    else:
        output = world.run(way, script, GPU_1, *env, layers=[layer])
    assert output[0] == "ran" and "SECRET" not in str(output) and "Linux version" not in str(output)
    assert state() == before


def archive_of(world, **settings):
    """As `docker save` writes it."""
    env = {"GPUBOX_STORE": str(world.home / "store")}
    subprocess.run(
        [world.program, "load", "-q"],
        input=probe_image(**settings).archive("test"),
        env=env,
        check=True,
    )
    subprocess.run(
        [world.program, "save", "-o", world.home / "image.tar", "test"], env=env, check=True
    )
    return world.home / "image.tar"


@pytest.mark.full
def test_docker(world):
    world.call("nvidia-ctk", "runtime", "configure", "--runtime=docker")
    with Dockerd(world.holder, world.home) as docker:
        docker("load", "-i", archive_of(world))

        def run(script, *options, **keywords):
            return docker(
                "run", "--rm", "--net=none", *options, "test", "sh", "-c", script, **keywords
            )

        for options in [
            ["--gpus", "device=1"],
            ["--gpus", "device=1", "--read-only"],
            ["--runtime=nvidia", "-e", GPU_1],
            ["--runtime=nvidia", "--gpus", f"device={uuid_of(1)}", "--read-only"],
        ]:
            assert lines(run(LOOK + OTHER_GPU, *options)) == CONFINED, options
        assert lines(run(NODES, "--gpus=all", "-u", "1000")) == [EVERY_NODE]
        assert lines(run(NODES, "--runtime=nvidia")) == [""]
        for way in ["--gpus=all", "--runtime=nvidia"]:
            assert b"needs cuda" in run(
                "true", way, "-e", GPU_1, "-e", "NVIDIA_REQUIRE_CUDA=cuda>=99", status=1
            )

        docker("create", "--name=kept", "--net=none", "--gpus=device=1", "test", "sh", "-c", LOOK)
        assert [lines(docker("start", "-a", "kept")) for _ in range(2)] == [LOOKED] * 2


@pytest.mark.full
@pytest.mark.parametrize("name", ["nvidia.json", "nvidia.yaml"])
def test_podman(world, name):
    podman = make_podman(world.holder)
    podman("load", "-i", archive_of(world))
    world.call("nvidia-ctk", "cdi", "generate", f"--output=/etc/cdi/{name}")

    def run(script, device, *options):
        limits = [
            "--ulimit=nofile=1024",
            "--ulimit=nproc=1024",
            "--net=none",
            "--cap-add=MKNOD",
            "--runtime=runc",
        ]
        return lines(
            podman(
                "run",
                "--rm",
                *limits,
                f"--device=nvidia.com/gpu={device}",
                *options,
                "test",
                "sh",
                "-c",
                script,
            )
        )

    assert run(LOOK + OTHER_GPU, 1) == run(LOOK + OTHER_GPU, uuid_of(1), "--read-only") == CONFINED
    assert run(NODES + "; echo $NVIDIA_VISIBLE_DEVICES", "all") == [EVERY_NODE, "void"]


@pytest.mark.full
def test_containerd(world):
    world.call(world.program, "configure", "containerd", "--set-as-default")
    settings = world.call("containerd", "config", "dump").decode()
    assert 'default_runtime_name = "nvidia"' in settings and "runtimes.runc]" in settings
    assert f'BinaryName = "{world.program}-runtime"' in settings
    with Containerd(world.holder, world.home) as ctr:
        ctr("image", "import", "--snapshotter=native", archive_of(world))
        options = [
            "--rm",
            "--snapshotter=native",
            f"--runc-binary={world.program}-runtime",
            "--env",
            GPU_1,
        ]
        output = ctr(
            "run",
            *options,
            "docker.io/library/test:latest",
            uuid.uuid4().hex,
            "sh",
            "-c",
            LOOK + OTHER_GPU,
        )
    assert lines(output) == CONFINED
