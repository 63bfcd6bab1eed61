"""pytest's memory_limit marker and setting."""

# In older versions of pluggy, hookimpl has no type hints.
# mypy: disable-error-code="misc"

import functools
import inspect
import unittest
from collections.abc import Callable, Generator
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
        return item.config.getini("memory_limit")
    sizes = [*marker.args, *marker.kwargs.values()]
    if len(sizes) != 1:
        pytest.fail('memory_limit takes one size, as in memory_limit("50M")', pytrace=False)
    return sizes[0]


def _verdict(spent: budget) -> str:
    return (
        f"over its memory limit of {spent.limit:,} bytes, with a peak of {spent.peak:,}"
        f" before it was refused (coverage: {coverage()})"
    )


def _limited(item: pytest.Item, function: Callable[..., Any]) -> Callable[..., Any]:
    def begin() -> budget:
        spent = item.stash[_BUDGET] = budget(_limit_of(item))
        return spent

    def judge(spent: budget) -> None:
        if spent.refusals:
            pytest.fail("A refusal was caught and ignored.")

    def call(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with begin() as spent:
            result = function(*args, **kwargs)
        judge(spent)
        return result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        with begin() as spent:
            result = await function(*args, **kwargs)
        judge(spent)
        return result

    return functools.wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)


def _put_limit_on(item: pytest.Item, patch: pytest.MonkeyPatch) -> None:
    """An event loop may run the test in an older context, which no budget around it would reach."""
    if isinstance(item, pytest.Function):
        case, is_coroutine = item.instance, inspect.iscoroutinefunction(item.obj)
        if is_coroutine or isinstance(case, unittest.IsolatedAsyncioTestCase):
            patch.setattr(item, "obj", _limited(item, item.obj))
            if is_coroutine and isinstance(case, unittest.TestCase):
                patch.setitem(vars(case), item.name, item.obj)  # unittest looks here.
            return
    patch.setitem(vars(item), "runtest", _limited(item, item.runtest))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """Wraps the test alone, so that neither pytest nor a plugin runs in a full budget."""
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("memory_limit") or item.config.getini("memory_limit"):
            _put_limit_on(item, patch)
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
