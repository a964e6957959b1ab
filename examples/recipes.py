"""Three torch recipes to port. Each builds its model, so that the groups are read from its real layers.

Try: optconform port examples/recipes.py:nesterov --to keras --steps 4500 --steps-per-epoch 50
"""

import torch
from torch import nn
from torch.optim import lr_scheduler


def network():
    return nn.Sequential(nn.Linear(64, 32), nn.Tanh(), nn.Linear(32, 10))


def nesterov(net=None):
    """Nesterov SGD with decay except on biases. By epoch, it warms up from 0 and drops three times."""
    net = network() if net is None else net
    biases = [p for name, p in net.named_parameters() if name.endswith("bias")]
    weights = [p for name, p in net.named_parameters() if not name.endswith("bias")]
    groups = [{"params": weights, "weight_decay": 5e-4}, {"params": biases}]
    optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.9, nesterov=True)

    def factor(epoch):
        return min(epoch / 5, 1) * 0.1 ** sum(epoch >= drop for drop in (30, 60, 80))

    return optimizer, lr_scheduler.LambdaLR(optimizer, factor)


def one_cycle():
    """One cycle over 1,000 batches, which also takes the momentum from 0.95 to 0.85 and back."""
    optimizer = torch.optim.SGD(network().parameters(), lr=0.1, momentum=0.9)
    return optimizer, lr_scheduler.OneCycleLR(optimizer, max_lr=0.1, total_steps=1000)


def adamw():
    """AdamW with a cosine over 1,000 batches."""
    optimizer = torch.optim.AdamW(network().parameters(), lr=1e-3, weight_decay=0.05)
    return optimizer, lr_scheduler.CosineAnnealingLR(optimizer, T_max=1000)
