"""The rule that carries groups over, on plain tables of tensors."""

import re
import typing
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from optconform.adapters.recipe import Tensor
from optconform.port import files, grouping
from optconform.port.write import code


def layer(name, kind="linear"):
    shape = {"norm": [4], "convolution": [4, 4, 3, 3]}.get(kind, [4, 4])
    tensors = [Tensor(f"{name}.weight", shape, "float32", kind, "weight")]
    return (
        tensors if kind == "embedding" else [*tensors, Tensor(f"{name}.bias", [4], "float32", kind, "bias")]
    )


def block(name):
    return [*layer(f"{name}.ln1", "norm"), *layer(f"{name}.attn.q_proj"), *layer(f"{name}.mlp.0")]


TRANSFORMER = [
    *layer("embed", "embedding"),
    *(tensor for depth in range(12) for tensor in block(f"blocks.{depth}")),
    *layer("norm", "norm"),
    *layer("head"),
]


def depth_of(tensor):
    return (
        int(tensor.name.split(".")[1]) + 1 if "blocks" in tensor.name else 0 if "embed" in tensor.name else 13
    )


def written(tensors, groups):
    """The names of the groups, and the text that sorts tensors into them, run."""
    clauses = grouping.find(tensors, groups)
    names = grouping.group_names(clauses)
    sizes = {n: sum(described(t).size for t, g in zip(tensors, groups, strict=True) if g == n) for n in names}
    own = [SimpleNamespace(name=names[number], elements=size) for number, size in sizes.items()]
    plan = SimpleNamespace(clauses=clauses, names=names, groups=own, stand_in=False, freezes=False)
    module = {"re": re, "typing": typing}
    exec(code.Draft("", "groups.py.jinja", plan, None, {}).render(""), module)

    def sort(model):
        given = [module["Tensor"](**vars(described(tensor))) for tensor in model]
        return module["sort_into_groups"](given, module["group_of"], module["ELEMENTS"])

    return names, sort


def described(tensor):
    kinds = {name: kind.holds(tensor) for name, kind in grouping.KINDS.items()}
    return SimpleNamespace(name=tensor.name, size=4 ** len(tensor.shape), **kinds)


@pytest.mark.parametrize(
    ("group", "phrases"),
    [
        (lambda t: t.role == "bias", []),
        (lambda t: t.role == "bias" or t.layer == "norm", []),
        (lambda t: len(t.shape) < 2 or t.layer == "embedding", []),
        (lambda t: "head" in t.name, ["head"]),
        (lambda t: "q_proj" in t.name, ["attn"]),
        (
            lambda t: 2 * depth_of(t) + (t.layer == "norm"),
            ["embed", "norm", "head", *(f"blocks {n}" for n in range(12))],
        ),
    ],
)
def test_a_rule_uses_no_more_of_the_names_than_it_needs(group, phrases):
    clauses = grouping.find(TRANSFORMER, [int(group(tensor)) for tensor in TRANSFORMER])
    used = [phrase for clause in clauses for phrase in clause.phrases]
    assert sorted(used) == sorted(phrases)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 3), min_size=15, max_size=15))
def test_the_written_rule_gives_back_any_groups(groups):
    tensors = [*layer("embed", "embedding"), *block("h.1"), *block("h.10"), *layer("0")]
    names, sort = written(tensors, groups)
    assert sort(tensors) == [names[group] for group in groups]
    clauses = grouping.find(tensors, groups)
    assert [grouping.group_of(clauses, tensor) for tensor in tensors] == groups


def test_layers_of_one_size_that_count_from_elsewhere_raise():
    def model(*numbers):
        return [tensor for number in numbers for tensor in layer(f"fc{number}")]

    _, sort = written(model(1, 2, 3), [0, 0, 1, 1, 2, 2])
    assert len(set(sort(model(1, 2, 3)))) == 3
    for numbers in ((0, 1, 2), (2, 3, 4)):
        with pytest.raises(ValueError, match="is in no group"):
            sort(model(*numbers))


def test_a_group_of_another_size_is_named():
    _, sort = written([*layer("backbone"), *layer("head")], [0, 0, 1, 1])
    with pytest.raises(ValueError, match=r"the group '\w+' holds 0 numbers .* not 20(.|\n)*group_of"):
        sort([*layer("encoder"), *layer("classifier")])


def test_a_sequential_is_sorted_by_its_kinds_of_layer():
    clauses = grouping.find([*layer("0", "convolution"), *layer("3")], [0, 0, 1, 1])
    assert [clause.phrases for clause in clauses] == [()]


def test_names_that_spell_the_same_words_have_no_rule():
    assert grouping.find([*layer("a_b"), *layer("a.b")], [0, 0, 1, 1]) is None


def test_a_command_in_a_comment_does_not_declare_an_encoding():
    text = code.comment("From python train.py --position-encoding=rope, for 9 steps.")
    assert "rope" in text
    compile(text.encode(), "ported.py", "exec")


def test_any_edit_of_a_port_shows():
    sealed = files.seal("rate = 0.1\n")
    assert files.is_unedited(sealed)
    assert not any(
        map(files.is_unedited, [sealed.replace("0.1", "0.2"), sealed + "x = 1\n", "rate = 0.1\n", ""])
    )
