"""An image classifier, fine-tuned epoch by epoch with a step decay and an average of its weights."""

import torch
from torch import nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS = 90


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.BatchNorm2d(8), nn.ReLU()
        )
        self.head = nn.Linear(8, 10)

    def forward(self, images):
        return self.head(self.backbone(images).mean((2, 3)))


def train_one_epoch(model, average, loader, optimizer):
    model.train()
    for images, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        average.update_parameters(model)
    return loss.item()


def main():
    data = TensorDataset(torch.randn(640, 3, 8, 8), torch.randint(10, (640,)))
    loader = DataLoader(data, batch_size=32, shuffle=True)
    model = Classifier()
    average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.99))
    groups = [
        {"params": [p for name, p in model.named_parameters() if "backbone" in name], "lr": 1e-5},
        {"params": model.head.parameters()},
    ]
    optimizer = torch.optim.SGD(groups, lr=0.1, momentum=0.9, weight_decay=1e-4)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, milestones=[30, 60], gamma=0.1)
    for epoch in range(EPOCHS):
        loss = train_one_epoch(model, average, loader, optimizer)
        scheduler.step()
        print(f"epoch {epoch}: loss {loss:.3f}")
    torch.save(average.state_dict(), "classifier.pt")


if __name__ == "__main__":
    main()
