import torch


def make_optimizer():
    layer = torch.nn.Linear(3, 5)
    groups = [{"params": [layer.weight], "weight_decay": 0.5}, {"params": [layer.bias]}]
    return torch.optim.SGD(groups, lr=0.1, momentum=0.9)
