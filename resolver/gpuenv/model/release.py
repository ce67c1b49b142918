"""Two-part version numbers: those of CUDA, Python and glibc."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple


class Release(NamedTuple):
    major: int
    minor: int

    @classmethod
    @cache
    def parse(cls, text: str) -> Release:
        """Read `12.8` or `12.8.93`."""
        match = re.fullmatch(r"(\d+)\.(\d+)(?:[.\-a-z].*)?", text.strip())
        if not match:
            raise ValueError(f"{text!r} is not a version of the form MAJOR.MINOR")
        return cls(int(match[1]), int(match[2]))

    @classmethod
    def from_cuda_tag(cls, digits: str) -> Release:
        """Read the digits of `cu128` or `cuda92`."""
        return cls(int(digits[:-1]), int(digits[-1]))

    @property
    def tag(self) -> str:
        return f"{self.major}{self.minor}"

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"
