"""The races of the speed suite: who runs, on what, and how they are timed."""
