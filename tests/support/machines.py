"""A whole made-up machine, for the doctor: a Host with its bus, kernel and modules."""

import json
import lzma
import os
import shutil

from support.elves import make_elf
from support.hosts import Host

KERNEL = "6.8.0-50-generic"
MODULES = f"lib/modules/{KERNEL}"
TOOLKIT = "etc/nvidia-container-runtime/config.toml"
A100, H100, P40, RTX_5090 = 0x20B0, 0x2330, 0x1B38, 0x2B85


class Machine(Host):
    """It is healthy until a test breaks it. Every method returns it, so that faults chain."""

    def __init__(self, root, devices=(H100,), version="580.65.06", flavour="open"):
        super().__init__(root, range(len(devices)), version)
        self.flavour = flavour
        if flavour == "closed":
            self.write(
                "proc/driver/nvidia/version",
                f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {version}\n",
            )
        for index, device in enumerate(devices):
            self.add_card(index, device)
        self.install_module(KERNEL, version)
        self.put(
            {
                "etc/os-release": 'NAME="Ubuntu"\nID=ubuntu\nID_LIKE=debian\n',
                "proc/sys/kernel/osrelease": KERNEL,
                "proc/version": f"Linux version {KERNEL} (b@h) (gcc-12 (Ubuntu) 12.3.0, ld)",
                "proc/devices": "Character devices:\n195 nvidia\n195 nvidiactl\n239 nvidia-uvm\n",
                "proc/filesystems": "nodev\toverlay\n",
                f"lib/firmware/nvidia/{version}/gsp_ga10x.bin": "firmware",
            }
        )

    def card(self, index=0):
        return f"sys/devices/pci0000:00/0000:00:0{index + 1}.0/0000:{0x10 + index:02x}:00.0"

    def add_card(self, index, device):
        card = self.card(index)
        self.drop(f"sys/bus/pci/devices/{card[-12:]}").link(
            f"sys/bus/pci/devices/{card[-12:]}", f"/{card}"
        )
        facts = {
            "vendor": "0x10de",
            "class": "0x030200",
            "device": hex(device),
            "config": "\x01\x02\x03\x04",
        }
        facts.update(
            max_link_width="16",
            current_link_width="16",
            resource="0xf0 0xff 0x14220c\n0x0 0x0 0x0\n0x100 0x1ff 0x14220c\n",
        )
        self.put({f"{card}/{name}": text for name, text in facts.items()})
        return self.put({f"{card}/../current_link_width": "16"}).bind("nvidia", index)

    def install_module(self, kernel, version, built_for=None, packed=False, flavour=None):
        licence = "Dual MIT/GPL" if (flavour or self.flavour) == "open" else "NVIDIA"
        info = f"version={version}\0license={licence}\0vermagic={built_for or kernel} SMP\0"
        data, suffix = make_elf({".modinfo": info.encode()}), ".ko.xz" if packed else ".ko"
        names = [f"updates/dkms/{name}{suffix}" for name in ["nvidia", "nvidia-uvm"]]
        self.put(
            {
                f"lib/modules/{kernel}/modules.dep": "".join(f"{name}:\n" for name in names),
                f"boot/vmlinuz-{kernel}": "",
            }
        )
        for name in names:
            self.write(f"lib/modules/{kernel}/{name}", "").write_bytes(
                lzma.compress(data) if packed else data
            )
        return self

    def put(self, files, mode=0o644):
        for name, text in files.items():
            self.write(name, text if isinstance(text, str) else json.dumps(text), mode)
        return self

    def programs_at(self, *paths):
        return self.put(dict.fromkeys(paths, "program"), 0o755)

    def link(self, name, target):
        self.drop(name)
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(target)
        return self

    def drop(self, *patterns):
        for path in [
            path for pattern in patterns for path in [*self.root.glob(pattern), self.root / pattern]
        ]:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            elif os.path.lexists(path):
                path.unlink()
        return self

    def bind(self, driver, index=0):
        name = f"{self.card(index)}/driver"
        return self.link(name, f"/sys/bus/pci/drivers/{driver}") if driver else self.drop(name)

    def unload(self):
        """As after a boot in which the module did not load."""
        return self.drop("proc/driver", "dev/nvidia*", "sys/devices/*/*/*/driver")

    def run_daemon(self, pid, *command, started=2_000_000_000):
        fields = f"{pid} ({command[0]}) S" + " 0" * 19
        return self.put(
            {
                f"proc/{pid}/comm": os.path.basename(command[0])[:15] + "\n",
                f"proc/{pid}/cmdline": "\0".join([*command, ""]),
                f"proc/{pid}/stat": fields,
                "proc/stat": f"btime {started}\n",
            }
        )

    def with_docker(self):
        runtimes = {"nvidia": {"path": "nvidia-container-runtime"}}
        self.programs_at(
            "usr/bin/dockerd",
            "usr/bin/nvidia-container-runtime",
            "usr/bin/nvidia-container-runtime-hook",
        )
        self.put({"etc/docker/daemon.json": {"runtimes": runtimes}, "run/systemd/system/unit": ""})
        self.put({TOOLKIT: "[nvidia-container-cli]\n#no-cgroups = false\n"})
        return self.link("dev/char/195:255", "../nvidiactl").run_daemon(700, "/usr/bin/dockerd")

    def with_rdma(self):
        port = "sys/class/infiniband/mlx5_0/ports/1"
        limits = "Max locked memory         unlimited            unlimited            bytes\n"
        return self.put(
            {f"{port}/state": "4: ACTIVE", "dev/infiniband/uverbs0": "", "proc/self/limits": limits}
        )
