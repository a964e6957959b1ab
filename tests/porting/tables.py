"""Recipes to port, each the body of a function that builds a small model."""
# ruff: noqa: E501  (a recipe is one line of a table)

HEADS = {
    "torch": """
import math, torch
from torch.optim import *
from torch.optim.lr_scheduler import *

def split(model, test, **own):
    named = list(model.named_parameters())
    return [{"params": [p for n, p in named if not test(n, p)]}, {"params": [p for n, p in named if test(n, p)], **own}]

def make():
    nn = torch.nn
    model = nn.ModuleDict(dict(hidden=nn.Linear(3, 4), norm=nn.LayerNorm(4), output=nn.Linear(4, 2)))
    ps = model.parameters()
""",
    "keras": """
import keras
from keras.optimizers import *
from keras.optimizers.schedules import *

def make():
    layers = [keras.layers.Dense(4, name="hidden"), keras.layers.LayerNormalization(name="norm"), keras.layers.Dense(2, name="output")]
    model = keras.Sequential([keras.Input((3,)), *layers])
    made = optimizer()
    return (model, *made) if isinstance(made, tuple) else (model, made)

def optimizer():
""",
    "v1": """
import tensorflow as tf
train = tf.compat.v1.train

def make():
    step = train.get_or_create_global_step()
""",
    "optax": """
import jax
from optax import *

def where(test):
    return lambda params: jax.tree_util.tree_map_with_path(lambda path, _: test(jax.tree_util.keystr(path)), params)

def make():
    ones = jax.numpy.ones
    dense = lambda a, b: {"kernel": ones((a, b)), "bias": ones(b)}
    return optimizer(), {"hidden": dense(3, 4), "norm": {"scale": ones(4), "bias": ones(4)}, "output": dense(4, 2)}

def optimizer():
""",
}
BIASES = "split(model, lambda n, p: n.endswith('bias'), weight_decay=0)"
CLASSICS = {
    "torch nesterov": f"o = SGD({BIASES}, 0.1, 0.9, nesterov=True, weight_decay=5e-4); return o, LambdaLR(o, lambda e: min(e / 3, 1) * 0.1 ** ((e >= 10) + (e >= 16)))",
    "torch one-cycle": "o = SGD(ps, 0.1, 0.9); return o, OneCycleLR(o, 0.1, total_steps=200)",
    "torch adamw": "o = AdamW(ps, 1e-3, weight_decay=0.05); return o, CosineAnnealingLR(o, 200)",
    "keras nesterov": "o = SGD(PiecewiseConstantDecay([9, 19, 29, 99, 159], [0.0, 0.03, 0.06, 0.1, 0.01, 0.001]), 0.9, True, weight_decay=5e-4); o.exclude_from_weight_decay(var_names=['bias']); return o",
    "keras adamw": "return AdamW(CosineDecay(1e-3, 200), weight_decay=0.05)",
    "v1 adam": "return train.AdamOptimizer(train.cosine_decay(1e-3, step, 200))",
    "optax nesterov": "return chain(add_decayed_weights(5e-4, where(lambda n: 'bias' not in n)), sgd(join_schedules([linear_schedule(0, 0.1, 30), piecewise_constant_schedule(0.1, {70: 0.1, 130: 0.1})], [30]), 0.9, True))",
    "optax one-cycle": "return inject_hyperparams(sgd)(cosine_onecycle_schedule(200, 0.1), join_schedules([linear_schedule(0.95, 0.85, 60), linear_schedule(0.85, 0.95, 140)], [60]))",
    "optax adamw": "return adamw(warmup_cosine_decay_schedule(0, 1e-3, 20, 200), weight_decay=0.05, mask=where(lambda n: 'kernel' in n))",
}
OTHERS = {
    "torch plain": "return SGD(ps, 0.1)",
    "torch constant": "return SGD(ps, 0.1, 0.9)",
    "torch coupled amsgrad": "o = Adam(ps, 1e-3, weight_decay=0.01, amsgrad=True); return o, StepLR(o, 15, 0.5)",
    "torch dampening": "o = SGD(ps, 0.1, 0.9, 0.3, 0.01, maximize=True); return o, ExponentialLR(o, 0.99)",
    "torch groups": "o = AdamW(split(model, lambda n, p: 'output' in n, lr=0.01, betas=(0.8, 0.99), weight_decay=0.1), 1e-3); return o, CosineAnnealingWarmRestarts(o, 30, eta_min=1e-4)",
    "torch frozen": "model.hidden.requires_grad_(False); o = SGD(split(model, lambda n, p: 'norm' in n, lr=0.01), 0.1, 0.9, weight_decay=0.01); return o, SequentialLR(o, [LinearLR(o, 0.1, 1, 20), PolynomialLR(o, 180, 0.9)], [20])",
    "torch adam one-cycle": "o = AdamW(ps); return o, OneCycleLR(o, 0.01, total_steps=200, anneal_strategy='linear', three_phase=True)",
    "torch cyclic": "o = SGD(ps, 0.1, 0.9); return o, CyclicLR(o, 0.001, 0.1, 10, mode='triangular2')",
    "torch no formula": "o = SGD(ps, 0.1, 0.9); return o, LambdaLR(o, lambda k: 1 + math.sin(k * k) / 2)",
    "torch by hand": "from handwritten import Printed; o = Printed(ps, 0.1, 0.8); return o, MultiStepLR(o, [50, 120])",
    "torch two optimizers": "return Adam(model.hidden.parameters()), SGD([*model.norm.parameters(), *model.output.parameters()], 0.1, 0.9)",
    "torch hook": "[p.register_hook(lambda g: g.clamp(-0.01, 0.01)) for p in model.parameters()]; return SGD(ps, 0.1)",
    "keras accumulating": "return SGD(0.1, 0.9, gradient_accumulation_steps=3)",
    "optax accumulating": "return MultiSteps(chain(clip_by_global_norm(0.5), adam(linear_schedule(1e-3, 0, 200))), 2)",
    "optax clipped with frozen": "return chain(clip_by_global_norm(1.0), multi_transform({True: set_to_zero(), False: sgd(0.1)}, where(lambda n: 'hidden' in n)))",
    "optax on the stand-in": "import optax\ndef make(): return optax.chain(optax.clip_by_global_norm(0.25), optax.sgd(0.5, 0.9))",
    "keras adam": "return Adam(InverseTimeDecay(1e-3, 50, 0.5), amsgrad=True)",
    "keras clipvalue": "return SGD(0.1, 0.9, clipvalue=0.5)",
    "keras clipnorm": "return Adam(clipnorm=0.7)",
    "optax clipped": "return chain(clip_by_global_norm(1.0), adamw(cosine_decay_schedule(1e-3, 200)))",
    "keras restarts": "return SGD(CosineDecayRestarts(0.1, 13), 0.9)",
    "keras callback": "return SGD(0.1, 0.9), keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9)",
    "v1 descent": "return train.GradientDescentOptimizer(train.exponential_decay(0.1, step, 15, 0.5, staircase=True))",
    "optax amsgrad": "return amsgrad(polynomial_schedule(1e-3, 1e-5, 2, 150))",
    "optax chained": "return chain(scale_by_adam(), add_decayed_weights(0.1), scale_by_schedule(exponential_decay(1, 100, 0.5)), scale(-1e-3))",
    "optax partition": "return multi_transform({True: set_to_zero(), False: sgd(linear_schedule(0.1, 0, 200), 0.9)}, where(lambda n: 'hidden' in n))",
}
RECIPES = CLASSICS | OTHERS
BY_EPOCH = ("torch nesterov", "keras callback")
