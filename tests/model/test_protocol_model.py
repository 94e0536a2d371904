import shutil

import pytest

from tests.model.check import Size, check

pytestmark = pytest.mark.skipif(not shutil.which("spin"), reason="Spin is not installed")

SMALL = Size(ranks=2, window=1, blocks=3, mishaps=2)
WRONG_SUM = "assertion violated ((p.block=="


@pytest.mark.parametrize("size", [SMALL, Size(2, 2, 3, 1), Size(3, 1, 2, 1)], ids=str)
@pytest.mark.parametrize("search", ["safety", "termination"])
def test_no_sum_is_wrong_and_every_rank_finishes(size, search):
    verdict = check(size, search)
    assert verdict.error == ""
    assert verdict.states > 1000


@pytest.mark.parametrize(
    ("fault", "search", "error"),
    [
        ("COUNTS_DUPLICATES", "safety", WRONG_SUM),
        ("NO_TURNS", "safety", WRONG_SUM),
        ("RESUMES_TOO_EARLY", "safety", WRONG_SUM),
        ("NO_REPLAY", "safety", "assertion violated (((rank[0].summed=="),
        ("IGNORES_LOST_SUMS", "termination", "non-progress cycle"),
        ("ONE_WINDOW_OF_SLOTS", "termination", "non-progress cycle"),
    ],
)
def test_a_planted_fault_is_found(fault, search, error):
    assert check(SMALL, search, planted=fault).error.startswith(error)
