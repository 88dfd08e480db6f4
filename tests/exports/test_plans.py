"""No workload loses a fast path unnoticed."""

import re
import unittest
from pathlib import Path

from plans import RECORDED, summary

ADVICE = "if that is meant: build/test-venv/bin/python bench/plans.py > bench/plans.txt"


class Plans(unittest.TestCase):
    maxDiff = None

    def test_an_h100_gets_the_recorded_plans(self) -> None:
        blocks = re.split(r"\n(?! )", Path("bench/plans.txt").read_text().strip())
        recorded = {block.split()[0]: block for block in blocks}
        self.assertEqual(list(recorded), RECORDED, ADVICE)
        for name in RECORDED:
            with self.subTest(workload=name):
                self.assertEqual(recorded[name], summary(name), ADVICE)

    def test_a_plan_does_not_depend_on_where_the_compiler_lies_in_memory(self) -> None:
        self.assertEqual(len({summary("nanogpt_train", exact=True) for _ in range(3)}), 1)


if __name__ == "__main__":
    unittest.main()
