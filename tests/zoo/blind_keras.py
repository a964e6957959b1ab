"""A correct Keras optimizer, for `blind.toml` to edit."""

import keras
import tensorflow as tf
from keras import ops


class RMSprop(keras.optimizers.Optimizer):
    def __init__(self, learning_rate=0.001, rho=0.9, momentum=0.0, epsilon=1e-7, centered=False, **options):
        super().__init__(learning_rate=learning_rate, **options)
        self.rho, self.momentum, self.epsilon, self.centered = rho, momentum, epsilon, centered

    def build(self, variables):
        if self.built:
            return
        super().build(variables)
        self.squares = [self.add_variable_from_reference(variable, "square") for variable in variables]
        self.means = [self.add_variable_from_reference(variable, "mean") for variable in variables]
        self.velocities = [self.add_variable_from_reference(variable, "velocity") for variable in variables]

    def update_step(self, gradient, variable, learning_rate):
        index = self._get_variable_index(variable)
        square, mean, velocity = self.squares[index], self.means[index], self.velocities[index]
        g = ops.cast(tf.convert_to_tensor(gradient), variable.dtype)
        lr, rho = ops.cast(learning_rate, variable.dtype), self.rho
        self.assign(square, rho * square + (1 - rho) * g * g)
        spread = ops.convert_to_tensor(square)
        if self.centered:
            self.assign(mean, rho * mean + (1 - rho) * g)
            spread = ops.relu(spread - mean * mean)
        self.assign(velocity, self.momentum * velocity + lr * g / ops.sqrt(spread + self.epsilon))
        self.assign_sub(variable, velocity)

    def get_config(self):
        own = {"rho": self.rho, "momentum": self.momentum, "epsilon": self.epsilon, "centered": self.centered}
        return {**super().get_config(), **own}
