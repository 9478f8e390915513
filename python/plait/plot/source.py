"""A file's text, piece by piece, whether it is gzipped or not and in any Unicode encoding."""

import codecs
import gzip
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from . import PlotError

BLOCK_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"


class Source:
    """Opens the file when it is first needed and reads it once, so it may be a pipe."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.bytes_read = 0  # after unpacking
        self.cut_off = False
        self._rest = self._decode()

    def _blocks(self) -> Iterator[bytearray]:
        block = bytearray()
        try:
            with self.path.open("rb") as file:
                stream = gzip.GzipFile(fileobj=file) if file.peek().startswith(GZIP_MAGIC) else file
                while more := stream.read1(BLOCK_BYTES):
                    block += more
                    if len(block) >= BLOCK_BYTES:
                        yield block
                        block = bytearray()
        except EOFError:
            self.cut_off = True
        except (gzip.BadGzipFile, zlib.error) as error:
            raise PlotError(f"{self.path} is a damaged gzip file: {error}") from error
        except OSError as error:
            raise PlotError(f"cannot read {self.path}: {error.strerror}") from error
        yield block

    def _decode(self) -> Iterator[str]:
        decoder = None
        try:
            for block in self._blocks():
                decoder = decoder or codecs.getincrementaldecoder(json.detect_encoding(block))()
                self.bytes_read += len(block)
                yield decoder.decode(block)
        except UnicodeError as error:
            raise PlotError(f"{self.path} is not Unicode text; save it as JSON or CSV in UTF-8: {error}") from error

    @cached_property
    def _start(self) -> str:
        start = next(self._rest)
        if not start.strip():
            raise PlotError(f"{self.path} is {'cut off' if self.cut_off else 'empty'}")
        return start

    def is_trace(self) -> bool:
        """Only a trace is a JSON array whose first object has a phase."""
        return bool(re.match(r'\s*\[\s*\{.{0,1000}?"ph"\s*:', self._start, re.DOTALL))

    def pieces(self) -> Iterator[str]:
        start = self._start
        del self._start  # a job may have thousands of files
        return itertools.chain([start], self._rest)
