"""The source of torch training loops, written in the ways that people write them."""

from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples" / "torch"
BARE, EPOCHS, GAN = ((EXAMPLES / f"{name}.py").read_text() for name in ("bare_loop", "per_epoch", "gan"))
BARE = BARE.replace("100_000", "20_000").replace("range(3)", "range(2)")
START = """
import copy, itertools, math, sys, time, torch
from torch import nn
from torch.optim import lr_scheduler
model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
loader = torch.utils.data.DataLoader(torch.randn(80, 4), batch_size=8)
def learn(x=None):
    optimizer.zero_grad()
    loss = model(torch.randn(8, 4) if x is None else x).square().mean()
    loss.backward()
    return loss
"""
PLAIN = (
    START
    + """
scheduler = lr_scheduler.StepLR(optimizer, 300, gamma=0.1)
for step in range(1000):
    learn()
    optimizer.step()
    scheduler.step()
"""
)
PHASES = (
    START
    + """
scheduler = lr_scheduler.StepLR(optimizer, 7)
loaders = {"train": loader, "val": torch.utils.data.DataLoader(torch.randn(16, 4))}
for epoch in range(25):
    if epoch == 10:
        model[0].requires_grad_(False)
    for phase in ["train", "val"]:
        bar = enumerate(loaders[phase])
        for i, x in bar:
            if phase == "train":
                learn(x); optimizer.step()
        if phase == "train":
            scheduler.step()
"""
)
CALLBACK = (
    START
    + """
class Decay:
    def on_epoch_end(self, epoch):
        if epoch == 30:
            optimizer.param_groups[0]["lr"] /= 10
callbacks = [Decay()]
for epoch in range(50):
    for x in loader:
        learn(x)
        optimizer.step()
    for callback in callbacks:
        callback.on_epoch_end(epoch)
"""
)
IN_TURN = (
    START
    + """
del optimizer
halves = [model[:2], model[2:]]
optimizers = [torch.optim.Adam(half.parameters()) for half in halves]
for step in range(500):
    for half, each in zip(halves, optimizers):
        model.requires_grad_(False).zero_grad()
        half.requires_grad_(True)
        model(torch.randn(8, 4)).sum().backward()
        each.param_groups[0]["lr"] = 0.1 * min(1, (500 - step) / 100)
        each.step()
"""
)
_BODY_AND_HEAD = (
    START
    + """
optimizer, body = torch.optim.SGD(model[2].parameters(), 0.1), torch.optim.Adam(model[:2].parameters())
x = torch.randn(8, 4, requires_grad=True)
"""
)
# Two or three optimizers whose tensors get gradients from the same losses, on purpose.
SHARED_GRADIENTS = [
    _BODY_AND_HEAD + loop
    for loop in (
        """
for step in range(1, 101):
    learn()
    if step % 3 == 0:
        body.step(); body.zero_grad()
    optimizer.step()
""",
        """
for step in range(100):
    learn()
    model[:2](x).sin().mean().backward()
    optimizer.step(); body.step(); body.zero_grad()
""",
        """
for step in range(100):
    model.zero_grad()
    for _ in range(2):
        model[2](x).square().mean().backward()
        model[:2](x).sin().mean().backward()
    optimizer.step(); body.step()
""",
        """
second = nn.Linear(4, 1)
other = torch.optim.SGD(second.parameters(), 0.1)
for step in range(100):
    learn(); optimizer.step()
    second(model[:2](x)).square().mean().backward()
    body.step(); body.zero_grad()
    other.step(); other.zero_grad()
""",
    )
]
CHECKPOINTED = (
    _BODY_AND_HEAD
    + """
from torch.utils.checkpoint import checkpoint
for step in range(100):
    model.zero_grad()
    for _ in range(2):
        loss = model[2](checkpoint(model[:2], x, use_reentrant=True)).square().mean()
        (loss / 2).backward()
    optimizer.step(); body.step()
"""
)
VALIDATED = (
    START.replace("nn.LayerNorm(4)", "nn.Dropout(0.1)")
    + """
@torch.no_grad()
def validate(net):
    net.eval()
    net(torch.randn(8, 4))
    net.train()
for step in range(1, 1000):
    learn()
    optimizer.step()
    if step % 100 == 0:
        validate(model)
"""
)
TESTED_AT_THE_END = VALIDATED.replace("step % 100 == 0", "step == 999")
BY_DATA = (
    START
    + """
for step in range(100):
    loss = learn()
    optimizer.param_groups[0]["lr"] = 0.1 / (1 + loss.item())
    optimizer.step()
"""
)

SCALED = BARE.replace("scaler.update()", "scaler.update(1024.0)")
WARM_UP = (
    START
    + """
model[0].requires_grad_(False)
def train(optimizer, steps):
    for step in range(steps):
        learn()
        optimizer.step()
def switch():
    global optimizer
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
"""
)
FINE_TUNED = WARM_UP + "train(optimizer, 100)\nswitch()\ntrain(optimizer, 900)\n"
_IN_THE_LOOP = "for step in range(1000):\n    {}\n    learn()\n    optimizer.step()\n"

# Each script whose training changes after its first updates, with what must be listed as not checked.
LATER_PHASES = {
    FINE_TUNED: "from `torch.optim.AdamW(model.parameters(), lr=1e-05)` on",
    WARM_UP
    + "train(optimizer, 100)\nmodel.requires_grad_(True)\ntrain(optimizer, 900)": "after the first loop",
    WARM_UP + "train(optimizer, 100)\ndef more():\n    switch()\nmore()": "torch.optim.AdamW(",
    WARM_UP + "for _ in range(2):\n    switch()\n    train(optimizer, 100)": "builds the optimizer again",
    WARM_UP + _IN_THE_LOOP.format("if step == 100: switch()"): "lr=1e-05)` changes once `step == 100`",
    WARM_UP + _IN_THE_LOOP.format("model[0].requires_grad_(step > 100)"): "(step > 100)` changes later",
    WARM_UP
    + "later = torch.optim.Adam(model.parameters())\n"
    + _IN_THE_LOOP.format("if step == 100: optimizer = later"): "another optimizer, Adam",
    WARM_UP
    + """
class Unfreeze:
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 3:
            switch()
train(optimizer, 100)
""": "once `trainer.current_epoch == 3`",
    BARE.replace(
        "scaler.update()", "scaler.update(1.0) if step > 99 else scaler.update()"
    ): "`scaler.update(1.0)`",
}
# What follows its loop only looks like training.
EVALUATED = (
    PLAIN
    + """
model.train(False)
environment, probe = make_environment(), LogisticRegression()
environment.step(model(torch.ones(4)))
probe.fit(features, labels)
scheduler.step()
"""
)

# Each loop, with its updates, how its schedule advances, and its rate at some steps or epochs.
LOOPS = {
    "a function of the epoch": (
        """
def adjust(optimizer, epoch, base):
    lr = base * 0.1 ** (epoch // 30)
    for group in optimizer.param_groups:
        group["lr"] = lr
def train(epoch):
    for i, x in enumerate(loader):
        learn(x)
        optimizer.step()
for epoch in range(90):
    adjust(optimizer, epoch, 0.1)
    train(epoch)
""",
        (900, "epoch", {20: 0.1, 30: 0.01, 60: 0.001}),
    ),
    "drops written in the loop": (
        """
for epoch in range(1, 101):
    if epoch in (41, 81):
        for group in optimizer.param_groups:
            group["lr"] *= 0.5
    for x in loader:
        learn(x)
        optimizer.step()
""",
        (1000, "epoch", {30: 0.1, 40: 0.05, 80: 0.025}),
    ),
    "a fraction of an epoch, with accumulation": (
        """
def adjust(optimizer, epoch):
    for group in optimizer.param_groups:
        group["lr"] = 0.1 * min(1.0, epoch / 4)
def train(loader, epoch):
    total = 0.0
    for i, x in enumerate(loader):
        if i % 2 == 0:
            adjust(optimizer, i / len(loader) + epoch)
        loss = model(x).square().mean()
        if not math.isfinite(loss.item()):
            sys.exit(1)
        total += loss.item()
        (loss / 2).backward()
        if (i + 1) % 2 == 0:
            optimizer.step()
            optimizer.zero_grad()
    return total
for epoch in range(10):
    total = train(loader, epoch)
""",
        (50, "update", {0: 0.0, 10: 0.05, 40: 0.1}),
    ),
    "a class that counts": (
        """
class Noam:
    def __init__(self, optimizer):
        self.optimizer, self.count = optimizer, 0
    def rate(self):
        return 0.1 * min(self.count / 100, (100 / self.count) ** 0.5)
    def step(self):
        self.count += 1
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate()
        self.optimizer.step()
class Trainer:
    def __init__(self):
        self.noam, self.done = Noam(optimizer), 0
    def run(self):
        while self.done < 400:
            learn()
            self.noam.step()
            self.done += 1
Trainer().run()
""",
        (400, "update", {0: 0.001, 399: 0.05}),
    ),
    "a counter that is handed back": (
        """
def train(step):
    for x in loader:
        optimizer.param_groups[0]["lr"] = 0.1 / (1 + step)
        loss = learn(x)
        optimizer.step()
        step += 1
    return loss.item(), step
step = 0
for epoch in range(20):
    loss, step = train(step)
    if loss < 1e-30:
        break
""",
        (200, "update", {4: 0.02, 199: 0.0005}),
    ),
    "two schedulers in turn": (
        """
warm = lr_scheduler.LinearLR(optimizer, 0.5, 1, 10)
decay = lr_scheduler.ExponentialLR(optimizer, 0.5)
for step, x in enumerate(itertools.cycle(loader)):
    learn(x)
    optimizer.step()
    if step < 10:
        warm.step()
    elif step % 100 == 0:
        decay.step()
    if step == 399:
        break
""",
        (400, "update", {0: 0.05, 100: 0.1, 150: 0.05, 399: 0.0125}),
    ),
    "a warm-up inside the first epoch": (
        """
def train(epoch):
    warm = None
    if epoch == 0:
        warm = lr_scheduler.LinearLR(optimizer, 0.1, total_iters=len(loader) - 1)
    for x in loader:
        learn(x)
        optimizer.step()
        if warm is not None:
            warm.step()
scheduler = lr_scheduler.StepLR(optimizer, 3)
for epoch in range(8):
    train(epoch)
    scheduler.step()
""",
        (80, "update", {0: 0.01, 20: 0.1, 30: 0.01, 60: 0.001}),
    ),
    "a plateau": (
        """
scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=9)
for epoch in range(15):
    for x in loader:
        loss = learn(x)
        optimizer.step()
    validation = loss.item()
    scheduler.step(validation)
""",
        (150, "epoch", {10: 0.1, 14: 0.05}),
    ),
    "a table of rates": (
        """
import numpy as np
def run_fold():
    global optimizer
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
    table = np.linspace(0.1, 0.0, 101)
    for epoch in range(10):
        for it, x in enumerate(loader):
            it = len(loader) * epoch + it
            for group in optimizer.param_groups:
                group["lr"] = table[it]
            learn(x)
            optimizer.step()
run_fold()
""",
        (100, "update", {0: 0.1, 50: 0.05}),
    ),
    "a loader that is made in the loop's header": (
        """
scheduler = lr_scheduler.StepLR(optimizer, 20)
for epoch in range(6):
    for x in torch.utils.data.DataLoader(torch.randn(80, 4), batch_size=8):
        learn(x)
        optimizer.step()
        scheduler.step()
""",
        (60, "update", {15: 0.1, 20: 0.01}),
    ),
    "a thousand groups": (
        """
model = nn.Sequential(*(nn.PReLU() for _ in range(1000)))
groups = [{"params": [p], "lr": 0.1 * 0.999**i} for i, p in enumerate(model.parameters())]
optimizer = torch.optim.SGD(groups)
scheduler = lr_scheduler.StepLR(optimizer, 5000)
for step in range(10_000):
    learn()
    optimizer.step()
    scheduler.step()
""",
        (10_000, "update", {4000: 0.1, 5000: 0.01}),
    ),
}
