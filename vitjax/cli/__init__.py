"""The `vitjax` command: thin wrappers round `vitjax.api`."""
