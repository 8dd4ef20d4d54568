"""Counts checks, and prints each as it ends."""

import argparse
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager


class CheckFailedError(Exception):
    """Something is not as a check requires."""


def require(condition: object, detail: object) -> None:
    if not condition:
        raise CheckFailedError(str(detail)[-2000:])


def accept_short(description: str | None) -> None:
    """Reads the command line of a suite that has no shorter form."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--short", action="store_true", help="the same: the whole is short")
    parser.parse_args()


class Report:
    def __init__(self) -> None:
        self.passed = 0
        self.failed = 0
        self.skipped = 0

    @contextmanager
    def check(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        try:
            yield
        except Exception:
            self.failed += 1
            print(f"FAILED   {name}\n{traceback.format_exc()}", flush=True)
        else:
            self.passed += 1
            print(f"ok       {name} ({time.monotonic() - start:.1f} s)", flush=True)

    def figure(self, text: str) -> None:
        print(f"measured {text}", flush=True)

    def not_run(self, name: str, reason: str) -> None:
        self.skipped += 1
        print(f"NOT RUN  {name}: {reason}", flush=True)

    def finish(self) -> int:
        print(f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped")
        return int(self.failed > 0)
