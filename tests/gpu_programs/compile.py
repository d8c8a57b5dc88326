"""torch.compile, which builds a Triton kernel and a C launcher that links with libcuda."""

import torch


def function(x):
    return (x.sin() * 2 + x.cos()).relu().sum(dim=1)


x = torch.randn(512, 512, device="cuda")
torch.testing.assert_close(torch.compile(function, fullgraph=True)(x), function(x))
print("compiled code agrees")
