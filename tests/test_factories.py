"""Torch factories in the forms that people return, read from their live objects in this process."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn, optim
from torch.optim import lr_scheduler as lr

from optconform.adapters.recipe import Horizon
from optconform.recipes import comparing, names, opening, outlines, storing
from optconform.running import selection
from optconform.running.settings import Settings
from optconform.running.workers import Failed, InProcess

SHORT = Horizon(steps=40_000)


def read(factory, horizon=SHORT):
    torch_only = selection.frameworks()[:1]
    live = opening.read("factory", InProcess(), torch_only, factory, Settings(), horizon)
    return storing.store(live.recipe, horizon, [""] * len(live.subjects), live.miniatures)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.LayerNorm = nn.Linear(4, 4), nn.LayerNorm(4)


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = nn.Sequential(Block(), Block(), Block()), nn.Linear(4, 2)


def sgd():
    return optim.SGD(Network().parameters(), lr=0.1, momentum=0.9)


def scheduled(make):
    return lambda: (optimizer := sgd(), make(optimizer))


def warm_up_then(optimizer, later):
    return lr.SequentialLR(optimizer, [lr.LinearLR(optimizer, 0.01, 1, 10_000), later], [10_000])


def by_name(special, **options):
    def factory():
        named = list(Network().named_parameters())
        chosen = [p for name, p in named if any(word in name for word in special)]
        rest = [p for name, p in named if not any(word in name for word in special)]
        return optim.AdamW([{"params": rest}, {"params": chosen, **options}], lr=1e-3, weight_decay=0.1)

    return factory


def two_optimizers(rate):
    def factory():
        model = Network()
        matrices = [p for p in model.backbone.parameters() if p.ndim == 2]
        rest = [p for p in model.parameters() if not any(p is matrix for matrix in matrices)]
        return [optim.Muon(matrices), optim.AdamW(rest, lr=rate)]

    return factory


def hooked(limit):
    def factory():
        optimizer = sgd()
        for param in optimizer.param_groups[0]["params"]:
            param.register_hook(lambda gradient: gradient.clamp(-limit, limit))
        return optimizer

    return factory


class EpochScheduler:
    """Of the form that timm has: it is no subclass of torch's, and is told the epoch."""

    def __init__(self, optimizer, decay_t):
        self.optimizer, self.decay_t, self.t_in_epochs = optimizer, decay_t, True

    def step(self, epoch, metric=None):
        self.optimizer.param_groups[0]["lr"] = 0.1 * 0.5 ** (epoch // self.decay_t)

    def step_update(self, num_updates, metric=None):
        pass


def lightning(gamma, interval):
    def factory():
        optimizer = sgd()
        scheduler = {"scheduler": lr.StepLR(optimizer, 30, gamma), "interval": interval, "monitor": "loss"}
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    return factory


# A function from a setting to a factory, the setting before and after, and what the message must say.
EDITS = [
    (lambda m: scheduled(lambda o: lr.MultiStepLR(o, [m])), 30_000, 20_000, "`milestones` went from [30000]"),
    (
        lambda g: scheduled(lambda o: lr.StepLR(o, 30_000, g)),
        0.1,
        0.9,
        "90% of its peak, not 10%, at step 30,000",
    ),
    (
        lambda t: scheduled(lambda o: warm_up_then(o, lr.CosineAnnealingLR(o, t))),
        90_000,
        990_000,
        "`T_max` went from 90,000 to 990,000",
    ),
    (lambda m: scheduled(lambda o: lr.CosineAnnealingWarmRestarts(o, 20_000, m)), 1, 2, "`T_mult` went"),
    (lambda t: scheduled(lambda o: lr.ReduceLROnPlateau(o, threshold=t)), 1e-4, 0.1, "`threshold` went"),
    (
        lambda m: scheduled(lambda o: lr.ReduceLROnPlateau(o, threshold_mode=m)),
        "rel",
        "abs",
        "threshold_mode",
    ),
    (
        lambda at: scheduled(lambda o: lr.LambdaLR(o, at)),
        lambda k: 1 - 0.5 * (k > 33_000),
        lambda k: 1 - 0.5 * (k > 33_001),
        "over steps 30,001 to 39,999",
    ),
    (lambda r: by_name(["backbone"], lr=r), 1e-5, 0.1, "from 1e-5 to 0.1 on 12 tensors, `backbone.{0..2}."),
    (
        lambda words: by_name(words, weight_decay=0.0),
        ["bias", "LayerNorm.weight"],
        ["bias"],
        "weight decay went from 0 to 0.1 on 3 tensors, `backbone.{0..2}.LayerNorm.weight`",
    ),
    (lambda e: by_name(["head"], eps=e), 1e-15, 1e-9, "`eps` went from 1e-15 to 1e-9 on 2 tensors"),
    (lambda r: by_name(["no such layer"], lr=r), 0.5, 0.25, "in a group that has no tensors"),
    (
        lambda part: lambda: optim.SGD(Network().get_submodule(part).parameters()),
        "",
        "backbone",
        "`head.weight` and `head.bias` went from trained to left out",
    ),
    (two_optimizers, 1e-3, 1e-2, "AdamW: the learning rate went from 0.001 to 0.01"),
    (hooked, 1.0, 0.01, "from ±1 by value to ±0.01 by value"),
    (lambda t: scheduled(lambda o: EpochScheduler(o, t)), 30, 20, "`decay_t` went from 30 to 20"),
    (lambda g: scheduled(lambda o: [lr.StepLR(o, 9, g)]), 0.5, 0.6, "`gamma` went"),
    (lambda g: scheduled(lambda o: {"scheduler": lr.StepLR(o, 9, g)}), 0.5, 0.6, "`gamma` went"),
    (lambda n: scheduled(lambda o: lambda k: 0.1 * math.exp(-k / n)), 1000, 2000, "`n` went from 1,000"),
    (lambda g: lightning(g, "epoch"), 0.1, 0.2, "at epoch 30"),
    (lambda i: lightning(0.1, i), "epoch", "step", "advanced each epoch, and now each update"),
]


@pytest.mark.thorough
@pytest.mark.parametrize(("make", "old", "new", "phrase"), EDITS, ids=[edit[-1] for edit in EDITS])
def test_an_edit_is_named(make, old, new, phrase):
    before, after = read(make(old)), read(make(new))
    assert not before.stand_in and not before.unread
    found = comparing.differences(before, after)
    assert any(difference.fails and phrase in difference.what for difference in found), found


@pytest.mark.thorough
def test_another_seed_is_no_change():
    recipes = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        recipes.append(read(by_name(["bias"], weight_decay=0.0)))
    assert recipes[0] == recipes[1]


@pytest.mark.parametrize(
    ("function", "first"), [(lambda step: 0.5**step, 0.1), (lambda step: 0.08 * 0.5**step, 0.08)]
)
def test_a_function_of_the_step_gives_a_factor_or_the_rate(function, first):
    (curve,) = outlines.outline(read(lambda: (sgd(), function), Horizon(steps=10))).curves
    assert curve.rates[:2] == pytest.approx([first, first / 2])


def test_a_schedule_with_no_end_says_how_far_it_was_followed():
    recipe = read(scheduled(lambda o: lr.LambdaLR(o, lambda step: 1 / (1 + step // 900_000))), Horizon())
    outline = outlines.outline(recipe)
    assert "followed for 1,000,000 steps, as the recipe states no end" in outline.facts["Schedule"]
    assert outline.curves[0].rates[-1] == 0.05


def test_the_stand_in_is_named_as_a_limit():
    outline = outlines.outline(read(lambda model: optim.SGD(model.parameters())))
    assert "stand-in" in outline.not_checked[0]


@pytest.mark.parametrize(
    ("extra", "phrase"),
    [
        (object(), "a object"),
        (lr.StepLR, "the class StepLR"),
        (lambda a, b: 0, "`<lambda>`"),
        (str, "class str"),
    ],
)
def test_what_cannot_be_driven_is_refused_by_name(extra, phrase):
    with pytest.raises(Failed, match="cannot be driven") as refusal:
        read(lambda: (sgd(), extra))
    assert phrase in str(refusal.value)


_NAME = st.lists(st.sampled_from(["h", "ln_", ".", ".", "0", "1", "2", "3", "10", "007", ","]), max_size=6)


@given(st.sets(_NAME.map("".join), max_size=40))
def test_folded_names_unfold_to_the_same(some):
    assert sorted(name for pattern in names.fold(some) for name in names.unfold(pattern)) == sorted(some)


def test_repeated_layers_fold_into_one_name():
    layers = [f"h.{layer}.experts.{expert}.weight" for layer in (0, 1, 2, 5) for expert in range(64)]
    assert names.fold(layers) == ["h.{0..2,5}.experts.{0..63}.weight"]
