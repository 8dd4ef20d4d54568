"""The parts of the suite `stress`."""
