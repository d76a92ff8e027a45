from tfverify.benchmarks import training


def test_the_bounds_of_the_recipes():
    assert training.judge_mnist(0.0100, 55_000, 8590)[0] == "passed"
    assert training.judge_mnist(0.0101, 55_000, 8590)[0] == "failed"
    assert training.judge_ptb([1000, 900], None, 5000)[0] == "failed"
    assert training.judge_ptb([1000, 300, 2000], None, 5000)[0] == "passed"
    assert training.judge_ptb([1e4, *[130] * 13], 125, 929_589)[0] == "failed"
