"""Hosts that do not preload: a setuid program, and an interpreter that calls dlopen."""

import os
import shutil

from harness import LIBRARY, MIB, PYTHON, ProgramTest

NOBODY = 65534

THROUGH_CTYPES = """
import ctypes, sys
from ctypes import c_size_t, c_uint64, c_void_p
cgm = ctypes.CDLL(sys.argv[1])
cgm.cgm_home.restype = c_uint64
cgm.cgm_malloc.restype = c_void_p
home = c_uint64(cgm.cgm_home())
fits, too_much = (cgm.cgm_malloc(home, c_size_t(600 * 1024)) for _ in range(2))
print(cgm.cgm_is_malloc(), fits is not None, too_much is not None)
cgm.cgm_free(c_void_p(fits))
"""


class Hosts(ProgramTest):
    def test_a_setuid_program_ignores_the_environment(self):
        if os.geteuid() != 0:
            self.skipTest("only root can give a file to another user")
        program = shutil.copy(os.environ["CGM_TEST_PRINT_MAX"], self.folder)
        settings = {"CGMALLOC_MAX": "1M"}
        self.assertEqual(self.run_program([program], False, settings).stdout, f"plain {MIB}\n")

        os.chown(program, NOBODY, NOBODY)
        os.chmod(program, 0o4755)
        printed = self.run_program([program], False, settings).stdout
        if printed.startswith("plain"):
            self.skipTest("setuid has no effect here")
        self.assertEqual(printed, "secure max\n")

    def test_an_interpreter_can_load_the_library_and_use_budgets(self):
        command = [PYTHON, "-c", THROUGH_CTYPES, LIBRARY]
        result = self.run_program(command, False, {"CGMALLOC_MAX": "1M"})
        self.assertEqual(result.stdout, "0 True False\n")
