import ast
import subprocess
import sys

import pytest

WORKER_PACKAGES = {"numpy", "keras", "torch", "tensorflow", "jax", "optax", "mlx"}


def imports(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                leaves_folder = node.level > len(file.relative_to(folder).parts)
                yield from ["optconform"] if leaves_folder else [node.module] * (not node.level)


@pytest.mark.parametrize("folder", ["reference", "adapters", "reports"])
def test_the_three_rooms_import_nothing_of_each_other(repository, folder):
    found = {name.partition(".")[0] for name in imports(repository / folder)}
    assert "numpy" in found or folder == "reports"
    assert not found & {"optconform", "conformance", "reference", "adapters", "reports"}


@pytest.mark.parametrize(("folder", "allowed"), [("reference", {"numpy"}), ("adapters", WORKER_PACKAGES)])
def test_dependencies(repository, folder, allowed):
    assert {
        name.partition(".")[0] for name in imports(repository / folder)
    } - sys.stdlib_module_names <= allowed


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("optconform.cli", {"numpy", "rich", "msgspec"}),
        ("optconform.pytest_plugin", {"numpy", "msgspec"}),
        ("optconform.api", {"torch", "tensorflow", "jax", "pandas", "matplotlib"}),
    ],
)
def test_slow_imports_wait_until_they_are_needed(module, unwanted):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True)
    assert not unwanted & set(loaded.stdout.split())
