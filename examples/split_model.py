"""Trains the CNN with its first half on rank 0 and its second half on rank 1.

mpirun -np 2 gpubox run --distributed -v $PWD:/src -w /src pytorch/pytorch python split_model.py
"""

import os

import stripes
import torch
from torch import distributed

device = stripes.choose_device(int(os.environ["LOCAL_RANK"]))
distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
assert distributed.get_world_size() == 2, "start two ranks"
is_first = distributed.get_rank() == 0

torch.manual_seed(0)  # both ranks then draw the same batches
layers = stripes.make_model()
half = (layers[:2] if is_first else layers[2:]).to(device)
optimizer = torch.optim.Adam(half.parameters(), lr=3e-3)

for step in range(201):
    pictures, labels = (part.to(device) for part in stripes.make_batch())
    received = torch.empty(len(labels), 16, 12, 12, device=device)
    optimizer.zero_grad()
    if is_first:
        features = half(pictures)
        distributed.send(features.detach(), 1)
        distributed.recv(received, 1)
        features.backward(received)
    else:
        distributed.recv(received, 0)
        loss = torch.nn.functional.cross_entropy(half(received.requires_grad_()), labels)
        loss.backward()
        distributed.send(received.grad, 0)
        if step % 50 == 0:
            print(f"step {step:3}  loss {loss.item():.4f}")
    optimizer.step()
distributed.destroy_process_group()
