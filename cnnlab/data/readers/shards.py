"""Random access to the records of a TFDS split, with few files open however many shards it has."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cnnlab.data.download import damaged

MAX_OPEN_SHARDS = 32


class TFRecords(Sequence[bytes]):
    """TFDS's default format, for which TFDS itself needs TensorFlow.

    A record is an 8-byte length, a 4-byte checksum, the data and another checksum.
    """

    def __init__(self, paths: list[Path]) -> None:
        self.paths = paths
        self.places = np.concatenate([self._scan(number) for number in range(len(paths))])

    def _scan(self, number: int) -> np.ndarray:
        places, offset, size = [], 0, self.paths[number].stat().st_size
        with self.paths[number].open("rb", buffering=0) as file:
            while offset < size:
                file.seek(offset)
                length = int.from_bytes(file.read(8), "little")
                places.append((number, offset + 12, length))
                offset += length + 16
        if offset != size:
            raise damaged(self.paths[number], "it ends within a record")
        return np.array(places, np.int64).reshape(-1, 3)

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Any:
        number, offset, length = self.places[index]
        with self.paths[number].open("rb") as file:
            file.seek(offset)
            return file.read(length)


class ArrayRecords(Sequence[bytes]):
    """ArrayRecord shards, of which TFDS's own reader keeps every one open. Not for several threads."""

    def __init__(self, paths: list[Path], lengths: Sequence[int]) -> None:
        self.paths = paths
        self.starts = np.array([0, *itertools.accumulate(lengths)])
        self._readers: dict[int, Any] = {}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __getitem__(self, index: Any) -> Any:
        from array_record.python.array_record_module import ArrayRecordReader

        number = int(np.searchsorted(self.starts, index, side="right")) - 1
        path = self.paths[number]
        try:
            if number not in self._readers:
                if len(self._readers) == MAX_OPEN_SHARDS:
                    self._readers.pop(next(iter(self._readers))).close()
                options = "readahead_buffer_size:0,max_parallelism:0"
                self._readers[number] = ArrayRecordReader(str(path), options, file_reader_buffer_size=2**15)
            return self._readers[number].read([int(index - self.starts[number])])[0]
        except (RuntimeError, IndexError) as error:
            path.open("rb").close()  # Raises the system's own error, if it is that which refuses the file.
            raise damaged(path, str(error).partition("\n")[0]) from None
