"""The pytest plugin, as pip registered it."""

import subprocess
import sys

SUITE = """
import unittest
import pytest

hoard = None

def test_default_is_passed():
    bytes(5 << 20)

@pytest.mark.memory_limit("8M")
def test_marker_wins():
    bytes(5 << 20)

@pytest.mark.memory_limit("1M")
def test_keeps_its_memory():
    global hoard
    for _ in range(1_000_000):
        hoard = (hoard,)

def test_swallows():
    try:
        bytes(5 << 20)
    except Exception:
        pass

class Old(unittest.TestCase):
    def test_style(self):
        bytes(5 << 20)

class InItsOwnContext(unittest.IsolatedAsyncioTestCase):
    async def test_coroutine(self):
        bytes(5 << 20)

    def test_function(self):
        bytes(5 << 20)

    async def test_swallows(self):
        with self.assertRaises(MemoryError):
            bytes(5 << 20)

    async def test_fits(self):
        bytes(3 << 20)

def test_fails_by_itself():
    raise KeyError

def doctest():
    '>>> _ = bytes(5 << 20)'

@pytest.mark.memory_limit("1M", "2M")
def test_two_sizes():
    pass

@pytest.mark.memory_limit("lots")
def test_typo():
    pass

@pytest.fixture
def large():
    return bytes(9 << 20)

def test_last(large):
    pass
"""


def run_pytest(folder, limit):
    (folder / "test_suite.py").write_text(SUITE)
    (folder / "pytest.ini").write_text(f"[pytest]\nmemory_limit = {limit}\n")
    command = [sys.executable, "-m", "pytest", "--strict-markers", "--doctest-modules"]
    return subprocess.run(
        command, cwd=folder, env={"COLUMNS": "200"}, capture_output=True, text=True, timeout=60
    )


def test_tests_over_their_limit_fail_by_name_and_the_rest_run(tmp_path):
    output = run_pytest(tmp_path, "4M").stdout
    over = " - over its memory limit of {:,} bytes, with a peak of "
    for name in "test_default_is_passed", "test_swallows", "Old::test_style":
        assert name + over.format(4 << 20) in output
    for name in "test_coroutine", "test_function", "test_swallows":
        assert f"InItsOwnContext::{name}" + over.format(4 << 20) in output
    assert "test_suite.doctest: over its memory limit" in output
    assert "\nmemory_limit takes one size" in output
    assert "test_keeps_its_memory" + over.format(1 << 20) + "9" in output
    assert "test_fails_by_itself - KeyError" in output
    assert "test_typo - ValueError: 'lots' is not a size" in output
    assert "11 failed, 3 passed" in output


def test_a_malformed_default_is_a_usage_error(tmp_path):
    result = run_pytest(tmp_path, "4 parsecs")
    assert result.returncode == 4
    assert "memory_limit: '4 parsecs' is not a size" in result.stderr
