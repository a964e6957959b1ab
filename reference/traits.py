"""Every trait: a question, and what each of its answers means. The first answer is the plainest."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Trait:
    """A question with named answers."""

    question: str
    answers: dict[str, str]
    needs: str = ""
    """The hyperparameter or event without which the answer makes no difference."""
    shared: bool = False
    """Whether every family of optimizers has it."""
    faults: tuple[str, ...] = ()
    """The answers that no framework intends."""


_EPSILON = {
    "outside-root": "divides by √v̂ + ε",
    "inside-root": "divides by √(v̂ + ε)",
    "before-correction": "divides by (√v + ε)/√(1 − β₂ᵗ)",
    "inside-maximum": "divides by u, where u ← max(β₂u, |g| + ε)",
    "outside-maximum": "divides by u + ε, where u ← max(β₂u, |g|)",
    "none": "has no ε that can be set",
}

TRAITS = {
    "momentum-rule": Trait(
        "Is the learning rate kept inside the velocity, or applied outside it?",
        {"rule-1": "v ← αv − ηg; θ ← θ + v", "rule-2": "v ← αv + g; θ ← θ − ηv"},
        "momentum",
    ),
    "nesterov": Trait(
        "What does the Nesterov option do?",
        {"stored": "v ← αv + u, then moves by u + αv", "ignored": "the option has no effect: it moves by v"},
        "nesterov",
        faults=("ignored",),
    ),
    "dampening": Trait(
        "From which step does dampening τ apply?",
        {
            "from-step-2": "v₁ = g₁, then v ← αv + (1 − τ)g",
            "from-step-1": "v ← αv + (1 − τ)g at every step",
            "ignored": "τ has no effect: v ← αv + g",
        },
        "dampening",
        faults=("ignored",),
    ),
    "zero-rate": Trait(
        "What happens in a step at η = 0?",
        {"applied": "the rule runs as usual, with η = 0", "skipped": "θ and the velocity stay as they are"},
        "zero-rate",
    ),
    "zero-momentum": Trait(
        "What happens to the velocity when α goes to 0 and back?",
        {"reset": "the old velocity is forgotten", "returns": "the old velocity returns"},
        "zero-momentum",
    ),
    "hyperparameter-precision": Trait(
        "With float64 parameters, how precisely are η and α kept?",
        {
            "float64": "η and α stay in float64",
            "float32": "η and α are rounded to float32",
            "float32-rate": "η is rounded to float32, and α stays in float64",
        },
        "decimals",
    ),
    "epsilon": Trait("Where does ε go?", _EPSILON, "no-momentum"),
    "epsilon-with-momentum": Trait("Where does ε go when momentum is on?", _EPSILON, "momentum"),
    "bias-correction": Trait(
        "Which moments are corrected for starting at zero?",
        {
            "both": "m̂ = m/(1 − β₁ᵗ), v̂ = v/(1 − β₂ᵗ)",
            "none": "m̂ = m, v̂ = v",
            "first-moment": "m̂ = m/(1 − β₁ᵗ), v̂ = v",
            "second-moment": "m̂ = m, v̂ = v/(1 − β₂ᵗ)",
        },
    ),
    "amsgrad": Trait(
        "Does AMSGrad take its maximum before or after bias correction?",
        {
            "of-raw": "v̂ = max(v₁ … v_t)/(1 − β₂ᵗ)",
            "of-corrected": "v̂ = max(v_i/(1 − β₂ⁱ)) over i ≤ t",
            "ignored": "no maximum is taken: v̂ = v/(1 − β₂ᵗ)",
        },
        "amsgrad",
        faults=("ignored",),
    ),
    "momentum-schedule": Trait(
        "How does NAdam's momentum μ grow?",
        {"slow": "μ = β₁(1 − ½·0.96^(0.004t))", "fast": "μ = β₁(1 − ½·0.96ᵗ)", "constant": "μ = β₁"},
    ),
    "initial-accumulator": Trait(
        "Where does the accumulator of g² start by default?",
        {"0": "v₀ = 0", "0.1": "v₀ = 0.1", "1": "v₀ = 1"},
        "no-initial",
    ),
    "weight-decay": Trait(
        "How is weight decay λ applied?",
        {
            "coupled": "g ← g + λθ",
            "decoupled-before": "θ ← θ(1 − ηλ), before the step",
            "decoupled-after": "θ ← θ(1 − ηλ), after the step",
            "decoupled-unscaled": "θ ← θ(1 − λ), before the step",
            "ignored": "λ has no effect",
        },
        "weight_decay",
        shared=True,
        faults=("ignored",),
    ),
    "no-gradient": Trait(
        "What happens to a parameter that gets no gradient in a step?",
        {"skipped": "it and its state stay as they are", "as-zero": "it is updated with g = 0"},
        "missing",
        shared=True,
    ),
    "step-count": Trait(
        "Does t advance for a parameter that gets no gradient?",
        {"per-tensor": "each tensor counts its own steps", "shared": "all tensors share one t"},
        "missing",
    ),
    "sparse-rows": Trait(
        "What happens to the rows that a sparse gradient leaves out?",
        {"coast": "they are updated with g = 0", "stand-still": "they and their state stay as they are"},
        "absent",
        shared=True,
    ),
    "sparse-repeats": Trait(
        "What happens when a sparse gradient names a row several times?",
        {
            "summed": "the slices are added first, as in a dense gradient: g² = (Σ slices)²",
            "squared-apart": "the slices of a repeated row are squared one by one: g² = Σ slices²",
        },
        "repeats",
        faults=("squared-apart",),
    ),
    "overflow-step": Trait(
        "What does loss scaling do with an infinite gradient?",
        {"skipped": "θ and the state stay as they are"},
        "overflow",
        shared=True,
    ),
    "overflow-count": Trait(
        "Does t advance in a step that loss scaling skips?",
        {"uncounted": "the skipped step leaves t as it is", "counted": "the skipped step advances t"},
        "overflow",
    ),
    "restore": Trait(
        "What happens after a save and restore?",
        {"continues": "the run goes on as if never stopped", "restarts": "the optimizer's state is lost"},
        "restored",
        shared=True,
        faults=("restarts",),
    ),
    "schedule-start": Trait(
        "Which step of a schedule does the first update use?",
        {
            "step-0": "update k uses η(k − 1)",
            "step-1": "update k uses η(k)",
            "lags": "update k uses η(k − 2)",
        },
        "scheduled",
        shared=True,
    ),
    "look-ahead": Trait(
        "On a quadratic, is its Nesterov the textbook method that takes the gradient at θ + αv?",
        {
            "equals-textbook": "its θ is the textbook's look-ahead point θ + αv",
            "differs": "it follows the stored form, which here is another method",
        },
    ),
    "arithmetic": Trait(
        "With float64 parameters, how precise is the step?",
        {"float64": "exact to float64 rounding", "float32": "some part of it is only as precise as float32"},
    ),
    "inputs": Trait(
        "Does a step leave its gradient as it was?",
        {"untouched": "the gradient is only read", "overwritten": "the step writes into the gradient"},
        faults=("overwritten",),
    ),
    "confirmation": Trait(
        "Does the rule that the other answers name predict a run with everyday values?",
        {"confirmed": "every step matches, up to rounding"},
    ),
    "family": Trait("Which family of update rules does it follow?", {}),
    "default": Trait("What is the option's value when none is given?", {}),
    "recording": Trait("Which steps does it take?", {}),
    "law": Trait(
        "Do two runs that must agree, whatever the algorithm, take the same steps?",
        {"holds": "they agree", "broken": "they differ by more than rounding and chance explain"},
        faults=("broken",),
    ),
    "path-agreement": Trait(
        "Does this path compute what the target's first path does?",
        {"agrees": "the same answers and recordings", "disagrees": "the result depends on the path"},
        faults=("disagrees",),
    ),
    "shape": Trait(
        "Does the schedule follow this closed form?",
        {"follows": "every learning rate matches, up to rounding"},
    ),
    "cycles-momentum": Trait(
        "Does the schedule also set the momentum?",
        {"no": "it sets only the rate", "yes": "it overwrites the optimizer's momentum at each step"},
    ),
    "staircase": Trait(
        "Does the rate fall at every step, or in stairs?",
        {"smooth": "the exponent or divisor uses t/T", "stairs": "the exponent or divisor uses ⌊t/T⌋"},
    ),
    "boundary": Trait(
        "At which step does a piecewise schedule switch?",
        {"at-boundary": "the new rate holds for t ≥ b", "after-boundary": "the new rate holds for t > b"},
    ),
    "past-end": Trait(
        "What does the schedule do past its end?",
        {"holds": "t is capped at T", "runs-on": "the formula goes on, so a cosine rises again"},
    ),
    "period-multiplier": Trait(
        "By default, how does the period grow at each restart?",
        {"1": "every period is T", "2": "the periods are T, 2T, 4T …"},
    ),
    "warm-up-count": Trait(
        "Is the warm-up W counted in the decay steps T?",
        {"included": "the decay lasts T − W steps", "added": "the decay lasts T steps, after W"},
    ),
    "cycle-timing": Trait(
        "When does one cycle of T steps peak and end?",
        {
            "on-the-step": "peaks at t = pT, ends at t = T",
            "a-step-early": "peaks at t = pT − 1, ends at t = T − 1",
        },
    ),
}
