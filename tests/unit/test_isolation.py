"""The tests' own fixtures keep the developer's state away from fixtures of every scope."""

import os
from pathlib import Path

import pytest

from tfverify.inputs.cache import cache_folder


@pytest.fixture(scope="session")
def places_seen_early():
    return Path.cwd(), cache_folder(None), Path(os.environ["KERAS_HOME"])


def test_a_fixture_of_the_widest_scope_sees_only_temporary_folders(
    places_seen_early, tmp_path_factory
):
    assert all(path.is_relative_to(tmp_path_factory.getbasetemp()) for path in places_seen_early)
