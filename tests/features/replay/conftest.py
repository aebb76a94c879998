import pytest


@pytest.fixture(autouse=True)
def _apart(apart_from_this_machine):
    pass
