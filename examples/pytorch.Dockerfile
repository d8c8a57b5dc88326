# PyTorch with more packages, tried on the GPU before the image is made.
#
#   gpubox build --gpus all -t train -f examples/pytorch.Dockerfile examples
#   gpubox run --rm train
#   gpubox push train registry.example.com/team/train:v1
#
# `gpubox tags --compatible 'pytorch/pytorch:*-devel'` lists bases that suit your driver.

ARG BASE=pytorch/pytorch:2.9.1-cuda12.8-cudnn9-runtime
FROM ${BASE}

# The constraint keeps pip from replacing the base's PyTorch. Its downloads stay out of the image.
ARG PACKAGES="einops safetensors torchmetrics"
RUN --mount=type=cache,target=/root/.cache/pip \
    python -c "from importlib.metadata import version; print('torch==' + version('torch'))" > /tmp/keep \
    && python -m pip install --constraint /tmp/keep ${PACKAGES} \
    && rm /tmp/keep

RUN python -c "import torch; \
print(torch.ones(3, device='cuda' if torch.cuda.is_available() else 'cpu').sum())"

WORKDIR /app
COPY stripes.py train_cnn.py ./
CMD ["python", "train_cnn.py"]
