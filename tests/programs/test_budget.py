"""Under CGMALLOC_MAX, real programs are refused near the budget and report it in their own way."""

from harness import MIB, PYTHON, WORKLOADS, ProgramTest

BUDGET_BYTES = 64 * MIB


class BudgetTest(ProgramTest):
    def run_under_budget(self, command, check=True):
        result = self.run_program(command, True, {"CGMALLOC_MAX": "64M"}, check=check)
        self.assert_served(command[0])
        _, peak_bytes = self.witnessed("peak")[-1]
        self.assert_within_5_percent_under(peak_bytes, BUDGET_BYTES)
        return result


class Python(BudgetTest):
    def fill_three_times(self, size_bytes):
        result = self.run_under_budget([PYTHON, "-S", WORKLOADS / "fill.py", str(size_bytes)])
        totals = [int(line) for line in result.stdout.split()]
        self.assertEqual(len(totals), 3)
        return totals

    def test_large_objects_raise_memory_error_and_it_carries_on(self):
        for total_bytes in self.fill_three_times(200_000):
            self.assert_within_5_percent_under(total_bytes, BUDGET_BYTES)

    def test_small_objects_raise_memory_error_and_it_carries_on(self):
        # Each also costs a 64-byte header and a list slot, which the total leaves out.
        for total_bytes in self.fill_three_times(2047):
            self.assertGreater(total_bytes, 0.9 * BUDGET_BYTES)
            self.assertLess(total_bytes, BUDGET_BYTES)


class Sqlite(BudgetTest):
    def assert_out_of_memory(self, result):
        self.assertGreater(result.returncode, 0)
        self.assertIn("out of memory", result.stderr)

    def test_a_growing_table_reports_out_of_memory(self):
        fill = """CREATE TABLE t AS
            WITH RECURSIVE n(i) AS (VALUES(1) UNION ALL SELECT i + 1 FROM n WHERE i < 500000)
            SELECT zeroblob(900) FROM n"""
        self.assert_out_of_memory(self.run_under_budget(["sqlite3", ":memory:", fill], check=False))

    def test_a_value_of_96_percent_fits_and_one_of_the_whole_budget_does_not(self):
        fitting_bytes = BUDGET_BYTES * 96 // 100
        queries = [f"SELECT length(randomblob({size}))" for size in (fitting_bytes, BUDGET_BYTES)]
        result = self.run_under_budget(["sqlite3", ":memory:", *queries], check=False)
        self.assertEqual(result.stdout, f"{fitting_bytes}\n")
        self.assert_out_of_memory(result)
