"""The files that gpubox writes for engines: their settings, CDI files and links."""

import json
import os
import shutil
import subprocess

import pytest
import yaml
from support.box import ROOT
from support.hosts import Host, uuid_of

tomllib = pytest.importorskip("tomllib")

CRI = 'plugins."io.containerd.grpc.v1.cri"'
KUBERNETES = f"""# the cluster's
version = 2

[{CRI}.containerd]
  default_runtime_name = "runc"  # as shipped
  [{CRI}.containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    pod_annotations = ["a", 'b',
      "c"]
    [{CRI}.containerd.runtimes.runc.options]
      BinaryName = ""
      SystemdCgroup = true
[[other]]
text = '''
[not.a.table]'''
"""
DOCKER = """{"log-opts": {"max-size": "10m"},
\t"features": {"buildkit": true}, "runtimes": {"nvidia": {"path": "old", "args": []}}}"""


def configure(box, engine, text, *options, **keywords):
    path = box.home / "settings" if text is None else box.write("settings", text)
    return path, box("configure", engine, "--config", path, *options, **keywords)


def test_docker_keeps_every_other_setting(box):
    box.write("settings", DOCKER).chmod(0o600)
    path, _ = configure(box, "docker", None, "--set-as-default", "--cdi")
    assert json.loads(path.read_text()) == {
        "log-opts": {"max-size": "10m"},
        "features": {"buildkit": True, "cdi": True},
        "runtimes": {"nvidia": {"path": f"{box.program}-runtime", "args": []}},
        "default-runtime": "nvidia",
    }
    backup = box.home / "settings.gpubox-backup"
    assert backup.read_text() == DOCKER
    assert path.stat().st_mode == backup.stat().st_mode == 0o100600
    assert "no change" in configure(box, "docker", None)[1].stderr


def test_containerd_gets_a_copy_of_runcs_table(box):
    path, _ = configure(box, "containerd", KUBERNETES, "--set-as-default")
    expected = tomllib.loads(KUBERNETES)
    table = expected["plugins"]["io.containerd.grpc.v1.cri"]["containerd"]
    options = {"BinaryName": f"{box.program}-runtime", "SystemdCgroup": True}
    table["runtimes"]["nvidia"] = {**table["runtimes"]["runc"], "options": options}
    table["default_runtime_name"] = "nvidia"
    assert tomllib.loads(path.read_text()) == expected
    assert '"nvidia"  # as shipped' in path.read_text()


@pytest.mark.parametrize(
    "engine, text, key",
    [
        ("docker", None, "default-runtime"),
        ("docker", DOCKER, "default-runtime"),
        ("docker", "\ufeff{}\r\n", "default-runtime"),
        ("containerd", None, "plugins|io.containerd.grpc.v1.cri|containerd|default_runtime_name"),
        (
            "containerd",
            KUBERNETES.replace("\n", "\r\n"),
            "plugins|io.containerd.grpc.v1.cri|containerd|default_runtime_name",
        ),
        (
            "containerd",
            "version = 3",
            "plugins|io.containerd.cri.v1.runtime|containerd|default_runtime_name",
        ),
        ("containerd", 'disabled_plugins = ["x"]\n', "plugins|cri|containerd|default_runtime_name"),
        ("crio", None, "crio|runtime|default_runtime"),
        ("crio", "[crio]\nruntime.log_level = 'info'\n", "crio|runtime|default_runtime"),
    ],
)
def test_a_dry_run_shows_the_change_and_undo_restores_every_byte(box, engine, text, key):
    path, shown = configure(box, engine, text, "--set-as-default", "--dry-run")
    before = {name: name.read_bytes() for name in box.home.glob("settings*")}
    assert len(before) == (text is not None)
    configure(box, engine, None, "--set-as-default")
    assert path.read_text() == shown.stdout
    value = (json if engine == "docker" else tomllib).loads(path.read_text())
    for part in key.split("|"):
        value = value[part]
    assert value == "nvidia"
    configure(box, engine, None, "--undo")
    assert {name: name.read_bytes() for name in box.home.glob("settings*")} == before


def test_undo_keeps_what_was_edited_since(box):
    path, _ = configure(box, "docker", "{}", "--set-as-default")
    configure(box, "docker", json.dumps({**json.loads(path.read_text()), "debug": True}), "--undo")
    assert json.loads(path.read_text()) == {"debug": True}
    configure(box, "containerd", KUBERNETES, "--set-as-default")
    configure(box, "containerd", path.read_text() + "[debug]\nlevel = 'info'\n", "--undo")
    assert path.read_text() == KUBERNETES + "[debug]\nlevel = 'info'\n"


@pytest.mark.parametrize(
    "engine, text, cause",
    [
        ("docker", '{\n"a": 1,\n}', "line 3"),
        ("docker", '{\n// why\n"a": 1}', "line 2"),
        ("docker", '{"runtimes": []}', "not an object"),
        ("containerd", "version = 2\nroot = /var\n", "line 2"),
        ("containerd", "a = 1\n\na = 2\n", "line 3"),
        ("crio", "crio = {runtime = {}}", "inline table"),
    ],
)
def test_a_file_that_it_cannot_follow_is_left_alone(box, engine, text, cause):
    path, result = configure(box, engine, text, status=1)
    assert cause in result.stderr
    assert [file.read_text() for file in box.home.glob("settings*")] == [text]


def test_undo_spares_cdi_and_the_backup_of_a_runtime_by_another_name(box):
    path, _ = configure(box, "docker", "{}", "--name=gpu")
    edited = {**json.loads(path.read_text()), "features": {"cdi": True}}
    configure(box, "docker", json.dumps(edited), "--undo")
    assert json.loads(path.read_text()) == edited
    configure(box, "docker", None, "--undo", "--name=gpu")
    assert [json.loads(file.read_text()) for file in box.home.glob("settings*")] == [
        {"features": {"cdi": True}}
    ]


def test_containerds_default_runtime_is_the_model(box):
    text = KUBERNETES.replace('"runc"', '"crun"').replace("runtimes.runc", "runtimes.crun")
    path, _ = configure(box, "containerd", text)
    table = tomllib.loads(path.read_text())["plugins"]["io.containerd.grpc.v1.cri"]["containerd"]
    assert table["runtimes"]["nvidia"]["options"]["SystemdCgroup"]


def test_an_import_that_would_override_the_change_is_named(box):
    text = 'version = 3\nimports = ["conf.d/*.toml"]\n'
    runtimes = '[plugins."io.containerd.cri.v1.runtime".containerd.runtimes'
    box.write("conf.d/10-kata.toml", f"{runtimes}.kata.options]\nBinaryName = 'kata'\n")
    configure(box, "containerd", text, "--dry-run")
    box.write("conf.d/99-nvidia.toml", f"{runtimes}.nvidia.options]\nBinaryName = 'old'\n")
    path, result = configure(box, "containerd", text, status=1)
    assert "conf.d/99-nvidia.toml" in result.stderr and path.read_text() == text


def test_a_name_stays_text(box):
    name = 'a"]#\\.b'
    path, _ = configure(box, "crio", None, "--name", name, "--program", '/a "b"\n')
    assert (
        tomllib.loads(path.read_text())["crio"]["runtime"]["runtimes"][name]["runtime_path"]
        == '/a "b"\n'
    )


def test_nvidias_names_never_cover_nvidias_files(box):
    folder = box.home / "bare-host/usr/local/bin"
    theirs = box.write("bare-host/usr/bin/nvidia-ctk", "NVIDIA's")
    assert "remove the NVIDIA Container Toolkit" in box("configure", "links", status=1).stderr
    assert not folder.exists()
    theirs.unlink()
    box("configure", "links")
    assert [path.resolve() for path in folder.iterdir()] == [box.program] * 3
    (folder / "nvidia-ctk").unlink()
    box.write("bare-host/usr/local/bin/nvidia-ctk", "NVIDIA's")
    box("configure", "links", "--undo")
    assert os.listdir(folder) == ["nvidia-ctk"]


@pytest.fixture
def host(box):
    made = Host(box.own(box.home) / "host", minors=(1, 0))
    box.own(made.root)
    box.env["GPUBOX_SYSROOT"] = made.root
    return made


def nodes_by_name(spec):
    return {
        device["name"]: " ".join(
            node["path"][5:] for node in device["containerEdits"]["deviceNodes"]
        )
        for device in spec["devices"]
    }


def test_cdi_names_gpus_and_mig_instances(box, host):
    spec = box.json("cdi", "generate")
    first, second = "nvidia1 dri/card0 dri/renderD128", "nvidia0 dri/card1 dri/renderD129"
    assert nodes_by_name(spec) == {
        "0": first,
        uuid_of(0): first,
        "1": second,
        uuid_of(1): second,
        "all": f"{first} {second}",
    }
    assert (spec["cdiVersion"], spec["kind"]) == ("0.5.0", "nvidia.com/gpu")
    assert all(os.path.exists(mount["hostPath"]) for mount in spec["containerEdits"]["mounts"])
    assert yaml.safe_load(box("cdi", "generate", "--format=yaml").stdout) == spec

    host.add_instance(0, 3, 30)
    names = nodes_by_name(box.json("cdi", "generate", "--device-name-strategy=type-index"))
    assert list(names) == ["gpu0", "mig1:0", "all"]
    assert names["mig1:0"].endswith("nvidia-caps/nvidia-cap30 nvidia-caps/nvidia-cap31")


def test_a_fresh_cdi_file_is_listed_and_one_that_cannot_be_made_stays(box, host):
    path = host.root / "etc/cdi/nvidia.yaml"
    box("cdi", "generate", "--format=yaml", "--output", path.with_suffix(""))
    assert box("cdi", "list").stdout.split()[::4] == ["nvidia.com/gpu=0", "nvidia.com/gpu=all"]
    before = path.read_text()
    host.load_module("590.44.01")
    assert "reboot" in box("cdi", "generate", "--output", path, status=1).stderr
    assert path.read_text() == before
    host.write("etc/cdi/bomb.yaml", "a: &a [*a, *a]")
    assert "limit" in box("cdi", "list", status=1).stderr


def test_called_as_nvidia_ctk(box, host):
    (box.home / "nvidia-ctk").symlink_to(box.program)
    box.program = box.home / "nvidia-ctk"
    assert yaml.safe_load(box("cdi", "generate").stdout)["kind"] == "nvidia.com/gpu"
    assert box("cdi", "list").stdout == ""
    box("runtime", "configure", "--runtime", "crio", "-set-as-default")
    assert (
        'default_runtime = "nvidia"'
        in (host.root / "etc/crio/crio.conf.d/99-nvidia.toml").read_text()
    )
    host.write("proc/devices", "509 nvidia-uvm\n")
    box("system", "create-dev-char-symlinks", "--create-all")
    assert os.readlink(host.root / "dev/char/509:1") == "/dev/nvidia-uvm-tools"
    assert (
        "'nvidia-ctk config --set' is not supported"
        in box("config", "--set", "a=b", status=2).stderr
    )


def test_systemd_takes_the_units(program, scratch):
    if not shutil.which("systemd-analyze"):
        pytest.skip("needs systemd-analyze")
    for path in (ROOT / "packaging").glob("gpubox-cdi.*"):
        text = (
            path.read_text().replace("=gpubox ", f"={program} ").replace("-gpubox ", f"-{program} ")
        )
        (scratch / path.name).write_text(text)
    result = subprocess.run(
        ["systemd-analyze", "verify", *scratch.glob("gpubox-cdi.*")], capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")
