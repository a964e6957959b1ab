"""Prints known-faults.md from results files, once each broken law has been confirmed by its own script.

python docs/known_faults.py RESULTS...

A file's scripts run in this interpreter, or in the one after an `=`, as in results.json=venv/bin/python.
"""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from msgspec.structs import replace

from optconform.recording import laws_causes
from optconform.reports import files, summary
from optconform.reports.findings import LAW
from optconform.reports.lookup import Lookup
from optconform.reports.model import Results
from optconform.reports.repro import laws

RUNNER = """
import contextlib, io, json, sys, traceback
sys.modules["optconform"] = None
said = []
for script in json.load(sys.stdin):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        try:
            exec(script, {})
        except Exception:
            print("the script failed:", traceback.format_exc(1))
    said.append(text.getvalue())
print("\\n" + json.dumps(said))
"""


def confirm(results: Results, python: str) -> int:
    """Runs the script of each broken law without optconform, and returns how many there are."""
    lookup, batches = Lookup(results), defaultdict(dict)
    for finding in results.findings:
        if (finding.kind, finding.answer) == (LAW, "broken"):
            framework = results.targets[finding.target].framework
            # A process can have only one backend of Keras.
            batch = (framework, finding.path if framework == "keras" else "")
            batches[batch][finding.label] = laws.script(lookup, finding)
    unconfirmed = []
    for scripts in batches.values():
        given = json.dumps(list(scripts.values()))
        done = subprocess.run([python, "-c", RUNNER], input=given, capture_output=True, text=True, check=True)
        for label, said in zip(scripts, json.loads(done.stdout.splitlines()[-1]), strict=True):
            if "BROKEN" not in said or "holds" in said.split():
                unconfirmed.append(f"{label}: {said}")
    if unconfirmed:
        sys.exit("Not confirmed:\n" + "\n".join(unconfirmed))
    return sum(map(len, batches.values()))


def cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


def package_of(results: Results, name: str) -> str:
    target = results.targets[name]
    package = target.library or target.framework
    return f"{package} {results.environments[0].versions[package]}"


def fault_rows(results: Results) -> list[tuple[float, str]]:
    rows = []
    of_laws = [finding for finding in results.findings if finding.kind == LAW]
    for package, findings in summary.grouped(of_laws, lambda f: package_of(results, f.target)).items():
        for cause in laws_causes.causes(replace(results, findings=findings)):
            names = sorted({results.targets[f.target].attribute or f.target for f in cause.findings})
            cells = [package, f"`{cause.findings[0].case.name}`", cause.what, ", ".join(names)]
            rows.append((cause.size, f"| {' | '.join(map(cell, cells))} |"))
    return rows


def coverage_rows(results: Results) -> list[str]:
    ran = {f.target for f in results.findings if f.recording or (f.kind == LAW and f.answer)}
    reasons = {f.target: f.detail for f in reversed(results.findings) if f.failure}
    libraries = [name for name, target in results.targets.items() if target.library]
    rows = []
    for package, names in summary.grouped(libraries, lambda name: package_of(results, name)).items():
        missed = [name for name in names if name not in ran]
        why = "<br>".join(f"{results.targets[n].attribute}: {cell(reasons.get(n, ''))[:110]}" for n in missed)
        rows.append(f"| {package} | {len(names) - len(missed)} of {len(names)} | {why} |")
    return rows


def main() -> None:
    confirmed, faults, coverage = 0, [], []
    for argument in sys.argv[1:]:
        file, _, python = argument.partition("=")
        results = files.load(Path(file))
        confirmed += confirm(results, python or sys.executable)
        faults += fault_rows(results)
        coverage += coverage_rows(results)
    fault_table = "\n".join(row for _, row in sorted(faults, key=lambda pair: (-pair[0], pair[1])))
    coverage_table = "\n".join(sorted(coverage))
    print(f"""# Known faults

The [laws](laws.md) that these releases break, the most harmful first, on an x86-64 CPU. The rows stand
for {confirmed} findings. Each was confirmed by running its script without optconform. A size is the largest
among a row's targets. `optconform run TARGET` gives the options that a fault needs, how to avoid it, and the
script.

| release | law | what happens | in |
|---|---|---|---|
{fault_table}

## How much of each library is exercised

| library | optimizers and schedulers | those that are not, and why |
|---|---|---|
{coverage_table}

## How this page is made

timm needs torchvision, so it has an environment of its own.

```sh
optconform run --out frameworks
optconform run 'transformers.optimization:*' 'pytorch_optimizer:*' 'schedulefree:*' --out libraries
optconform run 'timm.optim:*' 'timm.scheduler:*' --python timm/bin/python --out timm
python docs/known_faults.py frameworks/results.json libraries/results.json \\
    timm/results.json=timm/bin/python > docs/known-faults.md
```""")


if __name__ == "__main__":
    main()
