"""gpus: its tables, its JSON and its live screen, on made-up hosts."""

import os
import select
import termios

import pyte
import pytest
from support.box import LOOP, wait_until
from support.hosts import uuid_of
from support.server import GPU, Server
from support.terminal import Terminal


def rows(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_it_names_the_user_container_and_image_and_no_secret(lab, colleague, scratch):
    server = Server(scratch / "host", 2).admit(lab, colleague)
    lab.detach("train", f"KEY=hunter2; {LOOP}", "--gpus=free", "-eTOKEN=hunter2")
    lab.await_log("train", "up")
    job, own = lab.pid_of("sh"), os.getpid()
    server.report(
        *["10 load 87", "10 memory 31000 81559", f"10 compute {job} 30500"],
        *[f"10 graphics {job} 30500", f"11 graphics {own} 12", "11 compute 4194303 5"],
    )
    name = "NVIDIA H100 80GB HBM3"
    with open("/proc/self/comm") as command:
        assert rows(colleague("gpus").stdout) == [
            "GPU NAME LOAD MEMORY TEMP POWER LINK CLAIMED BY",
            f"0 {name} 87% 31000/81559 MiB 31 C 72/700 W PCIe 5 x16 {lab.uid} (train)",
            f"1 {name} 0% 1/81559 MiB 31 C 72/700 W PCIe 5 x16",
            "",
            "GPU PID USER MEMORY COMMAND CONTAINER IMAGE",
            f"0 {job} {lab.uid} 30500 MiB sh train test",
            "1 4194303 unknown 5 MiB unknown unknown unknown",
            f"1 {own} root 12 MiB {command.read().strip()} - -",
        ]
    assert "hunter2" not in colleague("gpus", "--json").stdout
    first = colleague.json("gpus", "--json")["gpus"][0]
    assert first["processes"][0]["memory"] == 30500 << 20 and first["claim"]["image"] == "test"


def test_what_a_gpu_cannot_report_is_unknown(box):
    server = Server(box.home / "host", 1, version="470.256.02").admit(box)
    server.report(usual="whole yes,power 9000")
    assert rows(box("gpus").stdout)[1] == "0 Made-up GPU unknown unknown unknown 9 W unknown"
    report = box.json("gpus", "--json")
    assert report["driver"] == "470.256.02" and report["gpus"][0]["load"] is None
    recorded = box("gpus", env={"GPUBOX_SYSROOT_RUN": None}).stdout
    assert rows(recorded)[1] == "0 Made-up GPU" + " unknown" * 5


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 300])
@pytest.mark.parametrize("layout", [[], ["10 wide yes"]], ids=["usual", "early-535"])
def test_both_layouts_of_the_process_list(box, count, layout):
    pids = range(4000000, 4000000 + count)
    Server(box.home / "host", 1).admit(box).report(*layout, *(f"10 compute {n} 7" for n in pids))
    listed = box.json("gpus", "--json")["gpus"][0]["processes"]
    assert listed == [{"pid": pid, "kind": "compute", "memory": 7 << 20} for pid in pids]


def test_mig_instances(box):
    facts = ["1000 name NVIDIA H100 MIG 3g.40gb", "1000 memory 900 40192", "1001 compute 4194303 9"]
    Server(box.home / "host", 1).admit(box).report(*facts, usual=GPU.replace("whole yes,", ""))
    table = rows(box("gpus").stdout)
    assert table[2] == "0:0 NVIDIA H100 MIG 3g.40gb 900/40192 MiB"
    assert table[-1].startswith("0:1 4194303")
    assert box("gpus", "-L").stdout.splitlines()[:2] == [
        f"GPU 0: NVIDIA H100 80GB HBM3 (UUID: {uuid_of(0)})",
        f"  MIG 3g.40gb     Device  0: (UUID: MIG{uuid_of(0)[3:]})",
    ]


def test_the_list_asks_nvml_only_for_what_the_kernel_does_not_tell(box):
    Server(box.home / "host", 1).admit(box)
    from_nvml = f"GPU 0: NVIDIA H100 80GB HBM3 (UUID: {uuid_of(0)})\n"
    assert box("gpus", "-L").stdout == from_nvml  # a container may hide MIG's instances
    kernel = box.home / "host/proc/driver/nvidia"
    (kernel / "capabilities").mkdir()
    assert box("gpus", "-L").stdout == f"GPU 0: Made-up GPU (UUID: {uuid_of(0)})\n"
    assert box.json("gpus", "-L", "--json")["gpus"][0]["celsius"] == 31
    (information,) = kernel.glob("gpus/*/information")
    information.write_text(information.read_text().replace(uuid_of(0), "GPU-????"))
    assert box("gpus", "-L").stdout == from_nvml


def test_topology(box):
    server = Server(box.home / "host", 8).admit(box)
    switch = ["pci0000:00", "0000:00:01.0", "0000:01:00.0"]
    server.place(0, *switch, "0000:02:01.0")
    server.place(1, *switch, "0000:02:02.0")
    server.place(2, *switch, "0000:02:03.0", "0000:05:00.0", "0000:06:00.0")
    server.place(3, "pci0000:00", "0000:00:02.0")
    server.place(4, "pci0000:40", "0000:40:01.0")
    server.place(5, "pci0000:80", "0000:80:01.0", node=1)
    server.report(*["10 nvlink 16"] * 4, *["11 nvlink 0"] * 18, *["17 nvlink 0"] * 12)
    table = rows(box("gpus", "--topology").stdout)
    assert table[1] == "0 0000:10:00.0 X PIX PXB PHB NODE SYS NV4 unknown PCIe 5 x16 0 0-31"
    assert box.json("gpus", "--topology", "--json")["gpus"][1]["connections"][7] == "NV12"


def test_with_no_gpu_or_a_bad_option(box):
    assert "no NVIDIA driver" in box("gpus", status=1).stderr
    assert "expected seconds" in box("gpus", "-n", "fast", status=2).stderr


class Screen:
    """What a terminal would show."""

    def __init__(self, box, size):
        self.terminal = Terminal(box, "gpus", "--watch", "-n", "0.05", size=size)
        self.screen = pyte.Screen(size[1], size[0])
        self.stream = pyte.ByteStream(self.screen)

    def text(self):
        while select.select([self.terminal.master], [], [], 0.01)[0]:
            self.stream.feed(os.read(self.terminal.master, 1 << 16))
        return "\n".join(self.screen.display)

    def await_text(self, wanted):
        return wait_until(lambda: wanted in (text := self.text()) and text, f"it shows {wanted}")


@pytest.mark.parametrize("columns", [80, 200])
@pytest.mark.parametrize("count", [1, 8])
def test_the_live_screen(box, columns, count):
    server = Server(box.home / "host", count).admit(box)
    screen = Screen(box, (24, columns))
    screen.await_text("▁▁▁")
    processes = [f"10 compute {4000000 + n} 7" for n in range(30)]
    server.report("10 load 100", "10 memory 81559 81559", *processes)
    lines = screen.await_text("▁███").splitlines()
    assert lines[0].startswith("gpubox gpus") and lines[0].endswith("q quits")
    assert lines[2].endswith("█   81559/81559 MiB") and "█ 100% " in lines[2]
    assert lines[2 * count - 1].startswith(f"{count - 1}  NVIDIA H100 80GB HBM3")
    assert lines[-1].rstrip() == f"and {10 + 2 * count} more processes"
    screen.terminal.type("q")
    screen.terminal.expect("\x1b[?1049l")
    assert screen.terminal.process.wait(20) == 0
    assert termios.tcgetattr(screen.terminal.slave) == screen.terminal.settings
    screen.terminal.close()


def test_watching_through_a_pipe_repeats_the_table(box):
    Server(box.home / "host", 1).admit(box)
    with box.start("gpus", "-w", "-n0.05") as process:
        lines = [process.stdout.readline() for _ in range(6)]
        process.stdout.close()
    assert lines[:3] == lines[3:] and "\x1b" not in "".join(lines)
