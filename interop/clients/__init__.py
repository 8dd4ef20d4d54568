"""The checks of the `clients` suite."""
