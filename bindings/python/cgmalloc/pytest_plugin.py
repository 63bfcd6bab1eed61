"""pytest's memory_limit marker and setting."""

# In older versions of pluggy, hookimpl has no type hints.
# mypy: disable-error-code="misc"

from collections.abc import Generator
from typing import Any

import pytest

from . import budget, coverage, parse_size

_BUDGET = pytest.StashKey[budget]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("memory_limit", "The memory that each test may allocate, such as 50M.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "memory_limit(size): fail a test that allocates more.")
    try:
        parse_size(config.getini("memory_limit") or "max")
    except (TypeError, ValueError) as error:
        raise pytest.UsageError(f"memory_limit: {error}") from None


def _limit_of(item: pytest.Item) -> Any:
    marker = item.get_closest_marker("memory_limit")
    if marker is None:
        return item.config.getini("memory_limit") or None
    sizes = [*marker.args, *marker.kwargs.values()]
    if len(sizes) != 1:
        pytest.fail('memory_limit takes one size, as in memory_limit("50M")', pytrace=False)
    return sizes[0]


def _verdict(spent: budget) -> str:
    return (
        f"over its memory limit of {spent.limit:,} bytes, with a peak of {spent.peak:,}"
        f" before it was refused (coverage: {coverage()})"
    )


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """Wraps the test alone, so that neither pytest nor a plugin runs in a full budget."""
    run = item.runtest

    def run_limited() -> None:
        __tracebackhide__ = True
        limit = _limit_of(item)
        if limit is None:
            return run()
        spent = item.stash[_BUDGET] = budget(limit)
        with spent:
            run()
        if spent.refusals:
            pytest.fail("A refusal was caught and ignored.")

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(item), "runtest", run_limited)
        yield


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Whichever error the refusal turned into, the report names the cause."""
    report = (yield).get_result()
    spent = item.stash.get(_BUDGET, None)
    if report.when != "call" or not report.failed or spent is None or not spent.refusals:
        return
    report.sections.append(("memory limit", f"{item.nodeid}: {_verdict(spent)}"))
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash is not None:
        crash.message = _verdict(spent)
