"""Text as blocks of whole lines in UTF-8."""

import codecs
import io
from collections.abc import Iterator
from typing import IO, cast

from stream_app.errors import InputError

BLOCK_BYTES = 6 << 20
MAX_LINE_BYTES = 1 << 20
ENCODING_ADVICE = 'name the encoding under [input] in the spec, such as `encoding = "cp1252"` or "utf-16"'


def read_blocks(stream: IO[bytes], encoding: str, eager: bool = False) -> Iterator[bytes]:
    """Every block ends with a line feed.

    An `eager` block is whatever has arrived, however little. No line ends such a stream: a long one is cut.
    """
    source = cast(io.BufferedReader, stream)
    start = b"" if eager else source.peek(1 << 12)
    if codecs.lookup(encoding).name != "utf-8" or (b"\r" in start[:-1] and b"\n" not in start):
        text = io.TextIOWrapper(source, encoding)
        read, read_line = (lambda size: text.read(size).encode()), (lambda size: text.readline(size).encode())
    else:
        read, read_line = source.read1 if eager else source.read, source.readline
    rest = b""
    try:
        while block := read(BLOCK_BYTES):
            if eager:
                lines, end, rest = (rest + block).rpartition(b"\n")
                block, rest = lines + end, rest[:MAX_LINE_BYTES]
            else:
                block += read_line(MAX_LINE_BYTES + 1)
            if not eager and _has_long_line(block):
                raise InputError(f"has a line longer than the limit of {MAX_LINE_BYTES:,} bytes")
            if block:
                yield block if block.endswith(b"\n") else block + b"\n"
    except UnicodeError:
        raise InputError(f"is not {encoding} text; {ENCODING_ADVICE}") from None
    if eager and rest:
        yield rest + b"\n"


def _has_long_line(block: bytes) -> bool:
    start = 0
    while len(block) - start > MAX_LINE_BYTES:
        end = block.rfind(b"\n", start, start + MAX_LINE_BYTES + 1)
        if end < 0:
            return True
        start = end + 1
    return False
