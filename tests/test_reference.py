from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optconform import reference

RULES = ["rule-1", "rule-2", "textbook"]
numbers = st.fractions(-4, 4, max_denominator=12)
shares = st.one_of(st.just(Fraction(0)), st.fractions(0, 1, max_denominator=12))
runs = st.lists(st.tuples(numbers, shares, shares), min_size=1, max_size=12)


def recurrence(rule, theta, gradients, rates, momenta, nesterov=False, dampening=0, decay=0, decoupled=False):
    """The rules as they are printed, a step at a time."""
    v, thetas = 0, []
    for k, (g, eta, alpha) in enumerate(zip(gradients, rates, momenta, strict=True)):
        if decoupled:
            theta = theta * (1 - eta * decay)
        else:
            g = g + decay * theta
        kept = 1 - dampening if k else 1
        if rule == "rule-1":
            v = alpha * v - kept * eta * g
            theta = theta + (alpha * v - eta * g if nesterov else v)
        elif rule == "rule-2":
            v = alpha * v + kept * g
            theta = theta - eta * (g + alpha * v if nesterov else v)
        else:
            v = alpha * v + kept * eta * g
            theta = theta - (eta * g + alpha * v if nesterov else v)
        thetas.append(theta)
    return thetas


@given(st.sampled_from(RULES), numbers, runs, st.booleans(), shares)
def test_closed_forms_equal_the_recurrence_exactly(rule, theta0, run, nesterov, dampening):
    g, lr, alpha = map(list, zip(*run, strict=True))
    options = {"nesterov": nesterov, "dampening": dampening}
    expected = recurrence(rule, theta0, g, lr, alpha, **options)
    assert list(reference.trajectory(rule, theta0, g, lr, alpha, **options)) == expected
    assert list(theta0 - reference.weights(rule, lr, alpha, **options) @ g) == expected
    assert list(reference.step_weights(rule, lr, alpha, **options) @ g) == list(-np.diff([theta0, *expected]))


@given(st.lists(shares, min_size=4, max_size=4), shares)
def test_the_published_weights(lr, a):
    e1, e2, e3, e4 = lr
    assert list(reference.weights("rule-1", lr, a)[3]) == [
        e1 + a * e1 + a**2 * e1 + a**3 * e1,
        e2 + a * e2 + a**2 * e2,
        e3 + a * e3,
        e4,
    ]
    assert list(reference.weights("rule-2", lr, a)[3]) == [
        e1 + a * e2 + a**2 * e3 + a**3 * e4,
        e2 + a * e3 + a**2 * e4,
        e3 + a * e4,
        e4,
    ]


@given(runs, shares)
def test_the_rules_coincide_at_a_constant_rate(run, lr):
    g, _, alpha = zip(*run, strict=True)
    one, two = (reference.trajectory(rule, Fraction(0), g, lr, alpha) for rule in RULES[:2])
    assert list(one) == list(two)


@given(st.sampled_from(RULES), runs, st.booleans(), st.booleans())
def test_weight_decay(rule, run, nesterov, decoupled):
    g, lr, alpha = zip(*run, strict=True)
    expected = recurrence(rule, Fraction(1), g, lr, alpha, nesterov, 0, Fraction(1, 8), decoupled)
    g, lr, alpha = np.array([g, lr, alpha], float)
    found = reference.trajectory(
        rule, 1, g, lr, alpha, nesterov=nesterov, weight_decay=1 / 8, decoupled=decoupled
    )
    np.testing.assert_allclose(found, np.array(expected, float), rtol=0, atol=1e-11)


@given(st.lists(shares, min_size=1, max_size=8), shares)
def test_rule_1_stores_the_look_ahead_point(lr, alpha):
    start = np.array([Fraction(1)])
    _, points = reference.look_ahead(start, lambda theta: 3 * theta, lr, alpha)
    gradients = 3 * np.vstack([start, points[:-1]])
    assert (reference.trajectory("rule-1", start, gradients, lr, alpha, nesterov=True) == points).all()


@pytest.mark.parametrize("shape", [(20_000, 8), (300, 255), (5, 70_000), (7, 2, 3)])
@pytest.mark.parametrize("rule", RULES[:2])
def test_long_and_wide_runs(rule, shape):
    random = np.random.default_rng(0)
    g, theta0 = random.normal(size=shape), random.normal(size=shape[1:])
    lr, alpha = random.uniform(size=(2, shape[0])) * (random.uniform(size=(2, shape[0])) > 0.1)
    expected = recurrence(rule, theta0, g, lr, alpha)
    np.testing.assert_allclose(reference.trajectory(rule, theta0, g, lr, alpha), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"rule": "rule-3"}, "rule-3"),
        ({"gradients": np.ones((3, 4))}, "gradients must have shape"),
        ({"gradients": [[1, 1], [1, np.nan], [1, 1]]}, r"gradients.*\[1, 1\]"),
        ({"theta0": [0, np.nan]}, "theta0"),
        ({"lr": [1, 1]}, "lr"),
        ({"momentum": np.nan}, "momentum"),
    ],
)
def test_bad_input_is_named(change, words):
    good = {"rule": "rule-1", "theta0": [0, 0], "gradients": np.ones((3, 2)), "lr": 0.1, "momentum": 0.9}
    with pytest.raises(ValueError, match=words):
        reference.trajectory(**{**good, **change})
