"""A large bf16 matrix product, inside a container and outside, in turn."""

import importlib.util
import os
import statistics
import subprocess
import sys

from engines import Gpubox, fresh
from support.box import BUILD
from support.real_images import WORK, push_framework_image
from support.registry import Registry

PROGRAM = """
import time, torch
torch.manual_seed(0)
a, b = torch.randn(2, 8192, 8192, dtype=torch.bfloat16, device="cuda")
for count in (300, 1000):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        a @ b
    torch.cuda.synchronize()
print(count * 2 * 8192**3 / (time.perf_counter() - start) / 1e12)
"""


def matrix_product() -> None:
    if not os.path.exists("/dev/nvidiactl") or not importlib.util.find_spec("torch"):
        print("\nSkipped the matrix product: it needs a GPU, and a Python with PyTorch.")
        return
    with Registry(WORK / "registry") as registry, fresh(Gpubox) as gpubox:
        image = push_framework_image(registry)
        gpubox("pull", image)
        container = [BUILD / "gpubox", "run", "--rm", "--network=host", image, "python3"]
        speeds: tuple[list[float], list[float]] = ([], [])
        for side in (0, 1, 1, 0, 0, 1):
            command = [*(container if side else [sys.executable]), "-c", PROGRAM]
            speeds[side].append(float(subprocess.check_output(command, env=gpubox.env)))
    outside, inside = map(statistics.median, speeds)
    print("\nbf16 matrix product, 8192 x 8192: the median of three runs of 1000")
    print(f"  outside {outside:.1f} TFLOP/s, inside {inside:.1f}: {inside / outside - 1:+.2%}")
