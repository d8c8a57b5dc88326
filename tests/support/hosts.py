"""Made-up GPU hosts, for GPUBOX_SYSROOT. A device node is a plain file that holds its own name."""

import platform
import shutil

from support.box import BUILD

TRIPLET = f"{platform.machine()}-linux-gnu"
LIBRARIES = """
    libcuda libcudadebugger libnvidia-ml libnvidia-cfg libnvidia-opencl libnvidia-ptxjitcompiler
    libnvidia-nvvm libnvidia-gpucomp libnvidia-allocator libnvidia-pkcs11 libnvidia-pkcs11-openssl3
    libnvcuvid libnvidia-encode libnvidia-opticalflow libEGL_nvidia libGLX_nvidia libGLESv2_nvidia
    libnvidia-eglcore libnvidia-glcore libnvidia-glsi libnvidia-tls libnvoptix
""".split()
PROGRAMS = ["nvidia-smi", "nvidia-debugdump", "nvidia-cuda-mps-control", "nvidia-cuda-mps-server"]

# Where the libraries, the programs and the data files lie.
LAYOUTS = {
    "ubuntu": (f"usr/lib/{TRIPLET}", "usr/bin", "usr/share"),
    "debian": (f"usr/lib/{TRIPLET}/nvidia/current", "usr/lib/nvidia/current", "usr/share"),
    "fedora": ("usr/lib64", "usr/bin", "usr/share"),
    "runfile": (f"usr/lib/{TRIPLET}", "usr/bin", "etc"),
    "own-directory": ("usr/local/nvidia/lib64", "usr/local/nvidia/bin", "usr/local/nvidia/share"),
    "anywhere": ("opt/driver/lib", "opt/driver/bin", "opt/driver/share"),
}


def uuid_of(index):
    return f"GPU-{index:x}abcdef0-1111-2222-3333-444444444444"


class Host:
    """GPU number i is at PCI bus 0x10 + i. Its device minor is minors[i]."""

    def __init__(
        self, root, minors=(0,), version="580.65.06", layout="ubuntu", model="Made-up GPU"
    ):
        self.model = model
        self.root = root
        self.version = version
        self.layout = layout
        self.libraries, self.programs, self.data = LAYOUTS[layout]
        self.load_module(version)
        self.install_libraries(version)
        for node in ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset"]:
            self.node(node)
        for index, minor in enumerate(minors):
            self.add_gpu(index, minor)
        for program in PROGRAMS:
            self.write(f"{self.programs}/{program}", f"#!/bin/sh\necho {program} here\n", 0o755)
        icd = f'{{"ICD": {{"library_path": "/{self.libraries}/libGLX_nvidia.so.0"}}}}'
        self.write(f"{self.data}/vulkan/icd.d/nvidia_icd.json", icd)
        self.write(f"{self.data}/glvnd/egl_vendor.d/10_nvidia.json", "{}")

    def write(self, name, text, mode=0o644):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def node(self, name):
        return self.write(f"dev/{name}", name, 0o666)

    def load_module(self, version):
        self.write(
            "proc/driver/nvidia/version",
            f"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  {version}  Release Build\n"
            "GCC version:  gcc version 12.2.0 (GCC)\n",
        )

    def install_libraries(self, version):
        for name in LIBRARIES:
            # Debian keeps the libraries that have no soname outside its own folder.
            is_shared = self.layout == "debian" and name.endswith(("core", "glsi", "tls"))
            folder = f"usr/lib/{TRIPLET}" if is_shared else self.libraries
            self.write(f"{folder}/{name}.so.{version}", f"{name} {version}")

    def remove_libraries(self):
        for path in self.root.rglob(f"*.so.{self.version}"):
            path.unlink()

    def add_gpu(self, index, minor):
        address = f"0000:{0x10 + index:02x}:00.0"
        self.write(
            f"proc/driver/nvidia/gpus/{address}/information",
            f"Model: \t\t {self.model}\nGPU UUID: \t {uuid_of(index)}\nBus Location: \t {address}\n"
            f"Device Minor: \t {minor}\nGPU Excluded:\t No\n",
        )
        self.node(f"nvidia{minor}")
        for name in [f"card{index}", f"renderD{128 + index}"]:
            self.write(f"sys/bus/pci/devices/{address}/drm/{name}/dev", "")
            self.node(f"dri/{name}")

    def add_instance(self, minor, gpu_instance, capability):
        """A MIG instance, granted by the nodes `capability` and `capability` + 1."""
        folder = f"proc/driver/nvidia/capabilities/gpu{minor}/mig/gi{gpu_instance}"
        for offset, name in enumerate(["access", "ci0/access"]):
            self.write(f"{folder}/{name}", f"DeviceFileMinor: {capability + offset}\n")
            self.node(f"nvidia-caps/nvidia-cap{capability + offset}")

    def install_mocks(self, build=BUILD):
        """Real libraries in place of libcuda and NVML; see mocks/."""
        for name in ["libcuda", "libnvidia-ml"]:
            target = self.root / self.libraries / f"{name}.so.{self.version}"
            shutil.copy(build / "tests" / f"{name}-mock.so", target)
