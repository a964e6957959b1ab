"""Finds signs, in a script's source, that its training changes after the updates that were watched.

Such a phase is never run, so it is reported as not checked. There are three kinds: more training after the
loop, a change that the loop makes at some step or epoch, and such a change in a trainer's hook.
"""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..reading import plain_items
from . import frames, syntax
from .arithmetic import callee_of, is_users_function
from .frames import UNRESOLVED, RunningLine, resolve

Names = Mapping[str, Any]

_DEEPEST_CALL = 4
_CHANGES_THE_RECIPE = re.compile(
    r"requires_grad_\(|requires_grad = |trainable = |freeze\w*\(|add_param_group\("
    r"|update_parameters\(|ema\w*\.(update|step)\(|update_ema|lerp_\("
    r"|accum\w*(steps|iters?|batches) [*+/]?= |grad_accum [*+/]?= |(clip|max_norm|max_grad_norm) [*+/]?= "
)
_OPTIMIZER_CLASS = re.compile(r"optim(izers)?\.(\w+\.)?[A-Z]\w*$")
_UPDATE_METHODS = ("apply_gradients", "apply_updates", "train_on_batch")
_TRAINER_HOOK = re.compile(r"on_\w*(epoch|batch|step)|training_step$|finetune_function$")


def find(places: Sequence[RunningLine]) -> list[str]:
    """Returns a phrase that can follow "Not checked:" for each sign. `places` is the stack of an update."""
    own = frames.users(places)
    phrases = [*_training_after_the_loop(own), *_changes_in_the_loop(own), *_changes_in_hooks(own)]
    return list(dict.fromkeys(phrases))


def _training_after_the_loop(places: Sequence[RunningLine]) -> Iterator[str]:
    for place in places:
        if place.code.co_name.endswith("step"):
            return  # the rest of a trainer's `training_step` belongs to the update that was watched
        names, body = place.names, frames.body_of(place.code)
        definitions = {node.name: node for node in body if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
        for call in _calls(_statements_after(body, place.line)):
            source: list[ast.AST] = [call]
            if isinstance(call.func, ast.Name) and call.func.id in definitions and call.func.id not in names:
                source.append(definitions[call.func.id])  # the script has not come to that `def` yet
            if found := _search(source, names, _trains):
                yield f"any training after the first loop, from `{syntax.excerpt(found)}` on"
                break
        if loops := syntax.loops_around(body, place.line):
            for call in _calls(loops[:1]):
                if frames.holds(call, place.line) and _runs_a_trainer(call, names):
                    yield f"each call of `{ast.unparse(call.func)}` after the first"
            return


def _statements_after(block: Sequence[ast.stmt], line: int) -> list[ast.stmt]:
    """Returns what runs once the statement at `line` has ended, with every loop around it."""
    for index, statement in enumerate(block):
        if frames.holds(statement, line):
            inner_blocks = [] if isinstance(statement, syntax.LOOPS) else syntax.blocks(statement)
            following = [later for inner in inner_blocks for later in _statements_after(inner, line)]
            following += block[index + 1 :]
            return [later for later in following if not isinstance(later, (ast.FunctionDef, ast.ClassDef))]
    return []


def _changes_in_the_loop(places: Sequence[RunningLine]) -> Iterator[str]:
    is_in_loop = False
    for place in places:
        names, body = place.names, frames.body_of(place.code)
        if is_in_loop:
            arguments = set(place.code.co_varnames[: place.code.co_argcount + place.code.co_kwonlyargcount])
            # An argument may be a counter, or hold one. Any other value of it is a setting.
            read = {name for statement in body for name in syntax.reads(statement)}
            varying = {
                name
                for name in read
                if syntax.overlap({name}, arguments - {"self"})
                and type(resolve(syntax.expression(name), names)) in (int, float)
            }
        else:
            body, varying = syntax.loops_around(body, place.line)[:1], set()
            is_in_loop = bool(body)
        varying |= syntax.stored(body)
        for node in syntax.walk(body):
            if isinstance(node, ast.If) and not frames.holds(node, place.line):
                if syntax.overlap(syntax.reads(node.test), varying):
                    yield from _change_under(node, names, varying)
            elif (flag := _trainable_flag(node)) and syntax.overlap(syntax.reads(flag), varying):
                yield f"what `{syntax.excerpt(node)}` changes later{_settings_in(flag, names, varying)}"


def _changes_in_hooks(places: Sequence[RunningLine]) -> Iterator[str]:
    """A trainer calls the hooks of the user's classes, so they are not on the stack of an update."""
    values = [
        value
        for place in places
        for value in (*place.frame.f_globals.values(), *place.frame.f_locals.values())
    ]
    classes = {value if issubclass(type(value), type) else type(value) for value in values}
    for kind in sorted(filter(frames.is_record, classes), key=lambda kind: kind.__qualname__):
        for name, hook in vars(kind).items():
            if not _TRAINER_HOOK.match(name) or not is_users_function(hook):
                continue
            for node in syntax.walk(frames.body_of(hook.__code__)):
                if isinstance(node, ast.If) and re.search("epoch|step", ast.unparse(node.test)):
                    yield from _change_under(node, frames.names_of(hook), set())


def _change_under(branch: ast.If, names: Names, varying: set[str]) -> Iterator[str]:
    # A function that is called again and again, such as a GAN's second half, starts no phase.
    depth = 0 if syntax.is_periodic(branch.test) else _DEEPEST_CALL
    if found := _search([*branch.body, *branch.orelse], names, _changes_the_recipe, depth):
        condition = f"`{ast.unparse(branch.test)}`{_settings_in(branch.test, names, varying)}"
        yield f"what `{syntax.excerpt(found)}` changes once {condition}"


def _settings_in(test: ast.expr, names: Names, varying: set[str]) -> str:
    """Spells out the constants of a condition, so that an edit of one shows."""
    fixed = sorted(name for name in syntax.reads(test) if not syntax.overlap({name}, varying))
    values = plain_items({name: resolve(syntax.expression(name), names) for name in fixed})
    return "".join(f", with {name} = {value}" for name, value in values.items() if _looks_typed(value))


def _looks_typed(value: Any) -> bool:
    """A number with many digits may be a metric, which would differ in the next run."""
    return not isinstance(value, float) or float(f"{value:.6g}") == value


def _search(
    source: Sequence[ast.AST], names: Names, wanted: Callable[[Any, Names], bool], depth: int = _DEEPEST_CALL
) -> ast.AST | None:
    """Returns the first node that is `wanted`, in `source` or in the user's functions that it calls."""
    searched = set()
    waiting = [(source, names, depth)]
    while waiting:
        source, names, depth = waiting.pop(0)
        for node in syntax.walk(source):
            if wanted(node, names):
                return node
            function = _function_called(node, names) if depth and isinstance(node, ast.Call) else None
            if function and function.__code__ not in searched:
                searched.add(function.__code__)
                waiting.append((frames.body_of(function.__code__), frames.names_of(function), depth - 1))
    return None


def _calls(statements: Sequence[ast.stmt]) -> list[ast.Call]:
    calls = [node for node in syntax.walk(statements) if isinstance(node, ast.Call)]
    return sorted(calls, key=lambda call: (call.lineno, call.col_offset))


def _function_called(call: ast.Call, names: Names) -> Any:
    """Returns the user's function or constructor that a call runs, even under `jit`; otherwise None."""
    callee = callee_of(call, names)
    if inspect.isclass(callee):
        callee = callee.__init__
    while not inspect.ismethod(callee) and "__wrapped__" in getattr(callee, "__dict__", {}):
        callee = callee.__wrapped__
    return callee if is_users_function(callee) else None


def _changes_the_recipe(node: ast.AST, names: Names) -> bool:
    if isinstance(node, (ast.Expr, *syntax.ASSIGNMENTS)):
        return bool(_CHANGES_THE_RECIPE.search(ast.unparse(node)))
    return isinstance(node, ast.Call) and _builds_an_optimizer(node, names)


def _trainable_flag(node: Any) -> ast.expr | None:
    """Returns `x` of `requires_grad = x`, `trainable = x` or `requires_grad_(x)`."""
    if isinstance(node, ast.Assign) and getattr(node.targets[0], "attr", "") in (
        "requires_grad",
        "trainable",
    ):
        return node.value
    if isinstance(node, ast.Call) and syntax.method_of(node) == "requires_grad_" and node.args:
        return node.args[0]
    return None


def _trains(node: Any, names: Names) -> bool:
    if not isinstance(node, ast.Call):
        return False
    if syntax.method_of(node) == "step":  # an environment and a scheduler have one too
        owner = resolve(node.func.value, names)  # type: ignore[attr-defined]
        if owner is UNRESOLVED:
            return bool(re.search("opt|scaler", ast.unparse(node.func), re.IGNORECASE))
        return hasattr(owner, "zero_grad") or hasattr(owner, "unscale_")
    is_update = syntax.method_of(node) in _UPDATE_METHODS
    return is_update or _builds_an_optimizer(node, names) or _runs_a_trainer(node, names)


def _builds_an_optimizer(call: ast.Call, names: Names) -> bool:
    callee = resolve(call.func, names)
    if callee is UNRESOLVED:
        return bool(_OPTIMIZER_CLASS.search(ast.unparse(call.func)))
    if inspect.isclass(callee):
        return hasattr(callee, "add_param_group") or hasattr(callee, "apply_gradients")
    return getattr(callee, "__module__", "") == "optax._src.alias"


def _runs_a_trainer(call: Any, names: Names) -> bool:
    """Whether it is a Keras model's `fit` or a trainer's, and not scikit-learn's or `Module.train`."""
    method = syntax.method_of(call)
    if method not in ("fit", "train") or is_users_function(callee_of(call, names)):
        return False
    owner = resolve(call.func.value, names)
    if owner is UNRESOLVED:
        usual_names = "trainer|model|net" if method == "fit" else "trainer"
        is_named_so = re.search(usual_names, ast.unparse(call.func.value), re.IGNORECASE)
        return bool(is_named_so) or any(keyword.arg == "epochs" for keyword in call.keywords)
    is_trainer = any("Trainer" in base.__name__ for base in type(owner).__mro__)
    return is_trainer or (method == "fit" and hasattr(owner, "compile"))
