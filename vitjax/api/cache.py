"""The persistent compilation cache."""

import jax
import platformdirs


def use_compilation_cache() -> None:
    """Keeps compiled programs in the user's cache folder, unless JAX has been given its own."""
    if jax.config.jax_compilation_cache_dir is None:
        folder = platformdirs.user_cache_path("vitjax") / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
