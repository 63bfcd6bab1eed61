"""Takes over the interpreter's and numpy's allocators, when the first budget is made."""

import _tracemalloc
import sys
import threading

from . import _native

_NUMPY_CORES = ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath")

_lock = threading.Lock()
_is_installed = False


class _NumpyWatcher:
    """Finds no module. numpy imports many after its core, so this sees it before it is used."""

    def __init__(self) -> None:
        self._is_hooked = False

    def look(self) -> None:
        for name in () if self._is_hooked else _NUMPY_CORES:
            module = sys.modules.get(name)
            table = None if module is None else getattr(module, "__dict__", {}).get("_ARRAY_API")
            if table is not None:
                _native.hook_numpy(table)
                self._is_hooked = True

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        self.look()


_watcher = _NumpyWatcher()


def _hook_interpreter() -> None:
    # When tracemalloc stops it puts back the allocator that it found, which must be ours.
    frame_count = _tracemalloc.get_traceback_limit() if _tracemalloc.is_tracing() else 0
    _tracemalloc.stop()
    _native.hook_interpreter()
    if frame_count:
        _tracemalloc.start(frame_count)


def install() -> None:
    global _is_installed
    if not _is_installed:
        with _lock:
            if not _is_installed:
                _hook_interpreter()
                sys.meta_path.insert(0, _watcher)
                _is_installed = True
    _watcher.look()
