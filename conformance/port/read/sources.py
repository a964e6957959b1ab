"""Opens what is to be ported or compared: a script, a function, or a built-in optimizer at its defaults."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

from optconform.adapters.recipe import DEFAULT_STEPS, Group, Horizon, Optimizer, Recipe, Tensor
from optconform.adapters.scenario import REQUIRED
from optconform.errors import BadInput, CannotMeasure
from optconform.recipes import command, opening
from optconform.running import interpreter, selection
from optconform.running.settings import Settings
from optconform.running.subject import LOAD, Subject
from optconform.running.workers import Failed, Worker

WITHOUT_SCHEDULE = 1000
"""The length of a run in which nothing depends on the step."""
_USUAL_RATE = 1e-3
_STAND_IN = [
    Tensor("hidden.weight", [2, 2], "float32", "linear", "weight"),
    Tensor("hidden.bias", [2], "float32", "linear", "bias"),
    Tensor("norm.weight", [2], "float32", "norm", "weight"),
    Tensor("norm.bias", [2], "float32", "norm", "bias"),
    Tensor("output.weight", [2, 2], "float32", "linear", "weight"),
    Tensor("output.bias", [2], "float32", "linear", "bias"),
]


@dataclass(frozen=True)
class Source:
    """A recipe, with the open miniature of each optimizer and the tensors that those stand for."""

    recipe: Recipe
    subjects: Sequence[Subject | None]
    miniatures: Sequence[Sequence[int]]

    @property
    def versions(self) -> dict[str, str]:
        own = {name: version for each in self.subjects if each for name, version in each.versions.items()}
        return self.recipe.versions or own


def check_target(target: str) -> None:
    """Refuses what cannot be one recipe, before anything slow has started."""
    if command.is_script(target):
        return
    command.refuse_other_commands(target)
    if "*" in target or target.endswith(".m"):
        raise BadInput(f"{target} is not one script, function or optimizer.")
    selection.check_spelling([target], selection.frameworks(), [])


@contextlib.contextmanager
def opened(
    target: str, settings: Settings, steps: int | None, steps_per_epoch: int | None
) -> Iterator[Source]:
    """The target, for as long as its worker lives."""
    if not command.is_script(target) and not selection.is_own(target):
        with _built_in(target, settings) as source:
            yield source
        return
    with opening.opened(target, settings, Horizon(steps or 0, steps_per_epoch or 0)) as live:
        yield Source(live.recipe, live.subjects, live.miniatures)


@contextlib.contextmanager
def _built_in(name: str, settings: Settings) -> Iterator[Source]:
    known = selection.frameworks()
    python = interpreter.find(settings.python, settings.requirements, {n for f in known for n in f.needs})
    hosts, problems, _ = selection.plan([name], known, python)
    if problems:
        raise CannotMeasure(problems[0])
    framework = hosts[0].frameworks[0]
    with Worker(python, framework.env, settings.verbose) as worker:
        try:
            names = worker.call("discover", LOAD * settings.timeout, framework=asdict(framework))
            if name not in names:
                raise selection.unmatched(name, names)
            subject = Subject(name, worker, [framework], timeout=settings.timeout)
        except Failed as failure:
            raise CannotMeasure(f"Could not load {name}: {failure}") from None
        yield at_defaults(subject)


def at_defaults(subject: Subject) -> Source:
    """A built-in optimizer on the stand-in model. If it has no default learning rate, it gets a usual one."""
    info = subject.info
    if info.kind != "optimizer" or not info.rate:
        raise BadInput(
            f"{subject.name} is not an optimizer with a learning rate. Put it in a function of yours."
        )
    options = {"lr" if name == info.rate else name: value for name, value in info.options.items()}
    if needed := [name for name, value in options.items() if value == REQUIRED and name != "lr"]:
        raise BadInput(f"{subject.name} has no default for `{needed[0]}`. Build it in a function of yours.")
    if not isinstance(options["lr"], float):
        options["lr"] = _USUAL_RATE
    every = list(range(len(_STAND_IN)))
    recipe = Recipe(
        info.framework, _STAND_IN, [Optimizer(subject.name, [Group(every, options)])], stand_in=True
    )
    return Source(recipe, [subject], [every])


def epoch_length(recipe: Recipe, given: int | None) -> int:
    """The updates in an epoch; 1 where it does not matter."""
    length = given or recipe.loop.steps_per_epoch
    # The learning rates of a schedule that follows a metric come from a log, which says when they change.
    schedules = [each.schedule for each in recipe.optimizers if not each.schedule.follows_metric]
    by_epoch = [schedule for schedule in schedules if schedule.advances == "epoch"]
    if by_epoch and not length:
        name = by_epoch[0].parts[0].name if by_epoch[0].parts else "The schedule"
        raise BadInput(f"{name} advances once an epoch. Say how long one is with --steps-per-epoch.")
    return length or 1


def stated_length(recipe: Recipe, epoch: int) -> int:
    """The updates in the run, or 0 if the recipe does not say."""
    return recipe.loop.updates or (recipe.loop.epochs * epoch if epoch > 1 else 0)


def followed_length(recipe: Recipe, epoch: int) -> int:
    """The updates for which the schedule was followed, in a run that states no length."""
    followed = [
        len(curve) * (epoch if each.schedule.advances == "epoch" else 1)
        for each in recipe.optimizers
        for curve in each.schedule.curves
    ]
    return min(*followed, DEFAULT_STEPS) if followed else WITHOUT_SCHEDULE


def length_without_schedule(recipe: Recipe) -> int:
    """The length to assume for a run that does not state one. Only a run without a schedule has any."""
    if any(each.schedule.curves or each.schedule.parts for each in recipe.optimizers):
        raise BadInput(
            "The recipe does not say how long its run is. Give the number of updates with --steps."
        )
    return WITHOUT_SCHEDULE
