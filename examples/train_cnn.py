"""Trains the CNN, on a data file if one is named, and saves it as checkpoint.pt.

    gpubox run --rm -v $PWD:/src -w /src pytorch/pytorch python train_cnn.py

As a job whose data goes to the node and whose model comes back:

    gpubox run --rm -v $PWD:/src -w /src pytorch/pytorch python stripes.py
    gpubox submit-file htcondor -i stripes.py -i train_cnn.py -i data.pt -o checkpoint.pt \\
        pytorch/pytorch python train_cnn.py data.pt > job
    condor_submit job
"""

import sys

import stripes
import torch

torch.manual_seed(0)
pictures, labels = torch.load(sys.argv[1]) if sys.argv[1:] else stripes.make_batch(8192)


def next_batch() -> stripes.Batch:
    chosen = torch.randint(len(labels), (128,))
    return pictures[chosen], labels[chosen]


model = stripes.make_model().to(stripes.choose_device())
stripes.train(model, torch.optim.Adam(model.parameters(), lr=3e-3), next_batch)
torch.save(model.state_dict(), "checkpoint.pt")
print("Saved checkpoint.pt")
