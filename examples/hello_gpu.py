"""Names the GPUs that a container has. It needs only Python and the driver that gpubox provides.

gpubox run --rm -v $PWD:/src -w /src python python hello_gpu.py
"""

import ctypes
import sys

try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:
    sys.exit("This container has no GPU; 'gpubox doctor' says why.")

count, name = ctypes.c_int(), ctypes.create_string_buffer(100)
if error := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
    sys.exit(f"CUDA fails with error {error}; 'gpubox doctor' says why.")
for number in range(count.value):
    cuda.cuDeviceGetName(name, len(name), number)
    print(f"Hello from GPU {number}: {name.value.decode()}")
