import os
from pathlib import Path

# Before JAX starts: eight simulated devices, and no probing of cloud metadata servers.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "8"
os.environ["NO_GCE_CHECK"] = "true"

import hypothesis
import pytest

hypothesis.settings.register_profile(
    "vitjax", derandomize=True, deadline=None, max_examples=20, database=None
)
hypothesis.settings.load_profile("vitjax")


@pytest.fixture(scope="session")
def samples():
    """The folder of real sample data."""
    folder = os.environ.get("VITJAX_SAMPLES")
    if not folder:
        pytest.skip("set VITJAX_SAMPLES to the folder of real sample data")
    return Path(folder).resolve()
