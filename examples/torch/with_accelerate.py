"""A regression model trained with accelerate, which accumulates gradients and wraps the scheduler."""

import torch
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

EPOCHS, ACCUMULATION = 20, 2

accelerator = Accelerator(gradient_accumulation_steps=ACCUMULATION)
model = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 1))
loader = DataLoader(TensorDataset(torch.randn(1024, 16), torch.randn(1024, 1)), batch_size=16, shuffle=True)
optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
scheduler = torch.optim.lr_scheduler.OneCycleLR(
    optimizer, max_lr=3e-3, total_steps=EPOCHS * len(loader) // ACCUMULATION, pct_start=0.25
)
model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)

for _ in range(EPOCHS):
    for inputs, targets in loader:
        with accelerator.accumulate(model):
            accelerator.backward(nn.functional.mse_loss(model(inputs), targets))
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
