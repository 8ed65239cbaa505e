"""Each row's bits, as released. This guards sameness across machines and commits; other tests check the values.

`make golden` adds new rows. It moves an existing digest only after `numerics_version` has been raised.
"""

import json
import sys
from pathlib import Path

import pytest

import evenflame as ef
from tests.table import CASES

FILE = Path(__file__).parent.parent / "fixtures" / "golden.json"
RECORDED = json.loads(FILE.read_text())


def digest_of(case):
    return ef.digest(case.outputs_and_gradients(ef, case.tensors(ef)))[:16]


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_bits_are_the_recorded_ones(case):
    assert RECORDED["numerics_version"] == ef.numerics_version, "run `make golden`"
    assert digest_of(case) == RECORDED["digests"].get(case.name), "run `make golden`"


if __name__ == "__main__":
    found = {case.name: digest_of(case) for case in CASES}
    moved = [name for name, digest in found.items() if RECORDED["digests"].get(name, digest) != digest]
    if moved and RECORDED["numerics_version"] == ef.numerics_version:
        sys.exit(f"These rows changed, so raise numerics_version or undo the change: {', '.join(moved)}")
    FILE.write_text(json.dumps({"numerics_version": ef.numerics_version, "digests": found}, indent=0) + "\n")
