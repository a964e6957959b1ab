"""Where today's frameworks are known to differ. The expected answers were measured with separate scripts."""
# ruff: noqa: E501  (a trait is one line of a table)

import pytest

COLUMNS = ["torch.optim", "tf.keras.optimizers", "tf_keras.optimizers.legacy", "tf.compat.v1.train", "optax"]
SCHEDULE_COLUMNS = [
    "torch.optim.lr_scheduler",
    "tf.keras.optimizers.schedules",
    "tf.compat.v1.train",
    "optax",
]
OPTIMIZERS = """
= SGD                           SGD              SGD           SGD             MomentumOptimizer  sgd
momentum-rule                   rule-2           rule-1        rule-1          rule-2             rule-2
momentum-rule:cosine            rule-2           rule-1        rule-1          rule-2             rule-2
momentum-rule:one-cycle         rule-2           rule-1        rule-1          rule-2             rule-2
momentum-rule:warm-up,by-scheduler rule-2        rule-1        rule-1          rule-2             rule-2
weight-decay                    coupled          decoupled-before -            -                  -
dampening                       from-step-2      -             -               -                  -
zero-rate                       applied          applied       applied         applied            applied
zero-momentum                   returns          returns       reset           reset              reset
no-gradient                     skipped          skipped       skipped         skipped            raises
sparse-rows                     coast            coast         stand-still     stand-still        inexpressible
hyperparameter-precision        float64          float32       float32         float32            float64
schedule-start                  step-0           step-0        step-0          step-0             step-0
restore                         continues        continues     continues       continues          continues
= Adam                          Adam             Adam          Adam            AdamOptimizer      adam
epsilon                         outside-root     before-correction before-correction before-correction outside-root
weight-decay                    coupled          decoupled-before -            -                  -
= AMSGrad                       Adam             Adam          Adam            -                  amsgrad
amsgrad                         of-raw           of-raw        of-raw          -                  of-corrected
= NAdam                         NAdam            Nadam         Nadam           -                  nadam
momentum-schedule               slow             fast          slow            -                  constant
= Adamax                        Adamax           Adamax        Adamax          -                  adamax
epsilon                         inside-maximum   outside-maximum outside-maximum -                inside-maximum
= RMSprop                       RMSprop          RMSprop       RMSprop         RMSPropOptimizer   rmsprop
epsilon                         outside-root     inside-root   outside-root    inside-root        inside-root
epsilon-with-momentum           outside-root     inside-root   inside-root     inside-root        inside-root
initial-accumulator             0                0             0               1                  0
momentum-rule                   rule-2           rule-1        rule-1          rule-1             rule-1
= Adagrad                       Adagrad          Adagrad       Adagrad         AdagradOptimizer   adagrad
epsilon                         outside-root     inside-root   outside-root    none               inside-root
initial-accumulator             0                0.1           0.1             0.1                0.1
"""
SCHEDULES = """
= piecewise                     MultiStepLR  PiecewiseConstantDecay  piecewise_constant  piecewise_constant_schedule
boundary:piecewise              at-boundary        after-boundary    after-boundary      at-boundary
= cosine                        CosineAnnealingLR  CosineDecay       cosine_decay        cosine_decay_schedule
past-end:cosine                 runs-on            holds             holds               holds
= restarts             CosineAnnealingWarmRestarts CosineDecayRestarts cosine_decay_restarts -
period-multiplier:restarts      1                  2                 2                   -
= warm-up                       -                  CosineDecay       -                warmup_cosine_decay_schedule
warm-up-count:warm-up-cosine    -                  added             -                   included
= one-cycle                     OneCycleLR         -                 -                   cosine_onecycle_schedule
cycle-timing:one-cycle          a-step-early       -                 -                   on-the-step
cycles-momentum:one-cycle       yes                -                 -                   no
= exponential                   ExponentialLR      ExponentialDecay  exponential_decay   exponential_decay
shape:exponential               follows            follows           follows             follows
= polynomial                    PolynomialLR       PolynomialDecay   polynomial_decay    polynomial_schedule
shape:polynomial                follows            follows           follows             follows
= inverse-time                  -                  InverseTimeDecay  inverse_time_decay  -
shape:inverse-time              -                  follows           follows             -
"""


def cells(table, columns):
    for line in table.strip().splitlines():
        first, *words = line.split()
        if first == "=":
            targets = [f"{column}.{name}" for column, name in zip(columns, words[1:], strict=True)]
        else:
            yield from (
                (t, "default", first, word) for t, word in zip(targets, words, strict=True) if word != "-"
            )


@pytest.mark.parametrize(
    ("target", "path", "trait", "answer"),
    [
        *cells(OPTIMIZERS, COLUMNS),
        *cells(SCHEDULES, SCHEDULE_COLUMNS),
        ("tf_keras.optimizers.SGD", "default", "zero-momentum", "reset"),
        ("keras.optimizers.SGD", "torch", "hyperparameter-precision", "float32-rate"),
        ("keras.optimizers.SGD", "jax", "arithmetic", "float32"),
        ("keras.optimizers.Adam", "jax", "path-agreement", "disagrees"),
        ("torch.optim.SGD", "fused", "sparse-rows", "raises"),
    ],
)
def test_cell(optconform_results, target, path, trait, answer):
    found = [f for f in optconform_results.findings if (f.target, f.path, f.trait) == (target, path, trait)]
    found.sort(key=lambda finding: finding.dtype != "float32")
    assert found[0].outcome == answer
    assert found[0].status in ("identified", "unsupported")
