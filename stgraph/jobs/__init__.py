"""The jobs, each with its estimator, its task and its methods."""
