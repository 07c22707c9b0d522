"""Image classification sets that TFDS has prepared, read without TensorFlow and without cloud storage."""

import contextlib
import dataclasses
import hashlib
import importlib
import io
import sys
import textwrap
import threading
import urllib.request
import zlib
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from cnnlab.console import progress_bar
from cnnlab.data.arrays import check_labels
from cnnlab.data.cache import keep, stamp
from cnnlab.data.classes import suggestion
from cnnlab.data.download import CONNECT_SECONDS, damaged
from cnnlab.data.found import Found, LeftOut, Part
from cnnlab.data.options import Options
from cnnlab.data.readers.shards import ArrayRecords, TFRecords
from cnnlab.data.readers.split_names import PARTS
from cnnlab.errors import UsageError

PREFIX = "tfds:"
MIRRORABLE = ("imagenet", "imagewang", "cifar", "fashion_mnist", "stl10", "food101", "places365", "sun397")
TRANSPOSED = ("emnist",)
CACHED_INDEX_BYTES = 2**28


@dataclasses.dataclass(eq=False)
class Examples:
    """The serialised examples of one split, as a `Store`."""

    title: str
    paths: list[Path]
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

    def __len__(self) -> int:
        return len(self.records)

    def open(self, index: int) -> io.BytesIO:
        return io.BytesIO(self.read(index)[0])

    def describe(self, index: int) -> str:
        return f"Example {index} of {self.title}"

    def name(self, index: int) -> str:
        return self.describe(index)

    def stamp(self) -> tuple[str, int]:
        return stamp(self.paths)

    def digest(self, indices: np.ndarray) -> bytes:
        return hashlib.sha256(self.checksums[indices].astype("<u4").tobytes()).digest()


def is_mirrorable(source: str) -> bool:
    return source.removeprefix(PREFIX).startswith(MIRRORABLE)


def read_tfds(source: str, data_folder: Path, search_default: bool, options: Options, cache: Path) -> Found:
    """The labelled splits of tfds:NAME, tfds:NAME/CONFIG or tfds:NAME/CONFIG:VERSION."""
    builder = _prepared_builder(source.removeprefix(PREFIX), data_folder, search_default)
    keys = _image_and_label(builder.info)
    class_names = tuple(builder.info.features[keys[1]].names)
    transposed = options.switch("transpose", builder.info.name in TRANSPOSED)
    found = Found()
    for split_name, split in builder.info.splits.items():
        if split_name not in PARTS:
            continue
        paths = [Path(path).absolute() for path in split.filepaths]
        try:
            examples = Examples(
                f"{source} ({split_name})", paths, _records(builder, split_name, paths), *keys
            )
            if len(examples) != split.num_examples:
                raise EOFError(f"it has {len(examples):,} of {split.num_examples:,} examples")
            if examples.read(0)[1] < 0:  # A competition's test split, as ImageNet's, has no labels.
                found.left_out.append(LeftOut(f"of the split {split_name}, without labels", len(examples)))
                continue
            labels, examples.checksums = _index(examples, cache)
        except UsageError:
            raise
        except (OSError, MemoryError) as error:  # The system's refusal says nothing against the files.
            raise UsageError(f"Cannot read {source}: {str(error) or 'out of memory'}.") from None
        except Exception as error:  # Each file format has errors of its own.
            raise damaged(Path(builder.data_dir), f"{split_name}: {error}".splitlines()[0]) from None
        labels = check_labels(labels, len(class_names), examples.title)
        found.parts[PARTS[split_name]] = Part(
            class_names, examples, labels, listed=True, transposed=transposed
        )
    if not found.parts:
        raise UsageError(f"{source} has no labelled split named train, validation or test.")
    return found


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
    except ImportError as error:
        raise UsageError(f"Preparing {PREFIX}{name} needs another package: {_one_line(error)}") from None
    except tfds.download.download_manager.NonMatchingChecksumError as error:
        raise UsageError(
            f"A file of {PREFIX}{name} has the wrong checksum: it has changed at its host, or did not arrive "
            f"whole. Put the right one in {manual}. {_one_line(error)}"
        ) from None
    except Exception as error:  # Each set's builder is a program of its own.
        raise UsageError(
            f"TFDS could not prepare {name}: {type(error).__name__}: {_one_line(error)}"
        ) from None
    return builder


def _one_line(error: Exception) -> str:
    return textwrap.shorten(str(error), 600)


def _check_online(urls: list[str], manual: Path) -> None:
    """TFDS itself would retry an unreachable host for minutes."""
    try:
        urllib.request.urlopen(urls[0], timeout=CONNECT_SECONDS).close()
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
    if builder.info.file_format == tfds.core.FileFormat.ARRAY_RECORD:
        return ArrayRecords(paths, builder.info.splits[split_name].shard_lengths)
    return builder.as_data_source(split_name, deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES)


def _index(examples: Examples, cache: Path) -> np.ndarray:
    """Every example's label and checksum. That takes a pass over the data, so a large split's is kept."""
    key, size = examples.stamp()
    stored = cache / "indices" / f"{key}.npy"
    with contextlib.suppress(OSError, ValueError, EOFError):
        return np.load(stored)
    index = np.empty((2, len(examples.records)), np.int64)
    with progress_bar(f"Indexing {examples.title}", index.shape[1], unit="image") as bar:
        for position in range(index.shape[1]):
            image, label = examples.read(position)
            index[:, position] = label, zlib.crc32(image)
            bar.update()
    if size > CACHED_INDEX_BYTES:
        keep(stored, index)
    return index
