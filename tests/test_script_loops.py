"""What is read of real torch loops, and how an edit of one is reported."""

import pytest
from forked import read_scripts
from torch_loops import (
    BARE,
    BY_DATA,
    CALLBACK,
    CHECKPOINTED,
    EPOCHS,
    EVALUATED,
    FINE_TUNED,
    GAN,
    IN_TURN,
    LATER_PHASES,
    LOOPS,
    PHASES,
    PLAIN,
    SCALED,
    SHARED_GRADIENTS,
    START,
    TESTED_AT_THE_END,
    VALIDATED,
)

from optconform.recipes import comparing, outlines

HOOK = "for p in model.parameters():\n    p.register_hook(lambda g: g.clamp(-0.25, 0.25))\nscheduler ="
PER_TENSOR = (
    "    for p in model.parameters():\n        nn.utils.clip_grad_norm_(p, 2.0)\n    optimizer.step()"
)
SWAPPED = "    scheduler.step()\n    optimizer.step()"
PARTLY_CLIPPED = PLAIN.replace(
    "    learn()\n", "    learn()\n    nn.utils.clip_grad_value_(model[0].parameters(), 1)\n"
)
BY_DATA_AND_SCHEDULER = BY_DATA.replace(
    "for step", "scheduler = lr_scheduler.StepLR(optimizer, 50)\nfor step"
)
UNSCALE = "    scaler.unscale_(optimizer)\n"
GAN_CLEARED_LATE = GAN.replace(
    "critic_optimizer.zero_grad()", "critic_optimizer.zero_grad()  # early"
).replace("critic_optimizer.step()", "critic_optimizer.step(); critic_optimizer.zero_grad()")
EVERY_SECOND_STEP = GAN_CLEARED_LATE.replace("step % 3 == 0", "step % 2 == 1")
EDITS = [
    (VALIDATED, "    net.train()\n", "", "stays in eval mode after its first evaluation"),
    (EPOCHS, "    model.train()\n", "    model.eval()\n", "Classifier is trained in eval mode"),
    (
        BARE,
        "    progress =",
        "    if step > 5500:\n        return 0\n    progress =",
        "in steps 5,001 to 6,000",
    ),
    (PLAIN, "    learn()\n", "    learn()\n    model.zero_grad()\n", "so nothing trains"),
    (
        PLAIN,
        "    learn()\n",
        "    if step == 300:\n        accum_steps = 4\n    learn()\n",
        "accum_steps = 4",
    ),
    (PHASES, "optimizer, 7", "optimizer, 8", "`step_size` went from 7 to 8; the learning rate is"),
    (PHASES, "epoch == 10", "epoch == 12", "`model[0].requires_grad_(False)` changes once `epoch == 12`"),
    (CALLBACK, "epoch == 30", "epoch == 40", "the code that sets the learning rate changed"),
    (IN_TURN, "/ 100", "/ 200", "Adam 2: under the loop, the learning rate is 50%"),
    (EPOCHS, "        average.update_parameters(model)\n", "", "`each_update` went from True to False"),
    (BARE, "args.steps - args.warmup)", "2 * args.steps)", "the learning rate is"),
    (BARE, "default=2_000", "default=1_000", "`args.warmup` went from 2,000 to 1,000"),
    (BARE, "p.ndim >= 2]", "p.ndim == 2][1:]", "`embed.weight` went from trained to left out"),
    (BARE, '"weight_decay": 0.0', '"weight_decay": 0.0, "eps": 1e-15', "`eps` went from 1e-8 to 1e-15 on"),
    (BARE, "parameters(), 1.0)", "parameters(), 0.01)", "global norm of 1 to a global norm of 0.01"),
    (BARE, "parameters(), 1.0)", "parameters(), 1.0, 'inf')", "global inf-norm of 1"),
    (BARE, "ACCUMULATION = 4", "ACCUMULATION = 1", "accumulation went from 4 to 1"),
    (BARE, "loss / ACCUMULATION", "loss", "no longer divided by the 4"),
    (CHECKPOINTED, "loss / 2", "loss", "no longer divided by the 2"),
    (BARE, "1 - 0.999", "1 - 0.9999", "`decay` went from 0.999 to 0.9999"),
    (BARE, UNSCALE, "", "clipped before they are unscaled"),
    (BARE, "    optimizer.zero_grad()\n", "", "never cleared"),
    (BARE, 'GradScaler("cpu")', 'GradScaler("cpu", enabled=False)', "loss scaling went from GradScaler"),
    (BARE, "scaler.update()", "scaler.update(1024.0)", "to GradScaler with a fixed scale"),
    (SCALED, "1024.0", "128.0", "`new_scale` went from 1024 to 128"),
    (FINE_TUNED, "lr=1e-5", "lr=1e-3", "lr=0.001)` on"),
    (FINE_TUNED, "\nswitch()\ntrain(optimizer, 900)", "", "a later phase was edited or removed"),
    (EPOCHS, "[30, 60]", "[20, 60]", "`milestones` went from [30, 60] to [20, 60]"),
    (EPOCHS, '"lr": 1e-5', '"lr": 0.1', "learning rate went from 1e-5 to 0.1 on 8 tensors, `backbone."),
    (EPOCHS, "        scheduler.step()\n", "", "MultiStepLR is never stepped"),
    (EPOCHS, "EPOCHS = 90", "EPOCHS = 50", "length went from 90 epochs"),
    (
        EPOCHS,
        "    for epoch in",
        "    model.head = nn.Linear(8, 10)\n    for epoch in",
        "no longer the model's",
    ),
    (
        EPOCHS,
        "    groups = [",
        "    model.backbone.requires_grad_(False)\n    groups = [",
        "trained to frozen",
    ),
    (GAN, "lr=5e-5", "lr=5e-4", "RMSprop: the learning rate went from 5e-5 to 0.0005"),
    (GAN, "step % 3", "step % 5", "once every 3 updates, and now steps once every 5 updates"),
    (
        GAN_CLEARED_LATE,
        "    critic_optimizer.zero_grad()  # early\n",
        "",
        "RMSprop also steps on the gradients",
    ),
    (EVERY_SECOND_STEP, "    critic_optimizer.zero_grad()  # early\n", "", "another optimizer's loss left"),
    (GAN, "        generator_optimizer.step()\n", "", "Adam took no step"),
    (PLAIN, "    optimizer.step()\n    scheduler.step()", SWAPPED, "stepped before the optimizer"),
    (PARTLY_CLIPPED, "model[0]", "model[2]", "`0.bias` to ±1 by value on 2 tensors, `2.weight`"),
    (BY_DATA_AND_SCHEDULER, "StepLR(optimizer, 50)", "MultiStepLR(optimizer, [9])", "went from StepLR"),
    (PLAIN, "scheduler =", HOOK, "from none to ±0.25 by value"),
    (PLAIN, "    optimizer.step()", PER_TENSOR, "a norm of 2 for each tensor"),
    (PLAIN, "torch.optim.SGD(", "torch.optim.RMSprop(", "the optimizer went from SGD to RMSprop"),
]
HARMLESS = [
    (TESTED_AT_THE_END, "    net.train()\n", ""),
    (VALIDATED, "validate(model)", "validate(copy.deepcopy(model))"),
    (BARE, "model = LanguageModel()", "torch.manual_seed(7)\nmodel = LanguageModel()"),
    (BARE, "loss / ACCUMULATION", "(loss + loss * float('inf' if step == 1 else 0)) / ACCUMULATION"),
    (BARE, "learning_rate(", "rate_at("),
    (BARE, "VOCABULARY, WIDTH, CONTEXT = 64", "VOCABULARY, WIDTH, CONTEXT = 65"),
    (EPOCHS, "640", "100"),
    (EPOCHS, "SGD(groups,", "SGD(groups[::-1],"),
    (GAN, "critic", "discriminator"),
    (PLAIN, "optimizer.zero_grad()", "model.zero_grad(set_to_none=False)"),
]
SOUND = [BARE, EPOCHS, GAN, GAN_CLEARED_LATE, *SHARED_GRADIENTS, PLAIN, IN_TURN, SCALED, EVALUATED]
SLIGHT_AND_GRAVE = BARE.replace("parameters(), 1.0)", "parameters(), 0.01)").replace(
    '"weight_decay": 0.1', '"weight_decay": 0.11'
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """The recipe of each script that is used here, by its source."""
    edited = [base.replace(old, new) for base, old, new, *_ in EDITS + HARMLESS]
    loops = [START + source for source, _ in LOOPS.values()]
    bases = {base for base, *_ in EDITS + HARMLESS}
    sources = [
        *sorted(bases),
        *LATER_PHASES,
        *SOUND,
        SLIGHT_AND_GRAVE,
        BY_DATA,
        BY_DATA + "\n",
        *edited,
        *loops,
    ]
    recipes = read_scripts(tmp_path_factory.mktemp("loops"), {source: source for source in sources})

    def recipe(source):
        assert not isinstance(recipes[source], str), recipes[source]
        return recipes[source]

    return recipe


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_is_followed_to_its_end(read, name):
    source, (updates, advances, rates) = LOOPS[name]
    recipe = read(START + source)
    (optimizer,) = recipe.optimizers
    assert (recipe.unread, recipe.mistakes) == ([], [])
    assert (recipe.updates, optimizer.advances) == (updates, advances)
    curve = outlines.outline(recipe).curves[0]
    found = dict(zip(curve.steps, curve.rates, strict=True))
    assert {step: found[step] for step in rates} == pytest.approx(rates, rel=1e-6)


@pytest.mark.parametrize(("base", "old", "new", "phrase"), EDITS, ids=[edit[-1] for edit in EDITS])
def test_an_edit_is_named(read, base, old, new, phrase):
    found = comparing.differences(read(base), read(base.replace(old, new)))
    assert any(difference.fails and phrase in difference.what for difference in found), found


def test_the_setting_that_moved_furthest_comes_first(read):
    first, second = (each.what for each in comparing.differences(read(BARE), read(SLIGHT_AND_GRAVE)))
    assert first.startswith("gradient clipping") and second.startswith("weight decay")


@pytest.mark.parametrize(("base", "old", "new"), HARMLESS, ids=[edit[-1] for edit in HARMLESS])
def test_seeds_data_and_spelling_raise_no_alarm(read, base, old, new):
    assert old in base
    found = comparing.differences(read(base), read(base.replace(old, new)))
    assert not [difference.what for difference in found if difference.fails]


@pytest.mark.parametrize("source", SOUND, ids=range(len(SOUND)))
def test_a_sound_loop_has_no_mistake_and_nothing_unread(read, source):
    assert (read(source).mistakes, read(source).unread) == ([], [])


@pytest.mark.parametrize("source", LATER_PHASES, ids=LATER_PHASES.values())
def test_a_later_phase_is_listed_as_not_checked(read, source):
    outline = outlines.outline(read(source))
    (phrase,) = outline.not_checked
    assert LATER_PHASES[source] in phrase
    assert outline.facts["Read from"] == "the script's first 5 updates"


def test_a_rate_that_follows_the_data_is_said_to_be_unchecked_and_raises_no_alarm(read):
    (phrase,) = read(BY_DATA).unread
    assert "learning rate" in phrase and "loss.item()" in phrase
    assert not comparing.differences(read(BY_DATA), read(BY_DATA + "\n"))
