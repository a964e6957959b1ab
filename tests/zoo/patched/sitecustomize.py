"""With this folder on PYTHONPATH, some built-in optimizers and schedules go wrong as they are imported."""

import functools
import sys
from importlib.machinery import PathFinder


def fused_adam_doubles_eps(module):
    kernel = module._fused_adam
    module._fused_adam = lambda *args, eps, **options: kernel(*args, eps=2 * eps, **options)


def exponential_has_a_floor(module):
    rates = module.ExponentialLR.get_lr
    module.ExponentialLR.get_lr = lambda self: [max(rate, 1e-5) for rate in rates(self)]


def sgd_follows_rule_2(module):
    from keras.src import ops

    def update_step(self, gradient, variable, learning_rate):
        """With a velocity that holds no rate, the step at a rate of 1 only has to be scaled."""
        before = ops.convert_to_tensor(variable) + 0
        step(self, gradient, variable, 1.0)
        variable.assign(before + ops.cast(learning_rate, variable.dtype) * (variable - before))

    step, module.SGD.update_step = module.SGD.update_step, update_step


def momentum_ignores_nesterov(module):
    build = module.MomentumOptimizer.__init__

    @functools.wraps(build)
    def without_nesterov(self, *args, **options):
        build(self, *args, **options)
        self._use_nesterov = False

    module.MomentumOptimizer.__init__ = without_nesterov


def sgd_drops_nesterov(module):
    sgd = module.sgd
    module.sgd = functools.wraps(sgd)(lambda *args, **options: sgd(*args, **{**options, "nesterov": False}))


PATCHES = {
    "torch.optim.adam": fused_adam_doubles_eps,
    "torch.optim.lr_scheduler": exponential_has_a_floor,
    "keras.src.optimizers.sgd": sgd_follows_rule_2,
    "tensorflow.python.training.momentum": momentum_ignores_nesterov,
    "optax._src.alias": sgd_drops_nesterov,
}


class Patcher:
    def find_spec(self, name, path, target=None):
        if name in PATCHES and (spec := PathFinder.find_spec(name, path)):
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), PATCHES[name](module))
            return spec


sys.meta_path.insert(0, Patcher())
