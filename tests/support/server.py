"""A made-up lab server, whose NVML says what a test wants."""

from support.box import ROOT
from support.hosts import Host

GPU = "name NVIDIA H100 80GB HBM3,whole yes,load 0,memory 1 81559,temperature 31,power 71400"
GPU += ",limit 700000,generation 5,width 16"


class Server(Host):
    def __init__(self, root, count, **options):
        super().__init__(root, minors=range(count), **options)
        self.count = count
        self.install_mocks()
        control = (ROOT / "tests/mocks/mps_control.py").read_text()
        self.write(f"{self.programs}/nvidia-cuda-mps-control", control, 0o755)
        self.report()

    def report(self, *facts, usual=GPU):
        """`facts` are lines for mocks/nvidia-ml.c. They override those that every GPU has."""
        lines = [f"{0x10 + i:x} {fact}" for i in range(self.count) for fact in usual.split(",")]
        self.write("facts.new", "\n".join([*facts, *lines]) + "\n").rename(self.root / "facts")

    def place(self, index, *ancestors, node=0):
        """Puts a GPU below a host bridge and PCI bridges."""
        address = f"0000:{0x10 + index:02x}:00.0"
        folder = "/".join(["sys/devices", *ancestors, address])
        link = self.root / "sys/bus/pci/devices" / address
        self.write(f"{folder}/numa_node", f"{node}\n")
        self.write(f"{folder}/local_cpulist", f"{32 * node}-{32 * node + 31}\n")
        link.rename(self.root / folder / "moved")
        link.symlink_to(f"/{folder}")

    def admit(self, *boxes):
        for box in boxes:
            box.env.update(GPUBOX_SYSROOT=self.root, GPUBOX_SYSROOT_RUN=1)
            box.env["MOCK_NVML"] = self.root / "facts"
        return self
