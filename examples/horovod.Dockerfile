# Horovod for PyTorch, with NCCL and Open MPI. The build has the real driver, so it needs no CUDA
# stubs. The host's mpirun or srun starts each rank, so the image needs no sshd.
#
#   gpubox build --gpus all -t horovod -f examples/horovod.Dockerfile examples
#   mpirun -np 2 gpubox run -v $PWD/examples:/src -w /src horovod python train_horovod.py
#
# For other GPUs than this machine's, or on a machine with none: --build-arg SM=80,90

ARG BASE=nvidia/cuda:12.1.1-devel-ubuntu22.04
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        cmake g++ libopenmpi-dev make python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*

# Horovod's last release is from 2023, and this PyTorch is of its time.
ENV PATH=/opt/venv/bin:$PATH
RUN python3 -m venv /opt/venv \
    && pip install --no-cache-dir torch==2.1.2 'numpy<2' 'setuptools<70' packaging wheel

# That release asks for C++14, and PyTorch's headers need C++17.
ARG SM
ARG JOBS
RUN SM=${SM:-$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | tr -d . | sort -u | paste -sd,)} \
    && : "${SM:?add --gpus all, or --build-arg SM=90}" \
    && mkdir /tmp/horovod && cd /tmp/horovod \
    && pip download --no-cache-dir --no-deps --no-build-isolation horovod==0.28.1 \
    && tar -xf horovod-*.tar.gz --strip-components=1 --no-same-owner \
    && sed -i 's/CMAKE_CXX_STANDARD 14/CMAKE_CXX_STANDARD 17/' CMakeLists.txt horovod/torch/CMakeLists.txt \
    && HOROVOD_BUILD_CUDA_CC_LIST=$SM MAKEFLAGS=-j${JOBS:-$(nproc)} \
        HOROVOD_GPU_OPERATIONS=NCCL HOROVOD_NCCL_LINK=SHARED HOROVOD_WITH_MPI=1 \
        HOROVOD_WITH_PYTORCH=1 HOROVOD_WITHOUT_GLOO=1 HOROVOD_WITHOUT_TENSORFLOW=1 \
        HOROVOD_WITHOUT_MXNET=1 pip install --no-cache-dir --no-build-isolation . \
    && rm -rf /tmp/horovod

# A broken build fails here, not in the queue.
RUN python -c "import horovod.torch as hvd, torch; \
assert hvd.nccl_built() and hvd.mpi_built(); hvd.init(); \
ones = torch.ones(3, device='cuda' if torch.cuda.is_available() else 'cpu'); \
print(hvd.allreduce(ones))"
