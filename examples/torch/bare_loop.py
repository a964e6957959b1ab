"""A small language model, trained by a bare loop that sets the learning rate by hand."""

import argparse
import math

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=6e-4)
parser.add_argument("--warmup", type=int, default=2_000)
parser.add_argument("--steps", type=int, default=100_000)
args = parser.parse_args()

VOCABULARY, WIDTH, CONTEXT = 64, 32, 16
ACCUMULATION = 4
MIN_LR = 6e-5


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(3)
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, VOCABULARY, bias=False)

    def forward(self, tokens):
        x = self.embed(tokens)
        mask = nn.Transformer.generate_square_subsequent_mask(tokens.shape[1])
        for block in self.blocks:
            x = block(x, mask, is_causal=True)
        return self.head(self.norm(x))


def learning_rate(step):
    if step < args.warmup:
        return args.lr * (step + 1) / args.warmup
    progress = (step - args.warmup) / (args.steps - args.warmup)
    return MIN_LR + (args.lr - MIN_LR) * 0.5 * (1 + math.cos(math.pi * progress))


model = LanguageModel()
matrices = [p for p in model.parameters() if p.ndim >= 2]
vectors = [p for p in model.parameters() if p.ndim < 2]
groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
optimizer = torch.optim.AdamW(groups, lr=args.lr, betas=(0.9, 0.95))
scaler = torch.amp.GradScaler("cpu")
average = {name: p.detach().clone() for name, p in model.named_parameters()}

step = 0
while True:
    for group in optimizer.param_groups:
        group["lr"] = learning_rate(step)
    for _ in range(ACCUMULATION):
        tokens = torch.randint(VOCABULARY, (8, CONTEXT + 1))
        loss = nn.functional.cross_entropy(model(tokens[:, :-1]).flatten(0, 1), tokens[:, 1:].flatten())
        scaler.scale(loss / ACCUMULATION).backward()
    scaler.unscale_(optimizer)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    for name, p in model.named_parameters():
        average[name].lerp_(p.detach(), 1 - 0.999)
    if step % 1000 == 0:
        print(f"step {step}: loss {loss.item():.3f}")
        torch.save(average, "language-model.pt")
    step += 1
    if step >= args.steps:
        break
