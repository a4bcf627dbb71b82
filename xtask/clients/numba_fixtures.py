"""A pytest plugin with the fixture that numba-cuda's tests ask for, which its wheel leaves out."""

import pytest


@pytest.fixture(scope="class")
def initialize_from_pytest_config(request: pytest.FixtureRequest) -> None:
    request.cls._dump_failed_filechecks = False
