"""Matches the tensors of two recipes, although their models may name and split them differently."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from optconform.adapters.recipe import Tensor
from optconform.reference.engine import Rule

from .. import grouping
from ..read.original import Original
from ..read.treatments import IdentifiedRule, Treatment, disagreements
from .differences import TensorSetup, TrainingSetup

Treatments = Sequence[Treatment | None]


@dataclass(frozen=True)
class Pairing:
    """What each of two recipes does to each tensor of one model."""

    tensors: Sequence[Tensor]
    first: Treatments
    second: Treatments
    doubt: str = ""


def pair(first: Original, second: Original) -> Pairing:
    """By name or, across frameworks, by applying one recipe's rule for groups to the other's tensors."""
    ours, theirs = first.recipe.tensors, second.recipe.tensors
    by_name = dict(zip((tensor.name for tensor in theirs), second.treatments, strict=True))
    if len(by_name) == len(theirs) and sorted(by_name) == sorted(tensor.name for tensor in ours):
        return Pairing(ours, first.treatments, [by_name[tensor.name] for tensor in ours])
    # A real model says more than the stand-in, so its tensors are the ones to keep.
    if (second.recipe.stand_in or not first.recipe.stand_in) and (carried := _by_group_rule(second, ours)):
        return Pairing(ours, first.treatments, carried)
    if (first.recipe.stand_in or not second.recipe.stand_in) and (carried := _by_group_rule(first, theirs)):
        return Pairing(theirs, carried, second.treatments)
    if carried := _in_order(second, ours):
        return Pairing(ours, first.treatments, carried)
    commonest = _elements(theirs, second.treatments).most_common(1)[0][0]
    doubt = (
        "The groups: the two models differ too much in their names or sizes to say which tensor is which. "
        "B's largest group stands for all of B."
    )
    return Pairing(ours, first.treatments, [commonest] * len(ours), doubt)


def _elements(tensors: Sequence[Tensor], treatments: Treatments) -> Counter[Treatment | None]:
    found: Counter[Treatment | None] = Counter()
    for tensor, treatment in zip(tensors, treatments, strict=True):
        found[treatment] += prod(tensor.shape)
    return found


def _by_group_rule(original: Original, tensors: Sequence[Tensor]) -> Treatments:
    """What a recipe would do to another model's tensors. Nothing if its groups would not have their sizes."""
    distinct = list(dict.fromkeys(original.treatments))
    clauses = grouping.find(original.recipe.tensors, [distinct.index(each) for each in original.treatments])
    groups = [grouping.group_of(clauses or [], tensor) for tensor in tensors]
    carried = [distinct[group] for group in groups if group is not None]
    if len(carried) < len(tensors):
        return []
    # A rule that uses no names holds for a model of any size.
    needs_check = not original.recipe.stand_in and any(clause.phrases for clause in clauses or [])
    if needs_check and _elements(tensors, carried) != _elements(original.recipe.tensors, original.treatments):
        return []
    return carried


def _in_order(original: Original, tensors: Sequence[Tensor]) -> Treatments:
    """Its treatments, if the other model has tensors of the same sizes and roles in the same order."""
    own, other = ([(prod(t.shape), t.role) for t in each] for each in (original.recipe.tensors, tensors))
    return original.treatments if own == other else []


def setups(pairing: Pairing, first: Original, second: Original) -> tuple[TrainingSetup, TrainingSetup]:
    """How each side trains. Where several variants of a rule fit a side, the nearest to the other counts."""
    rules: dict[tuple[IdentifiedRule, IdentifiedRule], tuple[Rule, Rule]] = {}
    settings: dict[tuple[Treatment | None, Treatment | None], list[TensorSetup | None]] = {}
    pairs = list(zip(pairing.first, pairing.second, strict=True))
    for a, b in dict.fromkeys(pairs):
        either = a or b
        if not either:
            settings[a, b] = [None, None]
            continue
        methods = (a or either).method, (b or either).method
        if methods not in rules:
            rules[methods] = _nearest(*methods)
        settings[a, b] = [
            TensorSetup(rule, frozenset(each.method.flags), each.values, original.defaults) if each else None
            for each, rule, original in zip((a, b), rules[methods], (first, second), strict=True)
        ]
    one, other = (
        TrainingSetup([settings[key][side] for key in pairs], each.clipping, each.accumulation, each.averages)
        for side, each in enumerate((first, second))
    )
    return one, other


def _nearest(first: IdentifiedRule, second: IdentifiedRule) -> tuple[Rule, Rule]:
    ours, theirs = min(
        itertools.product(first.fitting, second.fitting), key=lambda pair: disagreements(*pair)
    )
    return Rule(first.family, ours), Rule(second.family, theirs)
