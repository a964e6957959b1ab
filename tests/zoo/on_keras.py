"""A correct Keras optimizer and schedule, for `cases.py` to edit."""

import keras
import tensorflow as tf
from keras import ops


class SGD(keras.optimizers.Optimizer):
    def __init__(self, learning_rate=0.01, momentum=0.9, **options):
        super().__init__(learning_rate=learning_rate, **options)
        self.momentum = momentum

    def build(self, variables):
        super().build(variables)
        self.velocities = [self.add_variable_from_reference(variable, "velocity") for variable in variables]

    def update_step(self, gradient, variable, learning_rate):
        velocity = self.velocities[self._get_variable_index(variable)]
        g = ops.cast(tf.convert_to_tensor(gradient), variable.dtype)
        lr, momentum = ops.cast(learning_rate, variable.dtype), ops.cast(self.momentum, variable.dtype)
        self.assign(velocity, momentum * velocity - lr * g)
        self.assign_add(variable, velocity)

    def get_config(self):
        return {**super().get_config(), "momentum": self.momentum}


class Decay(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, initial_learning_rate, decay_steps, decay_rate, staircase=False):
        self.first, self.steps, self.rate, self.stairs = (
            initial_learning_rate,
            decay_steps,
            decay_rate,
            staircase,
        )

    def __call__(self, step):
        periods = ops.cast(step, "float32") / self.steps
        return self.first * ops.power(self.rate, ops.floor(periods) if self.stairs else periods)

    def get_config(self):
        config = {"initial_learning_rate": self.first, "decay_steps": self.steps, "decay_rate": self.rate}
        return {**config, "staircase": self.stairs}
