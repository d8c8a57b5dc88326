"""How long `doctor` and `check` take."""

import statistics
from pathlib import Path

from engines import Gpubox, fresh, measure
from support.box import BUILD
from support.real_images import WORK, busybox_layer, directory_layer, push_layers
from support.registry import Registry


def doctor_and_check(directory: Path) -> None:
    with Registry(WORK / "registry") as registry, fresh(Gpubox) as gpubox:
        image = push_layers(registry, "bench", [busybox_layer(), directory_layer(directory)])
        gpubox("pull", image)
        print(f"\nDiagnosis, warm: this machine, and {directory}")
        for name, command in [
            ("doctor --no-cuda", ["doctor", "--no-cuda"]),
            ("doctor", ["doctor"]),
            ("check", ["check", "--gpu=H100", image]),
            ("check --brief", ["check", "--brief", "--gpu=H100", image]),
        ]:
            costs = [
                measure(BUILD / "gpubox", *command, env=gpubox.env, allowed=1) for _ in range(6)
            ][1:]
            milliseconds = statistics.median(cost.seconds for cost in costs) * 1000
            print(f"  {name:22} {milliseconds:6.0f} ms  peak memory {costs[0].peak_mib:.0f} MiB")
