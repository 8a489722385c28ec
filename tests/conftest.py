import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party reference data, which `PLATES_TEST_DATA` names."""
    setting = os.environ.get("PLATES_TEST_DATA")
    if setting and Path(setting).is_dir():
        return Path(setting).resolve()
    if os.environ.get("CI"):
        pytest.fail("PLATES_TEST_DATA must name the reference data in CI")
    pytest.skip("set PLATES_TEST_DATA to the folder of reference data")
