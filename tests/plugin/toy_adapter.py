import toy

from optconform.adapters import signatures
from optconform.adapters.base import Adapter, Run, is_a, members
from optconform.adapters.scenario import Info, Path, Unsupported


class ToyRun(Run):
    def __init__(self, target, scenario):
        super().__init__(target, scenario)
        if scenario.dtype not in ("float32", "float64"):
            raise Unsupported("toy has no half precision")
        self.write(scenario.split(scenario.theta0))
        self.optimizer = signatures.construct(target, signatures.with_rate(target, scenario), {})

    def read(self):
        return self.params

    def write(self, tensors):
        self.params = [tensor.astype(self.scenario.dtype) for tensor in tensors]

    def set(self, option, value):
        setattr(self.optimizer, option, value)

    def step(self, gradients):
        self.optimizer.step(self.params, [g.astype(self.scenario.dtype) for g in gradients])


class Descent:
    def __init__(self, lr=1.0):
        self.lr = lr

    def step(self, params, gradients):
        for param, gradient in zip(params, gradients, strict=True):
            param -= self.lr * gradient


class ToyAdapter(Adapter):
    def versions(self):
        return {"toy": toy.__version__}

    def targets(self):
        found = members("toy", toy, [""])
        return {name: made for name, made in found.items() if self.owns(made) and made is not toy.Optimizer}

    def owns(self, thing):
        return is_a(thing, toy.Optimizer)

    def describe(self, target):
        return Info("optimizer", "toy", signatures.options(target), [Path("default")], rate="lr")

    def start(self, target, scenario):
        return ToyRun(target, scenario)

    def control(self):
        return Descent


ADAPTER = ToyAdapter
