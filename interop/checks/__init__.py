"""The parts of a suite that is too large for one file."""
