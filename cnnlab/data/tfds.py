"""Image classification sets that TFDS has prepared, read without TensorFlow and without cloud storage."""

import contextlib
import dataclasses
import functools
import hashlib
import importlib
import io
import sys
import threading
import zlib
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from cnnlab.data.arrays import check_labels
from cnnlab.data.classes import suggestion
from cnnlab.data.download import damaged, probe
from cnnlab.data.folders import PARTS
from cnnlab.data.hashes import pixel_hash
from cnnlab.data.images import decode
from cnnlab.data.splits import LazySplit, Split
from cnnlab.errors import UsageError

PREFIX = "tfds:"
MIRRORABLE = ("imagenet", "imagewang", "cifar", "fashion_mnist", "stl10", "food101", "places365", "sun397")
CACHED_INDEX_BYTES = 2**28


class TFRecords(Sequence[bytes]):
    """Random access to TFDS's default format, for which TFDS itself needs TensorFlow.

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


@dataclasses.dataclass(eq=False)
class Examples:
    """The serialised examples of one split, as the source of a `LazySplit`."""

    name: str
    records: Sequence[bytes]
    image_key: str
    label_key: str
    checksums: np.ndarray = dataclasses.field(init=False)
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def read(self, index: int) -> tuple[bytes, int]:
        """The encoded image and its label."""
        from tensorflow_datasets.proto import tf_example_pb2

        with self.lock:
            record = bytes(self.records[index])
        features = tf_example_pb2.Example.FromString(record).features.feature
        return features[self.image_key].bytes_list.value[0], features[self.label_key].int64_list.value[0]

    @functools.cached_property
    def hashes(self) -> np.ndarray:
        return np.array(
            [pixel_hash(np.asarray(self.picture(i))) for i in range(len(self.records))], np.uint64
        )

    def picture(self, index: int, min_side: int | None = None) -> Image.Image:
        return decode(io.BytesIO(self.read(index)[0]), self.describe(index), min_side)

    def describe(self, index: int) -> str:
        return f"Example {index} of {self.name}"

    def digest(self, indices: np.ndarray) -> bytes:
        return hashlib.sha256(self.checksums[indices].astype("<u4").tobytes()).digest()


def read_tfds(name: str, data_folder: Path, search_default: bool) -> tuple[tuple[str, ...], dict[str, Split]]:
    """The class names and the labelled splits of NAME, NAME/CONFIG or NAME/CONFIG:VERSION."""
    builder = _prepared_builder(name, data_folder, search_default)
    keys = _image_and_label(builder.info)
    class_names = tuple(builder.info.features[keys[1]].names)
    splits: dict[str, Split] = {}
    for split_name, split in builder.info.splits.items():
        if split_name not in PARTS:
            continue
        paths = [Path(path) for path in split.filepaths]
        try:
            examples = Examples(f"{PREFIX}{name} ({split_name})", _records(builder, split_name, paths), *keys)
            if len(examples.records) != split.num_examples:
                raise EOFError(f"it has {len(examples.records):,} of {split.num_examples:,} examples")
            if examples.read(0)[1] < 0:  # A competition's test split, as ImageNet's, has no labels.
                continue
            labels, examples.checksums = _index(examples, paths, data_folder / "tfds" / "indices")
        except UsageError:
            raise
        except Exception as error:  # Each file format has errors of its own.
            raise damaged(Path(builder.data_dir), f"{split_name}: {error}".splitlines()[0]) from None
        splits[PARTS[split_name]] = LazySplit.over(
            examples, check_labels(labels, len(class_names), examples.name)
        )
    if not splits:
        raise UsageError(f"{PREFIX}{name} has no labelled split named train, validation or test.")
    return class_names, splits


def _prepared_builder(name: str, data_folder: Path, search_default: bool) -> Any:
    import tensorflow_datasets as tfds

    try:
        parsed, _ = tfds.core.naming.parse_builder_name_kwargs(name)
    except ValueError:
        parsed = None
    if parsed is None or parsed.namespace:  # TFDS would look for a namespace in cloud storage.
        raise UsageError(f"{PREFIX}{name} is not of the form tfds:NAME, tfds:NAME/CONFIG or tfds:NAME:1.0.0.")
    try:
        # None stands for TFDS's own folder.
        for folder in [data_folder / "tfds", data_folder, *([None] if search_default else [])]:
            with contextlib.suppress(tfds.core.DatasetNotFoundError):
                return tfds.core.read_only_builder.builder_from_files(name, data_dir=folder)
        if parsed.name not in (known := tfds.list_builders(with_community_datasets=False)):
            raise UsageError(
                f"TFDS has no data set {name!r}, and none is prepared in {data_folder}."
                f"{suggestion(parsed.name, known)}"
            )
        return _prepare(name, data_folder / "tfds")
    finally:
        _hide_accelerators()


def _prepare(name: str, folder: Path) -> Any:
    import tensorflow_datasets as tfds

    if find_spec("tensorflow") is None:
        raise UsageError(
            f"{PREFIX}{name} is not prepared in {folder}, and preparing takes TensorFlow. "
            'In the checkout, pip install ".[prepare]"; or point data_dir at a prepared copy.'
        )
    importlib.import_module("tensorflow")
    _hide_accelerators()
    manual = folder / "downloads" / "manual"
    try:
        builder = tfds.builder(name, data_dir=folder, file_format="array_record", try_gcs=False)
        _image_and_label(builder.info)
        if builder.url_infos and not any(manual.glob("*")):
            _check_online(list(builder.url_infos), manual)
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except UsageError:
        raise
    except (AssertionError, OSError, ValueError, tfds.download.DownloadError) as error:
        raise UsageError(f"TFDS could not prepare {name}: {' '.join(str(error).split())}") from None
    return builder


def _check_online(urls: list[str], manual: Path) -> None:
    try:
        probe(urls[0])
    except OSError as error:
        files = ", ".join(urls[:4]) + (f" and {len(urls) - 4} more" if len(urls) > 4 else "")
        raise UsageError(f"The download failed ({error}). Put {files} in {manual}.") from None


def _hide_accelerators() -> None:
    """TensorFlow would reserve the GPU's memory, which JAX needs."""
    if tensorflow := sys.modules.get("tensorflow"):
        with contextlib.suppress(RuntimeError):  # Too late: the user's own code already runs TensorFlow.
            tensorflow.config.set_visible_devices([], "GPU")


def _image_and_label(info: Any) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    keys = []
    for kind, usual in (tfds.features.Image, "image"), (tfds.features.ClassLabel, "label"):
        candidates = [key for key, feature in info.features.items() if isinstance(feature, kind)]
        preferred = [key for key in (*(info.supervised_keys or ()), usual) if key in candidates]
        if not preferred and len(candidates) != 1:
            raise UsageError(
                f"{PREFIX}{info.name} is no image classification set: it needs one {usual} per example, "
                f"and has the features {', '.join(info.features)}."
            )
        keys.append((preferred or candidates)[0])
    return keys[0], keys[1]


def _records(builder: Any, split_name: str, paths: list[Path]) -> Sequence[bytes]:
    import tensorflow_datasets as tfds

    if builder.info.file_format in (None, tfds.core.FileFormat.TFRECORD):
        return TFRecords(paths)
    return builder.as_data_source(split_name, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)


def _index(examples: Examples, paths: list[Path], cache: Path) -> np.ndarray:
    """Every example's label and checksum. That takes a pass over the data, so a large split's is kept."""
    stats = [(str(path.absolute()), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    stored = cache / f"{hashlib.sha256(repr(stats).encode()).hexdigest()[:32]}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.load(stored)
    index = np.empty((2, len(examples.records)), np.int64)
    for position in tqdm(range(index.shape[1]), f"Indexing {examples.name}", delay=5, disable=None):
        image, label = examples.read(position)
        index[:, position] = label, zlib.crc32(image)
    if sum(size for _, size, _ in stats) > CACHED_INDEX_BYTES:
        with contextlib.suppress(OSError):  # Shared data folders are often read-only.
            cache.mkdir(parents=True, exist_ok=True)
            np.save(stored, index)
    return index
