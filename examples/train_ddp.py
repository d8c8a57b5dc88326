"""Trains the CNN on all ranks at once, with PyTorch's DistributedDataParallel.

srun -n 8 gpubox run --distributed -v $PWD:/src -w /src pytorch/pytorch python train_ddp.py
torchrun --nproc-per-node 2 --no-python \\
    gpubox run -v $PWD:/src -w /src pytorch/pytorch python train_ddp.py
"""

import os

import stripes
import torch
from torch import distributed

device = stripes.choose_device(int(os.environ["LOCAL_RANK"]))
distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank = distributed.get_rank()
torch.manual_seed(rank)

model = torch.nn.parallel.DistributedDataParallel(stripes.make_model().to(device))
stripes.train(model, torch.optim.Adam(model.parameters(), lr=3e-3), reports=rank == 0)
stripes.tell_weights(model, rank, distributed.get_world_size())
if rank == 0:
    torch.save(model.module.state_dict(), "checkpoint.pt")
distributed.destroy_process_group()
