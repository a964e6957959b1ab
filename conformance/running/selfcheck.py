"""Tells a broken adapter from a nonconforming framework.

The adapter drives its own control, which takes the step θ ← θ − ηg. Nothing of the framework's optimizers is
involved, so whatever goes wrong is the adapter's fault.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from optconform.adapters.frameworks import Framework
from optconform.adapters.scenario import Scenario
from optconform.adapters.server import CONTROL
from optconform.probing import inputs

from .subject import TIMEOUT, Subject
from .workers import Channel, Failed

_PLAIN = Scenario(inputs.dyadic(7, 7), inputs.dyadic(8, 6, 7), lr=np.full(6, 0.25))
CHECKS = {
    "takes a step and reads θ after each": _PLAIN,
    "starts each scenario afresh": _PLAIN,
    "sets the learning rate before each step": replace(_PLAIN, lr=inputs.IMPULSE_RATES),
    "keeps several tensors in order": replace(_PLAIN, shapes=[[2, 2], [3]]),
    "overwrites θ": replace(_PLAIN, thetas=inputs.dyadic(9, 6, 7)),
    "computes in float64 when asked": replace(_PLAIN, theta0=_PLAIN.theta0 + 2.0**-40, dtype="float64"),
}
"""Nothing in these rounds, so the trajectories must be exact."""


def outcomes(framework: Framework, channel: Channel, timeout: float = TIMEOUT) -> Iterator[tuple[str, str]]:
    """Each check, with what went wrong in it or an empty string."""
    try:
        subject = Subject(f"{framework.prefix}.{CONTROL}", channel, [framework], CONTROL, timeout=timeout)
    except Failed as failure:
        yield "has a control", str(failure)
        return
    for name, scenario in CHECKS.items():
        assert scenario.lr is not None
        moves = scenario.lr[:, None] * scenario.gradients
        expected = scenario.theta0 - moves.cumsum(0) if scenario.thetas is None else scenario.thetas - moves
        try:
            theta = subject.play(replace(scenario, path=subject.paths[0].name)).theta
        except Failed as failure:
            yield name, "" if failure.stage == "unsupported" and scenario is not _PLAIN else str(failure)
            if failure.fatal:
                return
            continue
        if theta.shape != expected.shape:
            yield name, f"θ has shape {theta.shape}, not {expected.shape}"
        elif (wrong := np.argwhere(theta != expected)).size:
            k, j = wrong[0]
            yield name, f"after step {k + 1}, coordinate {j} is {theta[k, j]}, not {expected[k, j]}"
        else:
            yield name, ""
