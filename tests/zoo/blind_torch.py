"""Correct torch optimizers, for `blind.toml` to edit."""

import math

import torch


class Adam(torch.optim.Optimizer):
    """Adam with decoupled decay. A complex number counts as two real ones."""

    def __init__(
        self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False
    ):
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**options, "amsgrad": amsgrad, "maximize": maximize})

    @torch.no_grad()
    def step(self, closure=None):
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is not None:
                    self.update(p, p.grad.to_dense(), self.state[p], group)
        return loss

    def update(self, p, g, state, group):
        if not state:
            state.update(step=0, m=torch.zeros_like(p), v=torch.zeros_like(p), most=torch.zeros_like(p))
        state["step"] += 1
        t, m, v, most = state["step"], state["m"], state["v"], state["most"]
        lr, (b1, b2) = group["lr"], group["betas"]
        g = -g if group["maximize"] else g
        if p.is_complex():
            p, g, m, v, most = (torch.view_as_real(x.resolve_conj()) for x in (p, g, m, v, most))
        p.mul_(1 - lr * group["weight_decay"])
        m.mul_(b1).add_(g, alpha=1 - b1)
        v.mul_(b2).addcmul_(g, g, value=1 - b2)
        if group["amsgrad"]:
            v = torch.maximum(most, v, out=most)
        size = lr / (1 - b1**t)
        p.sub_(size * (m / (v.sqrt() / math.sqrt(1 - b2**t) + group["eps"])))


class Lookahead(torch.optim.Optimizer):
    """SGD with momentum, clipped by the norm of all gradients, drawn to slow weights every `k` steps."""

    def __init__(self, params, lr=0.01, momentum=0.9, weight_decay=0.0, max_norm=None, k=5, alpha=0.5):
        options = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay}
        super().__init__(params, {**options, "max_norm": max_norm, "k": k, "alpha": alpha})

    @torch.no_grad()
    def step(self, closure=None):
        with torch.enable_grad():
            value = closure() if closure else None
        grads = {p: p.grad.to_dense() for g in self.param_groups for p in g["params"] if p.grad is not None}
        for group in self.param_groups:
            scale = 1.0
            if group["max_norm"]:
                norm = math.sqrt(sum(float(g.abs().double().square().sum()) for g in grads.values()))
                scale = group["max_norm"] / max(norm, group["max_norm"])
            for p in group["params"]:
                if p in grads:
                    self.move(p, grads[p], scale, self.state[p], group)
        return value

    def move(self, p, g, scale, state, group):
        d = g * scale + group["weight_decay"] * p
        if not state:
            state.update(count=0, slow=p.clone(), velocity=d.clone())
        else:
            state["velocity"].mul_(group["momentum"]).add_(d)
        p.sub_(group["lr"] * state["velocity"])
        state["count"] += 1
        if state["count"] % group["k"] == 0:
            state["slow"].add_(p - state["slow"], alpha=group["alpha"])
            p.copy_(state["slow"])
