"""The tool's end of a worker process, and the same interface inside this process."""

import contextlib
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from dataclasses import dataclass
from typing import Any, Protocol

import psutil

from optconform.adapters import devices, wire, worker

from .environment import Interpreter


@dataclass
class Failed(Exception):
    """A request that gave no result."""

    stage: str
    """`unsupported`; raised in the `build` or a `step`; or the worker `crashed`, `hung` or was `stopped`."""
    raised: str
    message: str

    def __str__(self) -> str:
        text = re.sub(r"\s+", " ", ": ".join(filter(None, [self.raised, self.message[:2000]])))
        text = text.encode(errors="replace").decode()  # JSON cannot hold a lone surrogate
        return text if len(text) <= 400 else text[:400] + "…"

    @property
    def fatal(self) -> bool:
        return self.stage in ("crashed", "hung", "stopped")


class Channel(Protocol):
    def call(self, request: str, timeout: float, **arguments: Any) -> Any:
        """The result of a method of `adapters.server.Server`. Raises `Failed`."""


def _result(reply: dict[str, Any]) -> Any:
    if "result" not in reply:
        raise Failed(reply["stage"], reply["raised"], reply["message"])
    return reply["result"]


class InProcess:
    """Runs adapters here, for objects that have no name by which a worker could import them."""

    def __init__(self) -> None:
        from optconform.adapters.server import Server

        self.server = Server()

    def call(self, request: str, timeout: float, **arguments: Any) -> Any:
        return _result(self.server.handle(request, arguments))


class Worker:
    """A process that starts at the first request, and again after it has died."""

    def __init__(self, interpreter: Interpreter, env: dict[str, str], verbose: bool = False) -> None:
        quiet = {} if verbose else {"TF_CPP_MIN_LOG_LEVEL": "2"}
        # Python puts the script's real folder on `sys.path`, and the worker must know it to take it off.
        self.command = [interpreter.executable, os.path.realpath(worker.__file__)]
        # OpenMP threads that spin while they wait would take the cores of the other workers.
        self.env = {"OMP_WAIT_POLICY": "PASSIVE", **quiet, **interpreter.env, **devices.ON_CPU, **env}
        self.verbose = verbose
        self.cwd: os.PathLike[str] | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self.closed, self.lock = False, threading.Lock()
        self.log: deque[bytes] = deque(maxlen=4)
        self.drain = threading.Thread()
        """Reads what the running process prints."""
        self.sweeper = threading.Thread()
        """Waits for that process to end."""
        self.deadline = math.inf
        """When the process is killed, unless it has answered."""

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, request: str, timeout: float, **arguments: Any) -> Any:
        with self.lock:
            if self.closed:
                raise Failed("stopped", "", "the run was stopped")
            fresh = self.process is None
            process = self.process or self._start()
        assert process.stdin and process.stdout
        deadline = self.deadline = time.monotonic() + timeout
        try:
            if fresh and wire.GREETING not in process.stdout:
                raise EOFError
            wire.send(process.stdin, [request, arguments])
            reply = wire.receive(process.stdout)
        except (EOFError, OSError, ValueError):
            raise self._death(process, timeout if time.monotonic() > deadline else 0) from None
        finally:
            self.deadline = math.inf
        return _result(reply)

    def close(self) -> None:
        """Ends the process and all that it started. Safe from any thread."""
        with self.lock:
            self.closed = True
        if process := self.process:
            self._end(process)

    def _start(self) -> subprocess.Popen[bytes]:
        pipe = subprocess.PIPE
        try:
            # A session of its own keeps Ctrl-C from the worker, so that only the tool decides what happens.
            self.process = subprocess.Popen(
                self.command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=self.env,
                cwd=self.cwd,
                start_new_session=True,
            )
        except OSError as error:
            raise Failed("stopped", "", f"the worker could not start: {error.strerror}") from None
        self.log.clear()
        self.drain = threading.Thread(target=self._drain, args=[self.process.stderr], daemon=True)
        self.sweeper = threading.Thread(target=_sweep, args=[self.process], daemon=True)
        self.drain.start()
        self.sweeper.start()
        threading.Thread(target=self._enforce_deadlines, args=[self.process], daemon=True).start()
        return self.process

    def _enforce_deadlines(self, process: subprocess.Popen[bytes]) -> None:
        # A timer for each request would start thousands of threads.
        while process.returncode is None:
            if time.monotonic() > self.deadline:
                _kill(process)
            time.sleep(0.1)

    def _drain(self, stream: Any) -> None:
        with stream:
            while chunk := stream.read1(2**16):
                self.log.append(chunk)
                if self.verbose:
                    self._show(chunk.decode(errors="replace"))

    def _show(self, text: str) -> None:
        sys.stderr.write(text)

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        _kill(process)
        self.sweeper.join()
        for pipe in filter(None, [process.stdin, process.stdout]):
            with contextlib.suppress(OSError):
                pipe.close()

    def _death(self, process: subprocess.Popen[bytes], waited: float) -> Failed:
        self.sweeper.join(2)  # it may still be on its way out, with a status that says why
        self._end(process)
        self.drain.join(1)
        self.process, code = None, process.returncode
        if waited:
            message = f"no answer in {round(waited, 1):g} s, so the worker was stopped (see --timeout)"
            return Failed("hung", "", message)
        status = f"{signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exit status {code}"
        return self._ended(status, was_killed=code in (-9, -15))

    def _ended(self, status: str, was_killed: bool) -> Failed:
        """The failure of the request during which the process ended."""
        message = f"the worker died: {status}"
        if lines := b"".join(self.log).decode(errors="replace").strip().splitlines():
            message += f". Its last output: {lines[-1][-200:]}"
        return Failed("stopped" if was_killed else "crashed", "", message)


def _kill(process: subprocess.Popen[bytes]) -> None:
    """Kills a living process and its descendants."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else ():
            with contextlib.suppress(psutil.Error):
                child.kill()
    process.kill()


def _sweep(process: subprocess.Popen[bytes]) -> None:
    """Waits for a worker to end, and kills what it left running, which could also hold its pipes open."""
    process.wait()
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
