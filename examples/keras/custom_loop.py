"""A text classifier in a custom loop under `tf.function`, with clipping by hand and a stepped schedule.

Try: optconform run "python examples/keras/custom_loop.py"
"""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

STEPS = 64_000

model = keras.Sequential(
    [
        keras.Input((12,), dtype="int32"),
        layers.Embedding(50, 8, name="tokens"),
        layers.GlobalAveragePooling1D(),
        layers.Dense(8, activation="relu", kernel_regularizer=keras.regularizers.L2(1e-4), name="hidden"),
        layers.Dense(2, name="head"),
    ]
)
schedule = keras.optimizers.schedules.PiecewiseConstantDecay([32_000, 48_000], [0.1, 0.01, 0.001])
optimizer = keras.optimizers.SGD(schedule, momentum=0.9)
cross_entropy = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


@tf.function
def train_step(tokens, labels):
    with tf.GradientTape() as tape:
        loss = cross_entropy(labels, model(tokens, training=True)) + sum(model.losses)
    gradients = tape.gradient(loss, model.trainable_weights)
    gradients, _ = tf.clip_by_global_norm(gradients, 5.0)
    optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
    return loss


for step in range(STEPS):
    tokens = np.random.randint(50, size=(16, 12), dtype="int32")
    loss = train_step(tokens, tokens[:, 0] % 2)
    if step % 1000 == 0:
        print(f"step {step}: loss {loss:.3f}")
        model.save_weights("latest.weights.h5")
