"""Ports of real models, trained on twins in each destination's own loop."""

import runpy

import pytest
from porting import twins

from optconform.port import api

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=["keras", "optax"])
def to(request):
    return request.param


@pytest.fixture(scope="module", params=list(twins.DEPTHS))
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def make(kind, to, tmp_path_factory):
    out = tmp_path_factory.mktemp("port")
    ported = api.port(f"{twins.__file__}:{kind}", to, twins.STEPS, out=out)
    assert ported.exit_status == 0, ported.reasons
    return runpy.run_path(str(out / "ported.py"))[kind]


def test_a_port_stays_with_the_original_on_a_twin(kind, to, make):
    drift = twins.drift(kind, to, make)
    print(f"{kind} in {to}: {drift:.1e} of the distance moved")
    assert drift < 1e-4


@pytest.mark.parametrize(
    "rename",
    [
        lambda names: ["first", "second", "third", "fourth"],
        lambda names: [*names[:3], "classifier"],
        lambda names: [name.replace("2", "3").replace("1", "2").replace("0", "1") for name in names],
    ],
    ids=["all", "the head", "counted from the next number"],
)
def test_a_port_raises_on_a_twin_with_other_names(kind, to, make, rename):
    with pytest.raises(ValueError, match=r"does not fall into the recipe's groups(.|\n)*group_of"):
        twins.drift(kind, to, make, rename(twins.usual_names(kind)))
