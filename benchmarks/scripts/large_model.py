"""A language model of GPT-2's size, 124 million parameters, on short random sequences."""

import torch
from torch import nn

embed = nn.Embedding(50_257, 768)
blocks = [nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True) for _ in range(12)]
model = nn.Sequential(embed, *blocks, nn.LayerNorm(768))
optimizer = torch.optim.AdamW(model.parameters(), lr=6e-4)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100_000)
for _ in range(100_000):
    tokens = torch.randint(50_257, (1, 33))
    logits = model(tokens[:, :-1]) @ embed.weight.T
    nn.functional.cross_entropy(logits[0], tokens[0, 1:]).backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    scheduler.step()
    optimizer.zero_grad()
