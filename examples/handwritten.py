"""Hand-written torch optimizers. Try: optconform run examples/handwritten.py:Tutorial"""

import torch


class Tutorial(torch.optim.Optimizer):
    """Momentum as tutorials code it, v ← βv + g; θ ← θ − ηv. That is rule 2."""

    def __init__(self, params, lr=0.01, beta=0.9):
        super().__init__(params, {"lr": lr, "beta": beta})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for param in group["params"]:
                if param.grad is not None:
                    velocity = self.state[param].setdefault("velocity", torch.zeros_like(param))
                    self.update(param, velocity, group["lr"], group["beta"])

    def update(self, param, velocity, lr, beta):
        velocity.mul_(beta).add_(param.grad)
        param.sub_(lr * velocity)


class Printed(Tutorial):
    """Momentum as the same tutorials print it, v ← βv + ηg; θ ← θ − v. That is rule 1."""

    def update(self, param, velocity, lr, beta):
        velocity.mul_(beta).add_(lr * param.grad)
        param.sub_(velocity)


class Neither(Tutorial):
    """Has √η inside the velocity and √η outside. At a constant η it passes for either rule."""

    def update(self, param, velocity, lr, beta):
        velocity.mul_(beta).add_(lr**0.5 * param.grad)
        param.sub_(lr**0.5 * velocity)


class NeverMoves(Tutorial):
    """Computes the new θ and drops it."""

    def update(self, param, velocity, lr, beta):
        velocity.mul_(beta).add_(param.grad)
        param.sub(lr * velocity)


class ReturnsNaN(Tutorial):
    """Divides by a velocity that starts at zero."""

    def update(self, param, velocity, lr, beta):
        param.sub_(lr * param.grad * velocity / velocity)
