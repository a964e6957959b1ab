"""Optimizers of the toy framework that misbehave as programs, whatever their maths."""

import ctypes
import os
import pathlib
import subprocess
import sys
import threading

import toy


def _before_each_step(action):
    class Unruly(toy.Momentum):
        def step(self, params, gradients):
            action()
            super().step(params, gradients)

    return Unruly


def _raise():
    raise ValueError("no step today \udcff")  # as a file name in another encoding decodes


def _start_a_child():
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])


def _hang():
    _start_a_child()
    pathlib.Path("pid").write_text(str(os.getpid()))
    os.replace("pid", "hanging")
    threading.Event().wait()


def _segfault():
    _start_a_child()
    ctypes.string_at(0)


def _fork_and_die():
    """The fork keeps the worker's pipes open, as the processes of a data loader do."""
    if os.fork():
        os._exit(5)
    threading.Event().wait()


def _flood():
    sys.stdout.write("flood " * 1000)
    os.write(1, b'{"result": null}\n\xff')
    os.write(2, b"flood " * 1000)


Calm = _before_each_step(lambda: None)
Raises = _before_each_step(_raise)
Exits = _before_each_step(lambda: sys.exit(7))
Aborts = _before_each_step(lambda: os._exit(0))
Segfaults = _before_each_step(_segfault)
Forks = _before_each_step(_fork_and_die)
Hangs = _before_each_step(_hang)
HangsOnRequest = _before_each_step(lambda: os.environ.get("HANG") and _hang())
Asks = _before_each_step(input)
Reads = _before_each_step(lambda: sys.stdin.read())
Floods = _before_each_step(_flood)
