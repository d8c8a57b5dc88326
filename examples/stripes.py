"""What the PyTorch examples share: a small CNN that tells which way stripes run, and its data.

Run by itself, it writes data.pt, which stands for a data set that a job must bring along.
"""

import hashlib
import math
from collections.abc import Callable

import torch
from torch import nn

DIRECTIONS, SIZE = 8, 28
Batch = tuple[torch.Tensor, torch.Tensor]


def make_batch(count: int = 128) -> Batch:
    """Noisy pictures of stripes, and the direction of each."""
    labels = torch.randint(DIRECTIONS, (count,))
    angle = (labels * math.pi / DIRECTIONS).view(-1, 1, 1)
    axis = torch.arange(SIZE)
    position = axis.view(1, -1) * angle.cos() + axis.view(-1, 1) * angle.sin()
    stripes = (position + torch.rand_like(angle) * 2 * math.pi).sin()
    return (stripes + torch.randn_like(stripes)).unsqueeze(1), labels


def make_model() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(1, 16, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, DIRECTIONS),
    )


def choose_device(local_rank: int = 0) -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    torch.cuda.set_device(local_rank % torch.cuda.device_count())
    return torch.device("cuda", torch.cuda.current_device())


def train(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    next_batch: Callable[[], Batch] = make_batch,
    reports: bool = True,
) -> None:
    device = next(model.parameters()).device
    if reports:
        print("Training on", torch.cuda.get_device_name() if device.type == "cuda" else "the CPU")
    for step in range(201):
        pictures, labels = (part.to(device) for part in next_batch())
        loss = nn.functional.cross_entropy(model(pictures), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if reports and step % 50 == 0:
            print(f"step {step:3}  loss {loss.item():.4f}")


def tell_weights(model: nn.Module, rank: int, size: int) -> None:
    """Ranks that train one model together end with the same digest."""
    weights = nn.utils.parameters_to_vector(model.parameters()).tolist()
    digest = hashlib.sha256(repr(weights).encode()).hexdigest()[:16]
    print(f"rank {rank} of {size} has the weights {digest}\n", end="", flush=True)


if __name__ == "__main__":
    torch.save(make_batch(8192), "data.pt")
