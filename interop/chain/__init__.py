"""The parts of the suite `chain`."""
