"""tests/data/README.md says how to add a report. tests/cuda/test_cards.py tries the way there."""

import pytest

from tests.real_cards import errors_in
from tests.support import TESTS

REPORTS = sorted(TESTS.glob("data/real-cards/*/*.json"))


@pytest.mark.parametrize("file", REPORTS, ids=lambda file: f"{file.parent.name}/{file.stem}")
def test_a_report_from_a_real_card_gets_the_answer_of_its_folder(file):
    assert errors_in(file) == {file.parent.name} - {"healthy"}
