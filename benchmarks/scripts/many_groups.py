"""1,000 parameter groups, each with a learning rate of its own, under a 100,000-step schedule."""

import torch
from torch import nn

model = nn.Sequential(*(nn.LayerNorm(8) for _ in range(500)))
groups = [{"params": [p], "lr": 1e-3 * 0.999**depth} for depth, p in enumerate(model.parameters())]
optimizer = torch.optim.AdamW(groups)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100_000)
for _ in range(100_000):
    optimizer.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    optimizer.step()
    scheduler.step()
