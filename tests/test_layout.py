import ast
import graphlib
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
                if leaves_folder:
                    yield "optconform"
                elif not node.level:
                    yield node.module


@pytest.mark.parametrize("folder", ["reference", "adapters", "reports"])
def test_the_three_rooms_import_nothing_of_each_other(repository, folder):
    found = {name.partition(".")[0] for name in imports(repository / folder)}
    assert "numpy" in found or folder == "reports"
    assert not found & {"optconform", "conformance", "reference", "adapters", "reports"}


ROOMS = {"cli", "gate", "port", "probing", "recipes", "recording", "running"}


def modules(repository):
    """Each module of the package, with the modules that it imports as it loads."""
    found = {}
    for folder in ("conformance", "adapters", "reference", "reports"):
        top = ["optconform"] if folder == "conformance" else ["optconform", folder]
        for file in (repository / folder).rglob("*.py"):
            parts = [*top, *file.relative_to(repository / folder).with_suffix("").parts]
            names = found[".".join(parts).removesuffix(".__init__")] = set()
            nodes = ast.parse(file.read_text(encoding="utf-8")).body
            # An import that is there only for a type closes a circle too.
            for node in (
                each for top_node in nodes if not hasattr(top_node, "name") for each in ast.walk(top_node)
            ):
                if isinstance(node, ast.ImportFrom):
                    source = ".".join(
                        filter(None, [*(parts[: -node.level] if node.level else []), node.module])
                    )
                    names.update(f"{source}.{alias.name}" for alias in node.names)
    return {
        module: {name if name in found else name.rpartition(".")[0] for name in names}
        & found.keys() - {module}
        for module, names in found.items()
    }


def test_no_imports_go_in_a_circle(repository):
    graphlib.TopologicalSorter(modules(repository)).prepare()


def test_each_job_has_its_room(repository):
    conformance = repository / "conformance"
    assert {file.parent.name for file in conformance.glob("*/__init__.py")} == ROOMS
    manual = (repository / "docs" / "extending.md").read_text(encoding="utf-8")
    assert all(f"{room}/" in manual for room in ROOMS)
    assert not {name.partition(".")[0] for name in imports(conformance)} & (WORKER_PACKAGES - {"numpy"})


@pytest.mark.parametrize(
    ("room", "others"),
    [
        ("probing", {"cli", "gate", "port", "recipes"}),
        ("recording", {"cli", "port", "recipes"}),
        ("gate", {"cli", "port"}),
        ("running", {"cli", "port"}),
    ],
)
def test_a_room_does_not_import_those_that_are_built_on_it(repository, room, others):
    own = [names for module, names in modules(repository).items() if module.startswith(f"optconform.{room}.")]
    assert own
    assert not {name for names in own for name in names if set(name.split(".")[1:2]) & others}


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
