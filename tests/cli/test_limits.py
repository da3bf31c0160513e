"""Input past each limit is refused by name, under a cap on memory. bench/limits.py times it."""

import limits
import pytest


@pytest.fixture(scope="module")
def rig(thinbit, tmp_path_factory):
    rig = limits.Rig(thinbit.path, tmp_path_factory.mktemp("limits"))
    with rig.server:
        yield rig


@pytest.mark.parametrize("case", limits.CASES, ids=lambda case: case[0])
def test_input_past_a_limit_is_refused(rig, case):
    _, words, attempt = case
    assert words in attempt(rig).message
