"""The options and the measurement of `pytest --pyargs optconform`. pytest loads this in every run."""

from __future__ import annotations  # pytest 6 has no `pytest.Parser`

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from optconform.reports.model import Results


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("optconform")
    group.addoption("--optconform-python", metavar="EXE", help="measure this interpreter")
    group.addoption(
        "--optconform-with",
        metavar="REQUIREMENT",
        action="append",
        default=[],
        help="measure with this installed in a throwaway layer",
    )


@pytest.fixture(scope="session")
def optconform_results(request: pytest.FixtureRequest) -> Results:
    """One measurement of the installed frameworks' targets that the selected tests have as `target`."""
    from optconform.errors import BadInput, CannotMeasure
    from optconform.running.measure import installed, measure
    from optconform.running.settings import Settings

    users = (
        item for item in request.session.items if request.fixturename in getattr(item, "fixturenames", ())
    )
    targets = sorted({item.callspec.params["target"] for item in users})  # type: ignore[attr-defined]
    option = request.config.getoption
    settings = Settings(option("--optconform-python"), option("--optconform-with"), record=False, laws=True)
    try:
        results = measure(installed(targets, settings) or targets, settings, remembered=targets)
        problems = results.problems
    except (BadInput, CannotMeasure) as error:
        problems = [str(error)]
    if problems:
        pytest.fail("\n".join(problems), pytrace=False)
    return results
