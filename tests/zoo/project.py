"""A user's folder with the toy framework installed, in which commands run and must leave nothing behind."""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from optconform.reports import files

_ZOO = Path(__file__).parent
BASELINE = "optconform-baseline.json"


def eventually(condition):
    """Whether it comes true. The limit is only there to end a test that fails."""
    limit = time.monotonic() + 60
    while not condition() and time.monotonic() < limit:
        time.sleep(0.05)
    return condition()


class Project:
    def __init__(self, folder):
        self.folder, self.site = folder / "project", folder / "site"
        self.out, self.baseline = self.folder / "optconform-out", self.folder / BASELINE
        shutil.copytree(_ZOO.parent / "plugin", self.site, ignore=shutil.ignore_patterns("__pycache__"))
        self.write("unruly.py", (_ZOO / "unruly.py").read_text(encoding="utf-8"))
        self.env = {"PYTHONPATH": str(self.site), "PYTHONUTF8": "1", "STARTED_BY": str(folder)}
        self.env["COLUMNS"] = "1000"  # so that no phrase is wrapped

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text, encoding="utf-8")

    def start(self, *arguments, env=None, **options):
        """Its standard input stays open and silent, as a terminal's does."""
        silent, keyboard = os.pipe()
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "optconform", *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, **self.env, **(env or {})},
            stdin=silent,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            **options,
        )
        os.close(silent)
        process.keyboard = keyboard
        return process

    def finish(self, status, *processes):
        """What they printed, once each has ended cleanly with this status."""
        try:
            printed = "".join(process.communicate(timeout=300)[0] for process in processes)
            assert [process.returncode for process in processes] == [status] * len(processes), printed
            assert "Traceback" not in printed, printed
            assert eventually(lambda: not self.running()), [p.cmdline() for p in self.running()]
        finally:
            for process in processes:
                os.close(process.keyboard)
            for orphan in self.running():
                with contextlib.suppress(psutil.NoSuchProcess):
                    orphan.kill()
        half_written = [path for path in self.folder.rglob(".*.*") if path.is_file()]
        assert not half_written
        return printed

    def run(self, status, *arguments, **options):
        return self.finish(status, self.start(*arguments, **options))

    def running(self):
        """The processes that descend from this project's commands, even if their parent has gone."""
        return [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get("STARTED_BY") == self.env["STARTED_BY"]
        ]

    def hanging_worker(self):
        """Waits until an optimizer of `unruly.py` hangs, and returns its process."""
        assert eventually((self.folder / "hanging").exists)
        return psutil.Process(int((self.folder / "hanging").read_text()))

    def results(self):
        return files.load(self.out / "results.json")

    def rules(self):
        """The momentum rule of each target that was identified."""
        findings = self.results().findings
        return {
            f.target: f.answer for f in findings if (f.trait, f.status) == ("momentum-rule", "identified")
        }
