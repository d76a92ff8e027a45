import ast

from tests import support


def test_the_agent_is_python_3_6():
    source = (support.ROOT / "src/tfverify/fleet/agent.py").read_text()
    ast.parse(source, feature_version=(3, 6))
    assert "__future__" not in source and "capture_output" not in source
