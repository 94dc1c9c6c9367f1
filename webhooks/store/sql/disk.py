"""The disk under SQLite. Deleting needs room too, so some is held back, and events are refused before it is gone."""

import contextlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from webhooks.model.errors import Unavailable

AMPLE = 8 * 2**30  # with this much free, nothing here needs doing
_MOST_RESERVE = 32 * 2**20
_MOST_WARNING = 2**30


class DiskFull(Unavailable):
    pass


@dataclass(frozen=True)
class Disk:
    file: Path

    @property
    def free(self) -> int:
        return shutil.disk_usage(self.file.parent).free

    @property
    def reserve(self) -> int:
        return min(_MOST_RESERVE, self._total // 10)

    @property
    def low(self) -> bool:
        """With less than a fifth left, on a disk where that is under a gibibyte."""
        return self.free < min(_MOST_WARNING, self._total // 5)

    def describe(self) -> str:
        return f"The disk that holds {self.file} has {self.free / 1e6:,.0f} MB left."

    def require(self, needed: int) -> None:
        """Raises DiskFull if the database cannot grow by this much and leave the reserve."""
        held = self.reserve if self._ballast.exists() else 0
        if self.free + held - needed < self.reserve * 3 // 2:
            raise DiskFull(f"{self.describe()} New events are refused until you free some, or shorten retention.")

    def tend(self) -> None:
        """The reserve is a file, so that no other program can take it."""
        self.release_if_full()
        with contextlib.suppress(OSError):
            if 2 * self.reserve < self.free < AMPLE:
                with self._ballast.open("xb") as ballast:
                    ballast.write(os.urandom(self.reserve))  # zeros might be compressed away

    def release_if_full(self) -> None:
        with contextlib.suppress(OSError):
            if self.free < self.reserve // 4:
                self._ballast.unlink()

    @property
    def _total(self) -> int:
        return shutil.disk_usage(self.file.parent).total

    @property
    def _ballast(self) -> Path:
        return self.file.with_suffix(".reserve")
