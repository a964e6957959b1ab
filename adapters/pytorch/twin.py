"""A twin in torch, trained through a closure as Lightning trains."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import torch

from ..twin import LAYER_CLASSES, Twin


class TorchTwin(Twin):
    leaves = {("other", "weight"): "weight", ("other", "bias"): "bias"}  # noqa: RUF012

    def build(self) -> None:
        kinds = {path[:-1]: tensor.layer for path, tensor in zip(self.paths, self.tensors)}
        layers: dict[tuple[str, ...], Any] = {}

        def layer(path: tuple[str, ...]) -> Any:
            if path not in layers:
                layers[path] = type(LAYER_CLASSES.get(kinds.get(path, ""), "Layer"), (torch.nn.Module,), {})()
                if path:
                    layer(path[:-1])._modules[path[-1]] = layers[path]  # also under a name such as `train`
            return layers[path]

        self.model, self.params = layer(()), []
        for path, tensor in zip(self.paths, self.tensors):
            self.params.append(
                torch.nn.Parameter(torch.zeros(tensor.shape, dtype=getattr(torch, self.dtype)))
            )
            layer(path[:-1])._parameters[path[-1]] = self.params[-1]

    def start(self, make: Any) -> None:
        self.make, made = make, make(self.model)
        self.optimizer, self.scheduler = made if isinstance(made, tuple) else (made, None)

    def read(self) -> np.ndarray:
        return torch.cat([param.detach().reshape(-1) for param in self.params]).double().numpy()

    def parts(self, vector: np.ndarray) -> list[Any]:
        whole = torch.tensor(vector, dtype=self.params[0].dtype)
        return [part.view(param.shape) for part, param in zip(whole.split(self.sizes), self.params)]

    def seek(self, update: int, batches: int) -> None:
        for state in self.optimizer.state.values():
            if "step" in state:
                state["step"] = state["step"] * 0 + update
        if isinstance(self.scheduler, torch.optim.lr_scheduler.LambdaLR):
            self.scheduler.last_epoch = update * batches - 1  # the others derive each rate from the last
        while self.scheduler and self.scheduler.last_epoch < update * batches:
            self.scheduler.step()

    def step(self, closure: Any = None) -> None:
        self.optimizer.step(closure)
        if self.scheduler:
            self.scheduler.step()

    def train(self, rows: np.ndarray) -> None:
        for row in rows:
            self.step(lambda row=row: self.backward(row))

    def backward(self, row: np.ndarray) -> Any:
        self.optimizer.zero_grad()
        loss = 0
        for index, (param, x) in enumerate(zip(self.params, self.parts(row))):
            if index in self.looked_up:
                ids = torch.arange(len(param)).repeat(2)
                param, x = torch.nn.functional.embedding(ids, param), x[ids] / 2
            loss = loss + (param * x).sum()
        loss.backward()  # type: ignore[attr-defined]
        return loss

    def reload(self) -> None:
        file = io.BytesIO()
        torch.save([part.state_dict() for part in (self.model, self.optimizer, self.scheduler) if part], file)
        file.seek(0)
        self.build()
        self.start(self.make)
        for part, state in zip((self.model, self.optimizer, self.scheduler), torch.load(file)):
            part.load_state_dict(state)

    def sweep(self, thetas: np.ndarray, gradients: np.ndarray, counts: np.ndarray) -> np.ndarray:
        after = np.empty_like(thetas)
        for k, count in enumerate(counts.tolist()):
            if k and count != counts[k - 1] + 1:
                self.seek(count, gradients.shape[1])
            for param, theta in zip(self.params, self.parts(thetas[k])):
                param.data = theta
            for row in gradients[k]:
                for param, g in zip(self.params, self.parts(row)):
                    param.grad = g if param.requires_grad else None
                self.step()
            after[k] = self.read()
        return after


TWIN = TorchTwin
