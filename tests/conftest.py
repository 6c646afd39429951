import os
import subprocess
import sys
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


@pytest.fixture(scope="session")
def command(tmp_path_factory):
    """Runs `vitjax` in a process of its own, on one device, as a user would."""

    def run(*arguments, fails=False, wait=True, env=None):
        process = subprocess.Popen(
            [sys.executable, "-m", "vitjax", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            cwd=tmp_path_factory.getbasetemp(),
            env={**os.environ, "JAX_NUM_CPU_DEVICES": "1", **(env or {})},
        )
        if not wait:
            return process
        output, errors = process.communicate(timeout=1800)
        assert bool(process.returncode) == fails, errors
        assert "Traceback" not in errors, errors
        return errors if fails else output

    return run


@pytest.fixture(scope="session", autouse=True)
def _private_compilation_cache(tmp_path_factory):
    """Many tests compile the same small programs; the user's own cache is left alone."""
    import jax

    folder = str(tmp_path_factory.mktemp("compiled"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
