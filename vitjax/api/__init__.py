"""What users call: the registry, loading, training, evaluation and prediction."""
