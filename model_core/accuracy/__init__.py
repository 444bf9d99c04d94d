"""How good answers are, and the calibration of their intervals."""
