"""The tool's end of a worker process, and the same interface inside this process."""

import contextlib
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from dataclasses import dataclass
from typing import IO, Any, Protocol

import psutil

from optconform.adapters import wire, worker

from .interpreter import Interpreter


@dataclass
class Failed(Exception):
    """A request that gave no result."""

    stage: str
    """`unsupported`; raised in the `build` or a `step`; or the worker `crashed`, `hung` or was `stopped`."""
    raised: str
    message: str

    def __str__(self) -> str:
        text = re.sub(r"\s+", " ", ": ".join(filter(None, [self.raised, self.message[:2000]])))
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
        self.command = [interpreter.executable, worker.__file__]
        # OpenMP threads that spin while they wait would take the cores of the other workers.
        self.env = {"OMP_WAIT_POLICY": "PASSIVE", **quiet, **interpreter.env, **env}
        self.verbose = verbose
        self.process: subprocess.Popen[bytes] | None = None
        self.closed = False
        self.log: deque[bytes] = deque(maxlen=4)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, request: str, timeout: float, **arguments: Any) -> Any:
        if self.closed:
            raise Failed("stopped", "", "the run was stopped")
        fresh = self.process is None
        process = self.process or self._start()
        assert process.stdin and process.stdout
        late = threading.Event()
        alarm = threading.Timer(timeout, lambda: (late.set(), self._kill()))
        alarm.daemon = True
        alarm.start()
        try:
            if fresh and wire.GREETING not in process.stdout:
                raise EOFError
            wire.send(process.stdin, [request, arguments])
            reply = wire.receive(process.stdout)
        except (EOFError, OSError, ValueError):
            raise self._death(process, timeout if late.is_set() else 0) from None
        finally:
            alarm.cancel()
        return _result(reply)

    def close(self) -> None:
        """Ends the process and all that it started. Safe from any thread."""
        self.closed = True
        self._kill()
        if process := self.process:
            self._reap(process)

    def _start(self) -> subprocess.Popen[bytes]:
        pipe = subprocess.PIPE
        # A session of its own keeps Ctrl-C from the worker, so that only the tool decides what happens.
        self.process = subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, stderr=pipe, env=self.env, start_new_session=True
        )
        self.log.clear()
        self.drain = threading.Thread(target=self._drain, args=[self.process.stderr], daemon=True)
        self.drain.start()
        return self.process

    def _drain(self, stream: Any) -> None:
        with stream:
            while chunk := stream.read1(2**16):
                self.log.append(chunk)
                if self.verbose:
                    sys.stderr.write(chunk.decode(errors="replace"))

    def _kill(self) -> None:
        if (process := self.process) and process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()

    def _reap(self, process: subprocess.Popen[bytes]) -> None:
        process.wait()
        pipes: list[IO[bytes] | None] = [process.stdin, process.stdout]
        for pipe in filter(None, pipes):
            with contextlib.suppress(OSError):
                pipe.close()

    def _death(self, process: subprocess.Popen[bytes], waited: float) -> Failed:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(2)
        self._kill()
        self._reap(process)
        self.drain.join(1)
        self.process, code = None, process.returncode
        if waited:
            return Failed(
                "hung", "", f"no answer in {waited:.0f} s, so the worker was stopped (see --timeout)"
            )
        name = f"{signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exit status {code}"
        last = b"".join(self.log).decode(errors="replace").strip().splitlines()[-1:]
        message = f"the worker died: {name}" + "".join(f". Its last output: {line[-200:]}" for line in last)
        return Failed("stopped" if code in (-9, -15) else "crashed", "", message)
