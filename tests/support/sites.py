"""Made-up machines as their owners have them before `gpubox setup`, and ways to watch them."""

import itertools
import os
import shutil
import signal

import pytest

from support.machines import H100, KERNEL, P40, RTX_5090, Machine

GTX_1060, RTX_3090, RTX_4090, B200, K80 = 0x1C20, 0x2204, 0x2684, 0x2901, 0x102D
SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
THUNDERBOLT = "sys/bus/thunderbolt/devices"
ENCLOSURE_UUID = "00b5d3f1-7a2c-4e01-ffff-ffffffffffff"
DOCKER_SETTINGS = '{"log-driver":"local",\r\n\t"labels": ["caf\u00e9"]}'

SYSTEMS = {
    "ubuntu": {
        "etc/os-release": 'ID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\n',
        "etc/apt/sources.list.d/ubuntu.sources": "Types: deb\nURIs: http://mirror.test/ubuntu\n"
        "Suites: noble noble-updates\nComponents: main restricted universe multiverse\n",
    },
    "debian": {
        "etc/os-release": 'ID=debian\nVERSION_ID="12"\nVERSION_CODENAME=bookworm\n',
        "etc/apt/sources.list": "deb http://mirror.test/debian bookworm main non-free-firmware\n",
    },
    "fedora": {"etc/os-release": "ID=fedora\nVERSION_ID=44\n"},
    "rhel": {"etc/os-release": 'ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.6"\n'},
}


def dpkg_entry(name, source=None, maintainer="Maintainers <list@distribution.test>"):
    lines = [f"Package: {name}", "Status: install ok installed", f"Maintainer: {maintainer}"]
    return "\n".join([*lines, *([f"Source: {source}"] if source else []), "Version: 1", "", ""])


class Site(Machine):
    """A healthy machine of one distribution, with systemd running."""

    def __init__(self, root, system="ubuntu", **options):
        super().__init__(root, **options)
        self.put(SYSTEMS[system]).programs_at("usr/bin/systemctl")
        self.put({"run/systemd/system/unit": "", "proc/sys/kernel/random/boot_id": "1\n"})
        self.put({f"lib/modules/{KERNEL}/kernel/fs/ext4.ko": "", "var/lib/other": ""})

    def bare(self, holder=None):
        """With no driver installed."""
        self.unload().drop("lib/modules/*/updates", "lib/firmware/nvidia", "usr/bin/nvidia-*")
        self.put({f"lib/modules/{KERNEL}/modules.dep": "", "proc/devices": ""}).remove_libraries()
        for index in range(len(list(self.root.glob("sys/devices/*/*/*/class")))):
            self.bind(holder, index)
        return self

    def with_packages(self, *entries):
        return self.put({"var/lib/dpkg/status": "".join(entries)})

    def with_switches(self):
        for bus in range(0x80, 0x84):
            facts = {"vendor": "0x10de", "class": "0x068000", "device": "0x22a3"}
            self.put({f"sys/bus/pci/devices/0000:{bus:x}:00.0/{k}": v for k, v in facts.items()})
        return self

    def with_plain_docker(self):
        self.programs_at("usr/bin/dockerd").run_daemon(700, "/usr/bin/dockerd")
        return self.put({"etc/docker/daemon.json": DOCKER_SETTINGS}, 0o600)

    def reboot(self):
        self.put({"proc/sys/kernel/random/boot_id": os.urandom(8).hex()})
        return self.drop("run/gpubox", "run/udev/rules.d", "run/environment.d")


class Laptop(Site):
    """GNOME on Ubuntu, with a GTX 1060 inside. Its twin comes and goes on Thunderbolt."""

    def __init__(self, root):
        super().__init__(root, devices=[GTX_1060], flavour="closed", version="580.65.06")
        self.link("etc/systemd/system/display-manager.service", "/lib/systemd/system/gdm.service")
        self.programs_at("usr/bin/Xorg", "usr/lib/xorg/Xorg.wrap", "usr/bin/prime-select")
        self.put(
            {
                "usr/lib/xorg/modules/drivers/nvidia_drv.so": "",
                "etc/X11/Xwrapper.config": "# by the package\nallowed_users=console",
                "etc/prime-discrete": "on-demand\n",
                f"{self.card()}/drm/card0/card0-eDP-1/status": "connected\n",
                f"{THUNDERBOLT}/domain0/security": "user\n",
                f"{THUNDERBOLT}/domain0/deauthorization": "1\n",
                f"{THUNDERBOLT}/0-0/authorized": "1\n",
                "run/udev/control": "",
            }
        )

    def connect(self, authorized=0, route="0-1", name="Core X", uuid=ENCLOSURE_UUID):
        facts = {"vendor_name": "Razer", "device_name": name, "unique_id": uuid, "key": ""}
        facts.update(authorized=f"{authorized}\n", rx_speed="20.0 Gb/s", rx_lanes="2")
        return self.put({f"{THUNDERBOLT}/{route}/{key}": text for key, text in facts.items()})

    def plug(self, bus=0x3C, is_marked=True):
        """As the kernel leaves it, with no device node."""
        self.address = f"0000:{bus:02x}:00.0"
        bridge = f"sys/devices/pci0000:00/0000:00:1c.0/0000:{bus - 1:02x}:01.0"
        self.external = f"{bridge}/{self.address}"
        shutil.copytree(self.root / self.card(), self.root / self.external, symlinks=True)
        self.connect(1).drop(f"{self.external}/drm")
        information = (self.root / "proc/driver/nvidia/gpus/0000:10:00.0/information").read_text()
        for old, new in [("0000:10:00.0", self.address), ("GPU-0", "GPU-1"), ("\t 0\n", "\t 1\n")]:
            information = information.replace(old, new)
        self.put(
            {
                f"proc/driver/nvidia/gpus/{self.address}/information": information,
                f"{bridge}/current_link_width": "4",
                f"{self.external}/current_link_speed": "8.0 GT/s PCIe",
                f"{self.external}/removable": "removable" if is_marked else "unknown",
                f"{self.external}/drm/card1/card1-DP-1/status": "connected\n",
                f"{self.external}/drm/renderD129/dev": "",
                f"{self.external}/remove": "",
                f"{self.external[:-1]}1/remove": "",
            }
        )
        for function in "01":
            name = self.address[:-1] + function
            self.link(f"sys/bus/pci/devices/{name}", f"/{bridge}/{name}")
        return self

    def unplug(self):
        return self.drop(
            "sys/devices/pci0000:00/0000:00:1c.0",
            f"sys/bus/pci/devices/{self.address[:-1]}?",
            f"proc/driver/nvidia/gpus/{self.address}",
            f"{THUNDERBOLT}/0-1",
        )

    def open_node(self, pid, name, node):
        return self.run_daemon(pid, name).link(f"proc/{pid}/fd/7", node)


def runfile_site(root):
    site = Site(root, devices=[RTX_4090], version="550.54.14").with_plain_docker()
    return site.programs_at("usr/bin/nvidia-uninstall").drop("dev/nvidia-uvm")


SITES = {
    "p40-under-nouveau": lambda root: Site(root, devices=[P40]).bare("nouveau").with_plain_docker(),
    "debian-blackwell": lambda root: Site(root, "debian", devices=[RTX_5090]).bare(),
    "fedora-secure-boot": lambda root: (
        Site(root, "fedora", devices=[RTX_4090])
        .bare("nouveau")
        .put({SECURE_BOOT: "\6\0\0\0\1"})
        .programs_at("usr/bin/podman")
    ),
    "nvswitch": lambda root: Site(root, "rhel", devices=[H100] * 8).bare().with_switches(),
    "pascal-beside-blackwell": lambda root: Site(root, devices=[P40, RTX_5090]).bare(),
    "runfile": runfile_site,
    "laptop": lambda root: Laptop(root).plug(),
}


def use(box, site):
    """Makes it the box's machine."""
    site.programs_at(f"{box.program}-runtime"[1:])
    box.env["GPUBOX_SYSROOT"] = box.own(site.root)
    return site


def snapshot(root):
    """Every path, with its mode, its owner, and its bytes or its target."""

    def describe(path):
        status = path.lstat()
        if path.is_symlink():
            return os.readlink(path)
        return status.st_mode, status.st_uid, None if path.is_dir() else path.read_bytes()

    return {str(path.relative_to(root)): describe(path) for path in root.rglob("*")}


def kills(box, *args, call="renameat,renameat2"):
    """Runs gpubox again and again, killed as it is about to make its 1st, 2nd, ... such call. It
    yields after each kill, and ends when gpubox has got through."""
    if not shutil.which("strace"):
        pytest.skip("needs strace, to kill gpubox between two steps")
    for count in itertools.count(1):
        tracer = ["strace", "-qq", "-o/dev/null", f"-e{call}", box.program]
        tracer.insert(-1, f"-einject={call}:signal=KILL:when={count}")
        result = box(*args, program=tracer, status=None, env={"ASAN_OPTIONS": "detect_leaks=0"})
        if result.returncode != -signal.SIGKILL:
            assert result.returncode == 0 and count > 1, result.stderr
            return
        yield count
