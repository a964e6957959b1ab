"""torch.optim: its optimizers and schedulers, and what each offers."""

from __future__ import annotations

import contextlib
import math
from typing import Any

import numpy as np
import torch

from .. import signatures
from ..base import Adapter, Factory, is_a, members
from ..reading import Reading
from ..recipe import Horizon
from ..scenario import REQUIRED, STAND_IN_RANKS, Info, Path, Scenario, model_shapes
from . import conventions, factories, schedulers
from .runs import ADD_GROUP, CUDA_PATHS, PATHS, TorchRun

_schedulers = torch.optim.lr_scheduler


class TorchDescent(torch.optim.Optimizer):
    def __init__(self, params: Any, lr: float = 1.0) -> None:
        super().__init__(params, {"lr": lr})

    def step(self) -> None:
        for group in self.param_groups:
            for param in group["params"]:
                param.data -= group["lr"] * param.grad


def _has_groups(target: Any, options: dict[str, Any], rate: str) -> bool:
    """False for a hand-written optimizer that keeps its rate as an attribute."""
    if next(iter(signatures.options(target)), "") == "model":
        return False
    required = {name: 0.5 for name, default in options.items() if default == REQUIRED}
    with contextlib.suppress(Exception):
        made = target([torch.zeros(2, 2, requires_grad=True)], **required)
        return rate in made.param_groups[0] or rate not in vars(made)
    return True


class TorchAdapter(Adapter):
    last_call: factories.FactoryCall | None = None

    def versions(self) -> dict[str, str]:
        return {"torch": str(torch.__version__)}

    def targets(self) -> dict[str, Any]:
        found = members("torch.optim", torch.optim, ["", "lr_scheduler", "swa_utils"])
        bases = (torch.optim.Optimizer, schedulers.BASES[0])
        return {name: target for name, target in found.items() if self.owns(target) and target not in bases}

    def owns(self, thing: Any) -> bool:
        return is_a(thing, (torch.optim.Optimizer, *schedulers.BASES))

    def offers(self, thing: Any) -> bool:
        return super().offers(thing) or conventions.is_optimizer(thing) or schedulers.is_scheduler(thing)

    def sample(self, recipe: Factory) -> Any:
        if not self.last_call or self.last_call.factory != recipe:  # its own model may be slow to build
            self.last_call = factories.FactoryCall(recipe)
        return next(iter(self.last_call.returned.optimizers), self.last_call.made)

    def read(self, factory: Factory, horizon: Horizon) -> Reading:
        self.sample(factory)
        call, self.last_call = self.last_call, None
        assert call
        return factories.read(call, horizon)

    def describe(self, target: Any) -> Info:
        if isinstance(target, Factory):
            return self.describe_recipe(target)
        if schedulers.is_scheduler(target):
            return schedulers.describe(target)
        options = signatures.options(target, skip=1)
        rate = signatures.rate_option(options)
        return Info(
            "optimizer",
            "torch",
            options,
            self.paths(options),
            ["state_dict", "deepcopy"],
            conventions.STAND_INS,
            conventions=conventions.names(target),
            groups=_has_groups(target, options, rate),
            rate=rate,
            events=[
                "tensor_lr",
                "layout",
                "refill",
                "dtypes",
                "complex",
                "own_groups",
                "backward",
                "closure",
                "changes",
            ],
            methods=[*signatures.methods(target), [ADD_GROUP, ""]],
            inner=conventions.inner_options(target),
        )

    def describe_recipe(self, recipe: Factory) -> Info:
        ranks = list(getattr(recipe, "ranks", STAND_IN_RANKS))
        shapes = model_shapes(2, ranks)
        size = sum(map(math.prod, shapes))
        run = TorchRun(recipe, Scenario(np.zeros(size), np.zeros((1, size)), shapes))
        extras = []
        if any(getattr(run.optimizer, f"_optimizer_step_{when}_hooks", None) for when in ("pre", "post")):
            extras.append("a step hook")
        if not all(group["params"] for group in run.optimizer.param_groups):
            extras.append("a group that has no tensor of the stand-in model")
        return Info(
            "recipe",
            "torch",
            {name: max(values) for name, values in run.settings().items()},
            self.paths({}),
            ["state_dict"],
            rate="lr",
            ranks=ranks,
            events=["backward", "refill"],
            stepped=run.scheduler is not None,
            extras=extras,
            adaptive=isinstance(run.scheduler, _schedulers.ReduceLROnPlateau),
        )

    def paths(self, options: dict[str, Any]) -> list[Path]:
        return [
            Path(
                name,
                traced=name == "compile",
                on_request={"compile": "compile"}.get(name, "cuda" if name in CUDA_PATHS else ""),
                trains=name != "compile",
                slow_to_compile=name == "compile",
                available=name not in CUDA_PATHS or torch.cuda.is_available(),
            )
            for name, flags in PATHS.items()
            if flags.keys() <= options.keys() and (name != "compile" or hasattr(torch, "compiler"))
        ]

    def start(self, target: Any, scenario: Scenario) -> Any:
        return (schedulers.SchedulerRun if schedulers.is_scheduler(target) else TorchRun)(target, scenario)

    def control(self) -> Any:
        return TorchDescent


ADAPTER = TorchAdapter
