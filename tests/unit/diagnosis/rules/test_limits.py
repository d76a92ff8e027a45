from tfverify.diagnosis.rules import limits
from tfverify.machine.speeds import CardSpeed, Rate


def test_the_software_is_blamed_only_beside_a_card_at_its_limit():
    def blamed(measured, product):
        return bool(list(limits.software_underperforms(CardSpeed(0, Rate(measured, 8.1)), product)))

    assert [blamed(8, 1), blamed(8, 3.5), blamed(2, 0.2)] == [True, False, False]
