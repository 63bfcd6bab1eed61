"""Memory budgets for blocks of code, asyncio tasks and tests.

    with cgmalloc.budget("50M") as b:  # Raises MemoryError inside.
        work()
    print(b.peak)
"""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar, cast

from . import _hooks, _native
from ._native import parse_size

__all__ = ["budget", "coverage", "parse_size"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


def coverage() -> Literal["malloc", "python"]:
    """What budgets count in this process.

    "python" is the interpreter's objects and numpy's arrays. "malloc", which needs the library
    to be preloaded, is those and every other library's malloc.
    """
    return "malloc" if _native.is_malloc() else "python"


class budget(_native.Budget):
    """A limit on what one `with` block allocates, or each call of a decorated function.

    The limit is a number of bytes, or text such as "50M", "1.5 GiB" or "80%". Budgets nest, and
    follow context variables: into the tasks that the block creates, and into no others.
    """

    # __enter__ and __exit__ are in C, because Python code cannot run without allocating.
    __slots__ = ()

    def __init__(self, limit: int | str) -> None:
        super().__init__(limit)
        _hooks.install()

    @property
    def coverage(self) -> Literal["malloc", "python"]:
        """The same as cgmalloc.coverage()."""
        return coverage()

    def __call__(self, function: _Function) -> _Function:
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator runs after its call returns: put the budget on its user")

        def call(*args: Any, **kwargs: Any) -> Any:
            with budget(self.limit):
                result = function(*args, **kwargs)
            # Another decorator may have hidden a coroutine function, whose work is still to come.
            return finish(result) if inspect.iscoroutine(result) else result

        async def finish(coroutine: Awaitable[Any]) -> Any:
            with budget(self.limit):
                return await coroutine

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with budget(self.limit):
                return await function(*args, **kwargs)

        wrapper = call_async if inspect.iscoroutinefunction(function) else call
        return cast(_Function, functools.wraps(function)(wrapper))

    def __repr__(self) -> str:
        return f"<budget limit={self.limit} peak={self.peak} coverage={self.coverage!r}>"
