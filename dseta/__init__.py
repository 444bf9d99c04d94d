"""A travel-time service that keeps learning."""
