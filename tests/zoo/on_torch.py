"""Correct torch optimizers, schedulers and a recipe, for `cases.py` to edit."""

import math

import torch
from torch.optim.lr_scheduler import LRScheduler


class Base(torch.optim.Optimizer):
    """Calls `update` for each parameter that has a gradient."""

    @torch.no_grad()
    def step(self, closure=None):
        if closure:
            closure()
        for group in self.param_groups:
            for p in group["params"]:
                if p.grad is None:
                    continue
                self.update(p, p.grad.to_dense(), self.state[p], group)


class SGD(Base):
    def __init__(
        self, params, lr=0.01, momentum=0.9, dampening=0.0, weight_decay=0.0, nesterov=False, maximize=False
    ):
        options = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__(params, {**options, "nesterov": nesterov, "maximize": maximize})

    def update(self, p, g, state, group):
        lr, momentum = group["lr"], group["momentum"]
        d = -g if group["maximize"] else g
        d = d.add(p, alpha=group["weight_decay"])
        velocity = state.get("velocity")
        velocity = d.clone() if velocity is None else momentum * velocity + (1 - group["dampening"]) * d
        state["velocity"] = velocity
        p.sub_(d + momentum * velocity if group["nesterov"] else velocity, alpha=lr)


class Kernels(torch.optim.Optimizer):
    """SGD with a kernel for each path. The fused one does its own loss scaling, as torch's does."""

    def __init__(self, params, lr=0.01, momentum=0.9, foreach=False, fused=False):
        super().__init__(params, {"lr": lr, "momentum": momentum, "foreach": foreach, "fused": fused})
        self._step_supports_amp_scaling = fused

    @torch.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            params = [p for p in group["params"] if p.grad is not None]
            grads = [p.grad.to_dense() for p in params]
            buffers = [self.state[p].setdefault("buffer", torch.zeros_like(p)) for p in params]
            kernel = self.fused if group["fused"] else self.foreach if group["foreach"] else self.single
            if params:
                kernel(params, grads, buffers, group["lr"], group["momentum"])

    def single(self, params, grads, buffers, lr, momentum):
        for p, g, buffer in zip(params, grads, buffers, strict=True):
            p.sub_(buffer.mul_(momentum).add_(g), alpha=lr)

    def foreach(self, params, grads, buffers, lr, momentum):
        torch._foreach_mul_(buffers, momentum)
        torch._foreach_add_(buffers, grads)
        torch._foreach_add_(params, buffers, alpha=-lr)

    def fused(self, params, grads, buffers, lr, momentum):
        if getattr(self, "found_inf", False):
            return
        scale = float(getattr(self, "grad_scale", None) or 1)
        for p, g, buffer in zip(params, grads, buffers, strict=True):
            end = p.numel()
            buffer.mul_(momentum).add_(g / scale)
            p.view(-1)[:end].sub_(buffer.view(-1)[:end], alpha=lr)


class AdamW(Base):
    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01, amsgrad=False):
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__(params, options)

    def update(self, p, g, state, group):
        if not state:
            state.update(step=0, m=torch.zeros_like(p), v=torch.zeros_like(p), most=torch.zeros_like(p))
        state["step"] += 1
        t, m, v, eps, (b1, b2) = state["step"], state["m"], state["v"], group["eps"], group["betas"]
        p.mul_(1 - group["lr"] * group["weight_decay"])
        m.mul_(b1).add_(g, alpha=1 - b1)
        v.mul_(b2).addcmul_(g, g, value=1 - b2)
        if group["amsgrad"]:
            v = torch.maximum(state["most"], v, out=state["most"])
        c1, c2 = 1 - b1**t, 1 - b2**t
        p.addcdiv_(m, v.sqrt() / math.sqrt(c2) + eps, value=-group["lr"] / c1)


class Unpublished(Base):
    """No reference knows this rule, so only recordings can hold it."""

    def __init__(self, params, lr=0.01, beta=0.9, softness=1e-6, trust=0.5):
        super().__init__(params, {"lr": lr, "beta": beta, "softness": softness, "trust": trust})

    def update(self, p, g, state, group):
        mean = state.setdefault("mean", torch.zeros_like(p))
        mean.copy_(group["beta"] * mean + (1 - group["beta"]) * g)
        surprise = (g - mean).abs() + mean.abs() + group["softness"]
        p.sub_((mean + group["trust"] * g) / surprise, alpha=group["lr"])


class Doubling:
    """A wrapper that doubles the gradients of the optimizer that it is given."""

    def __init__(self, optimizer, factor=2.0):
        self.optimizer, self.factor, self.param_groups = optimizer, factor, optimizer.param_groups
        self.state, self.defaults = optimizer.state, optimizer.defaults

    def step(self, closure=None):
        if closure:
            closure()
        for group in self.param_groups:
            for p in group["params"]:
                p.grad = None if p.grad is None else p.grad * self.factor
        self.optimizer.step()

    def zero_grad(self):
        self.optimizer.zero_grad()

    def state_dict(self):
        return self.optimizer.state_dict()

    def load_state_dict(self, saved):
        self.optimizer.load_state_dict(saved)
        self.param_groups = self.optimizer.param_groups


class Cosine(LRScheduler):
    def __init__(self, optimizer, T_max, eta_min=0.0, last_epoch=-1):
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self):
        share = (1 + math.cos(math.pi * min(self.last_epoch, self.T_max) / self.T_max)) / 2
        return [self.eta_min + (base - self.eta_min) * share for base in self.base_lrs]


class Steps(LRScheduler):
    def __init__(self, optimizer, step_size, gamma=0.1, last_epoch=-1):
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def get_lr(self):
        return [base * self.gamma ** (self.last_epoch // self.step_size) for base in self.base_lrs]


def recipe(model):
    exempt = {name for name, p in model.named_parameters() if p.ndim < 2}
    groups = [
        {"params": [p for name, p in model.named_parameters() if name not in exempt], "weight_decay": 0.05},
        {"params": [p for name, p in model.named_parameters() if name in exempt], "weight_decay": 0.0},
    ]
    optimizer = AdamW(groups, lr=3e-4)
    return optimizer, Cosine(optimizer, T_max=5000)
