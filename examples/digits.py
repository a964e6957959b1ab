"""Trains one network on scikit-learn's digits in torch, in a naive Keras port and in the generated one.

Run `python examples/digits.py [OUT]`, then open `OUT/report.html`. Needs torch, TensorFlow and scikit-learn.
"""

import runpy
import sys
from pathlib import Path

import keras
import numpy as np
import torch
from recipes import nesterov, network
from sklearn.datasets import load_digits

from optconform.port import api
from optconform.reports.porting import Series, Training

EPOCHS, BATCHES, BATCH = 90, 7, 256


def in_torch(x, y):
    """The parameters before the first epoch and after each, laid out as in Keras; and each epoch's η."""
    torch.manual_seed(0)
    model = network().double()
    optimizer, scheduler = nesterov(model)

    def weights():
        return [param.detach().numpy().T.copy() for param in model.parameters()]

    history, rates = [weights()], []
    for _ in range(EPOCHS):
        rates.append(scheduler.get_last_lr()[0])
        for inputs, labels in zip(torch.tensor(x).split(BATCH), torch.tensor(y).split(BATCH), strict=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            optimizer.step()
        scheduler.step()
        history.append(weights())
    return history, rates


def in_keras(x, y, start, make_optimizer, *callbacks):
    """The parameters after each epoch of `model.fit`."""
    model = keras.Sequential([keras.Input((64,)), keras.layers.Dense(32, "tanh"), keras.layers.Dense(10)])
    model.set_weights(start)
    model.compile(make_optimizer(model), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    history = []
    record = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: history.append(model.get_weights()))
    model.fit(x, y, BATCH, EPOCHS, verbose=0, shuffle=False, callbacks=[*callbacks, record])
    return history


def drift(name, history, original):
    """The relative distance from the original's parameters after each epoch."""
    ours, theirs = (np.array([np.concatenate(w, axis=None) for w in run]) for run in (history, original))
    distances = np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)
    return Series(name, [BATCHES * (epoch + 1) for epoch in range(EPOCHS)], distances.tolist())


def main(out):
    recipe = f"{Path(__file__).with_name('recipes.py')}:nesterov"
    ported = api.port(recipe, "keras", EPOCHS * BATCHES, steps_per_epoch=BATCHES, out=out)

    keras.config.set_floatx("float64")
    keras.config.set_dtype_policy("float64")
    x, y = (part[: BATCHES * BATCH] for part in load_digits(return_X_y=True))
    x = x / 16
    (start, *original), rates = in_torch(x, y)

    # The naive port is a careful one: it has the same numbers, mask and learning rate in each epoch.
    naive = keras.optimizers.SGD(0.1, momentum=0.9, nesterov=True, weight_decay=5e-4)
    naive.exclude_from_weight_decay(var_names=["bias"])
    schedule = keras.callbacks.LearningRateScheduler(lambda epoch: rates[epoch])
    generated = runpy.run_path(str(out / "ported.py"))["nesterov"]
    ported.training = Training(
        f"A 64-32-10 network on scikit-learn's digits, for {EPOCHS} epochs in float64, from the same start "
        "and on the same batches. Drift is the relative distance from the parameters of the run in torch.",
        [
            drift("naive port", in_keras(x, y, start, lambda _: naive, schedule), original),
            drift("generated port", in_keras(x, y, start, generated), original),
        ],
    )
    api.write(ported, out)
    for series in ported.training.drifts:
        print(f"{series.name}: largest drift {max(series.values):.1e}")
    print(f"Report: {out / 'report.html'}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "optconform-out"))
