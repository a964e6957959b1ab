"""Users' own targets for Keras, TF v1 and optax."""

import keras


class KerasMomentum(keras.optimizers.Optimizer):
    def __init__(self, learning_rate=0.01, friction=0.9, **options):
        super().__init__(learning_rate, **options)
        self.friction = friction

    def build(self, variables):
        super().build(variables)
        self.velocities = [self.add_variable_from_reference(variable, "velocity") for variable in variables]

    def update_step(self, gradient, variable, learning_rate):
        velocity = self.velocities[self._get_variable_index(variable)]
        self.assign(velocity, self.friction * velocity + keras.ops.convert_to_tensor(gradient))
        self.assign_sub(variable, keras.ops.cast(learning_rate, variable.dtype) * velocity)


def keras_recipe():
    return keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 500), momentum=0.9)


def v1_recipe():
    import tensorflow as tf

    return tf.compat.v1.train.MomentumOptimizer(0.1, 0.9)


def optax_recipe():
    import optax

    sgd = optax.sgd(optax.cosine_decay_schedule(0.1, 500), momentum=0.9)
    return optax.chain(optax.clip_by_global_norm(1.0), sgd)
