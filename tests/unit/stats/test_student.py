import pytest

from tfverify.stats import student


@pytest.mark.parametrize(
    ("degrees_of_freedom", "table"), [(1, 12.706), (4, 2.776), (9, 2.262), (30, 2.042)]
)
def test_students_quantile_matches_the_tables(degrees_of_freedom, table):
    assert student.quantile(0.025, degrees_of_freedom) == pytest.approx(table, abs=1e-3)
