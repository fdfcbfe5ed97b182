"""weights.bin, in the format of AMD's model compiler: a marker, a record for each tensor, and an end marker."""

import struct
import zlib
from typing import BinaryIO

import numpy as np

from edgeship.errors import UserError

FILE_MARKER, TENSOR_MARKER, END_MARKER = 0xF00DD1E0, 0xF00DD1E1, 0xF00DD1E2


class WeightsFile:
    """The format has no checksum, so the generated code carries the one that is computed here."""

    def __init__(self, file: BinaryIO, precision: str) -> None:
        self.file = file
        self.dtype = np.dtype(precision).newbyteorder("<")
        self.crc = 0
        self._write(struct.pack("<I", FILE_MARKER))

    def add(self, values: np.ndarray, owner: str | None) -> None:
        if values.size * self.dtype.itemsize >= 1 << 32:
            raise UserError(f"A constant of '{owner}' is 4 GB or more, too much for weights.bin", "Split the layer.")
        try:
            with np.errstate(over="raise"):
                data = np.ascontiguousarray(values, self.dtype)
        except FloatingPointError:
            raise UserError(
                f"A constant of '{owner}' is too large for {self.dtype.name}", "Set target.precision=float32."
            ) from None
        self._write(struct.pack("<II", TENSOR_MARKER, data.nbytes))
        self._write(data.data)

    def finish(self) -> None:
        self._write(struct.pack("<I", END_MARKER))

    def _write(self, data: bytes | memoryview) -> None:
        self.file.write(data)
        self.crc = zlib.crc32(data, self.crc)
