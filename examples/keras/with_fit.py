"""An image classifier trained by `fit`, with a warm-up by epoch. It runs on any Keras backend.

Try: optconform run "python examples/keras/with_fit.py"
"""

import argparse

import keras
import numpy as np
from keras import layers

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=30)
parser.add_argument("--lr", type=float, default=1e-3)
parser.add_argument("--weight-decay", type=float, default=0.05)
args = parser.parse_args()

images = np.random.rand(640, 8, 8, 1).astype("float32")
labels = (images.mean(axis=(1, 2, 3)) > 0.5).astype("int32")

model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        layers.Conv2D(4, 3, activation="relu", name="stem"),
        layers.BatchNormalization(name="stem_norm"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(2, name="head"),
    ]
)
optimizer = keras.optimizers.AdamW(args.lr, weight_decay=args.weight_decay, global_clipnorm=1.0)
optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))


def warm_up(epoch, lr, warmup_epochs=3):
    return args.lr * (epoch + 1) / warmup_epochs if epoch < warmup_epochs else lr


callbacks = [
    keras.callbacks.LearningRateScheduler(warm_up),
    keras.callbacks.ReduceLROnPlateau(factor=0.5, patience=4, min_lr=1e-5),
    keras.callbacks.ModelCheckpoint("best.weights.h5", save_best_only=True, save_weights_only=True),
]
model.fit(images, labels, batch_size=32, epochs=args.epochs, validation_split=0.2, callbacks=callbacks)
