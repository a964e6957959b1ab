"""A GAN: two models with an optimizer each. The critic takes three updates for each of the generator's."""

import torch
from torch import nn

generator = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))
critic = nn.Sequential(nn.Linear(2, 16), nn.LeakyReLU(0.2), nn.Linear(16, 1))
generator_optimizer = torch.optim.Adam(generator.parameters(), lr=1e-4, betas=(0.5, 0.999))
critic_optimizer = torch.optim.RMSprop(critic.parameters(), lr=5e-5)

for step in range(30_000):
    real = torch.randn(64, 2) * 0.1 + 1
    critic_optimizer.zero_grad()
    (critic(generator(torch.randn(64, 4)).detach()).mean() - critic(real).mean()).backward()
    nn.utils.clip_grad_value_(critic.parameters(), 0.5)
    critic_optimizer.step()

    if step % 3 == 0:
        generator_optimizer.zero_grad()
        (-critic(generator(torch.randn(64, 4))).mean()).backward()
        generator_optimizer.step()
