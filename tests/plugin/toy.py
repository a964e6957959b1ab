"""A framework in a few lines of NumPy. With this folder on PYTHONPATH, it and its adapter are installed."""

__version__ = "1.0"


class Optimizer:
    pass


class Momentum(Optimizer):
    def __init__(self, lr=0.01, momentum=0.9):
        self.lr, self.momentum, self.velocities = lr, momentum, {}

    def step(self, params, gradients):
        for index, (param, gradient) in enumerate(zip(params, gradients, strict=True)):
            self.velocities[index] = self.momentum * self.velocities.get(index, 0) - self.lr * gradient
            param += self.velocities[index]
