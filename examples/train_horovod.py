"""Trains the CNN on all ranks at once, with Horovod.

mpirun -np 2 gpubox run -v $PWD:/src -w /src horovod/horovod python train_horovod.py
"""

import horovod.torch as hvd
import stripes
import torch

hvd.init()
torch.manual_seed(hvd.rank())

model = stripes.make_model().to(stripes.choose_device(hvd.local_rank()))
optimizer = hvd.DistributedOptimizer(
    torch.optim.Adam(model.parameters(), lr=3e-3), model.named_parameters()
)
hvd.broadcast_parameters(model.state_dict(), root_rank=0)
stripes.train(model, optimizer, reports=hvd.rank() == 0)
stripes.tell_weights(model, hvd.rank(), hvd.size())
if hvd.rank() == 0:
    torch.save(model.state_dict(), "checkpoint.pt")
