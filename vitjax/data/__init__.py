"""Sources of examples, transforms, and the loader."""
