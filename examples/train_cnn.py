"""Trains a small CNN to tell which way stripes run, and saves it as checkpoint.pt.

It makes its own data, so it needs no download:

    gpubox run --rm -v $PWD:/src -w /src pytorch/pytorch python examples/train_cnn.py
"""

import math

import torch
from torch import nn

DIRECTIONS = 8
SIZE = 28
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def make_batch(count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Noisy pictures of stripes, and the direction of each."""
    labels = torch.randint(DIRECTIONS, (count,), device=device)
    angle = (labels * math.pi / DIRECTIONS).view(-1, 1, 1)
    axis = torch.arange(SIZE, device=device)
    position = axis.view(1, -1) * angle.cos() + axis.view(-1, 1) * angle.sin()
    stripes = (position + torch.rand_like(angle) * 2 * math.pi).sin()
    return (stripes + torch.randn_like(stripes)).unsqueeze(1), labels


def main() -> None:
    torch.manual_seed(0)
    print("Training on", torch.cuda.get_device_name() if device.type == "cuda" else "the CPU")
    model = nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, DIRECTIONS),
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    for step in range(201):
        pictures, labels = make_batch(128)
        loss = nn.functional.cross_entropy(model(pictures), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step:3}  loss {loss.item():.4f}")
    torch.save(model.state_dict(), "checkpoint.pt")
    print("Saved checkpoint.pt")


if __name__ == "__main__":
    main()
