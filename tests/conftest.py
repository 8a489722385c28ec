import os
import sys
from pathlib import Path

import numpy as np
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


@pytest.fixture(scope="session")
def shared_generators():
    modules = [module for name, module in sys.modules.items() if name.startswith("tests.")]
    found = {own for module in modules for own in vars(module).values() if type(own) is np.random.Generator}
    return [(own.bit_generator, own.bit_generator.state) for own in found]


@pytest.fixture(autouse=True)
def same_draws_in_any_order(shared_generators):
    """A module's generator is rewound, or a test's draws would depend on which tests its worker had run."""
    yield
    for generator, state in shared_generators:
        generator.state = state
