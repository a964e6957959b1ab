"""The frameworks that come with optconform. Nothing here imports one."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Framework:
    """The targets under one prefix, and how to reach them."""

    prefix: str
    module: str
    """The adapter's module in this package, or the path of another package's."""
    needs: tuple[str, ...]
    """What must be importable."""
    install: str
    """What to give pip if it is not."""
    host: str
    """Frameworks with the same host share worker processes."""
    env: dict[str, str] = field(default_factory=dict)
    unused: tuple[str, ...] = ()
    """Packages that it imports only if they are there, for features that are not measured."""
    compiles: bool = False
    """Whether its cases are compiled one by one, so that a target takes longer than the import."""

    @property
    def is_plugin(self) -> bool:
        """Whether another package supplies the adapter."""
        return self.module.endswith(".py")


_DATA = ("pandas", "matplotlib", "sklearn", "scipy", "IPython")
_ON_TF = {"KERAS_BACKEND": "tensorflow"}
_NOT_TF = (*_DATA, "jax", "torch")


def _on_tensorflow(prefix: str, module: str, needs: tuple[str, ...], install: str, host: str) -> Framework:
    return Framework(prefix, module, needs, install, host, _ON_TF, _NOT_TF, compiles=True)


def _keras_on(backend: str, compiles: bool) -> Framework:
    needs, install, env = ("keras", backend), f"keras {backend}", {"KERAS_BACKEND": backend}
    unused = ("tensorflow", "pandas", "matplotlib", "sklearn", "IPython")
    return Framework("keras", "keras.adapter", needs, install, f"keras on {backend}", env, unused, compiles)


FRAMEWORKS = [
    Framework("torch.optim", "pytorch.adapter", ("torch",), "torch", "torch"),
    _on_tensorflow("tf.keras", "keras.adapter", ("tensorflow",), "tensorflow", "tensorflow"),
    _on_tensorflow("tf.compat.v1.train", "tf_v1", ("tensorflow",), "tensorflow", "tensorflow"),
    _on_tensorflow("keras", "keras.adapter", ("keras", "tensorflow"), "keras tensorflow", "tensorflow"),
    _keras_on("jax", compiles=True),
    _keras_on("torch", compiles=False),
    _on_tensorflow("tf_keras", "keras.adapter", ("tf_keras", "tensorflow"), "tf-keras", "tf_keras"),
    Framework("optax", "optax.adapter", ("optax",), "optax", "optax", compiles=True),
    Framework("mlx.optimizers", "mlx", ("mlx",), "mlx[cpu]", "mlx"),
]
OCTAVE = Framework("", "simplenn.adapter", (), "", "octave")


def sharing(folder: str) -> dict[str, str]:
    """The environment in which one run's workers share compiled code. JAX compiles each op for each shape."""
    return {"JAX_COMPILATION_CACHE_DIR": folder, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
