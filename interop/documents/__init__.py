"""The checks of the `documents` suite."""
