"""One Parquet file, read in pieces of a fixed size and watched for changes."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from linform.data.arrow_columns import WriterNotes, pa
from linform.errors import DataError
from linform.extras import require

pq = require("pyarrow.parquet", "parquet")

_BUFFER_BYTES = 2**16


class ParquetFile:
    """Holds no handle, so that it can be pickled and any number of them kept."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: tuple[int, ...] | None = None
        with self._open() as reader:
            self.schema = reader.schema_arrow
            self.rows: int = reader.metadata.num_rows
        self.names = frozenset(self.schema.names)
        self.notes = WriterNotes(self.schema)

    def __str__(self) -> str:
        return repr(str(self.path))

    def pieces(self, names: Sequence[str], size: int) -> Iterator[Any]:
        """Arrow tables of ``size`` rows, but for the last, whatever the row groups are."""
        if not self.rows:
            yield self.schema.empty_table()
            return
        with self._open() as reader:
            waiting: list[Any] = []
            held = done = 0
            for batch in reader.iter_batches(size, columns=names):
                waiting.append(batch)
                held += len(batch)
                while held and held >= min(size, self.rows - done):
                    if done >= self.rows:
                        raise pa.ArrowInvalid("it holds more rows than its footer says")
                    table = pa.Table.from_batches(waiting)
                    count = min(size, held)
                    held, done = held - count, done + count
                    waiting = table.slice(count).to_batches() if held else []
                    self.check_unchanged()
                    yield table.slice(0, count)
            if done != self.rows:
                raise pa.ArrowInvalid(f"it holds {done + held} of its {self.rows} rows")

    def is_blank(self, name: str) -> bool:
        """Whether the footer says that a column has no value at all."""
        with self._open() as reader:
            groups = map(reader.metadata.row_group, range(reader.num_row_groups))
            chunks = (group.column(at) for group in groups for at in range(group.num_columns))
            found = (chunk.statistics for chunk in chunks if chunk.path_in_schema == name)
            return sum((known.null_count or 0) for known in found if known) == self.rows

    @contextmanager
    def _open(self) -> Iterator[Any]:
        try:
            self.check_unchanged()
            # Unbuffered, or with pre_buffer, pyarrow holds whole row groups in memory.
            with pq.ParquetFile(
                self.path,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            ) as reader:
                yield reader
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            self.check_unchanged()
            raise DataError(
                f"{self} cannot be read as Parquet: it is truncated, damaged or another kind of "
                f"file ({str(error).strip()}). Write it again, or move it away."
            ) from error

    def check_unchanged(self) -> None:
        try:
            status = self.path.stat()
            with self.path.open("rb") as file:
                # The footer's statistics also betray a rewrite that kept the size and the time.
                file.seek(max(0, status.st_size - _BUFFER_BYTES))
                stamp = status.st_size, status.st_mtime_ns, zlib.crc32(file.read())
        except OSError as error:
            change = "cannot be opened" if self._stamp is None else "changed between passes"
            raise DataError(f"{self} {change}: {error.strerror}.") from error
        if self._stamp not in (None, stamp):
            raise DataError(
                f"{self} changed after the model was made, so its passes would see different "
                "rows. Make the model again, once nothing writes to the file."
            ) from None
        self._stamp = stamp
