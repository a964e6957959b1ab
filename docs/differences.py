"""Prints differences.md from the results of a run of everything."""

import sys
from collections import defaultdict
from pathlib import Path

from optconform.reports import files, summary
from optconform.reports.findings import LAW

COLUMNS = {
    "torch.": "torch",
    "tf.keras.": "Keras 3",
    "tf_keras.optimizers.legacy.": "Keras 2 legacy",
    "tf_keras.": "Keras 2",
    "tf.compat.v1.": "TF v1",
    "optax.": "optax",
}
DEFAULTS = {"default:eps": "default ε", "default:epsilon": "default ε"}

results = files.load(Path(sys.argv[1]))
tables = defaultdict(lambda: defaultdict(lambda: defaultdict(set)))
for finding in results.findings:
    target = results.targets.get(finding.target)
    column = next((name for prefix, name in COLUMNS.items() if finding.target.startswith(prefix)), None)
    if (
        not (target and target.family and column)
        or finding.path != "default"
        or ".contrib." in finding.target
    ):
        continue
    if target.kind == "schedule" and finding.status == "identified" and finding.kind not in ("shape", LAW):
        tables["schedules"][f"`{finding.trait}`"][column].add(finding.answer)
    elif finding.trait in DEFAULTS:
        tables[target.family][DEFAULTS[finding.trait]][column].add(finding.answer)
    elif finding.status == "identified" and finding.trait == finding.kind:
        tables[target.family][f"`{finding.trait}`"][column].add(finding.answer)

print(f"""# How today's frameworks differ

Measured with {summary.versions(results)}.

Only the default path is shown, and only the traits on which frameworks differ.
Several answers in a cell belong to different members of the family, such as Adam and AdamW.
`–` means that the framework cannot express the trait. [The rules](rules.md) says what each answer means.

This page is generated:

```sh
optconform run
python docs/differences.py optconform-out/results.json > docs/differences.md
```""")
for family in sorted(tables, key=lambda name: (name != "sgd", name == "schedules", name)):
    rows = {
        trait: cells
        for trait, cells in tables[family].items()
        if len(set(map(frozenset, cells.values()))) > 1
    }
    if rows:
        print(f"\n## {family}\n\n| trait | {' | '.join(COLUMNS.values())} |\n{'|---' * (len(COLUMNS) + 1)}|")
    for trait, cells in sorted(rows.items()):
        print(f"| {trait} | {' | '.join(', '.join(sorted(cells[c])) or '–' for c in COLUMNS.values())} |")
