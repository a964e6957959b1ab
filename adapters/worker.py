"""A worker process. It is run as a script, by an interpreter that need not have optconform."""

import sys


def main() -> None:
    if sys.path and sys.path[0] and __file__.startswith(sys.path[0]):
        del sys.path[0]  # this folder, whose `keras.py` and `optax.py` would hide the real ones

    import gc
    import importlib
    import importlib.util
    import os
    import queue
    import signal
    import threading

    # Keep the two pipes private, so that nothing a framework prints or reads can touch them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    gc.set_threshold(200_000)  # importing a framework makes millions of objects that all stay

    package = "_optconform_adapters"
    spec = importlib.util.spec_from_file_location(
        package, os.path.join(os.path.dirname(__file__), "__init__.py")
    )
    assert spec and spec.loader
    sys.modules[package] = importlib.util.module_from_spec(spec)
    wire = importlib.import_module(package + ".wire")
    server = importlib.import_module(package + ".server").Server(in_worker=True)
    inbox: queue.SimpleQueue = queue.SimpleQueue()

    runner = importlib.import_module(package + ".watch.runner") if "--script" in sys.argv else None

    def listen() -> None:
        try:
            while True:
                inbox.put(wire.receive(requests))
        finally:
            if runner:
                runner.undo_after_exit()
            # The tool has gone, so stop even in the middle of a step that hangs, with all that it started.
            if sys.platform != "win32" and os.getpgrp() == os.getpid():
                os.killpg(0, signal.SIGKILL)
            os._exit(0)

    def serve() -> None:
        while True:
            request, arguments = inbox.get()
            wire.send(replies, server.handle(request, arguments))
            if request == "discover":
                gc.freeze()
            elif request == "open":
                gc.collect()  # the last target's graphs and compiled code are few objects, but large

    threading.Thread(target=listen, daemon=True).start()
    replies.write(b"\n" + wire.GREETING)
    replies.flush()
    if runner:
        threading.Thread(target=serve, daemon=True).start()
        runner.obey()
    serve()


if __name__ == "__main__":
    main()
