"""One small set of digits, saved in each of the forms in which data sets ship.

Each writer takes a folder, and returns what a user would give as the data set.
"""

import gzip
import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
from PIL import Image

from tests.data.files import idx, noise, save

IMAGES = {"train": noise(12, 9, 9), "test": noise(6, 9, 9, seed=1)}
LABELS = {"train": np.arange(12) % 3, "test": np.arange(6) % 3}
EXAMPLES = [
    (part, f"{part[:2]}{index:02}", image, int(LABELS[part][index]))
    for part, images in IMAGES.items()
    for index, image in enumerate(images)
]


def folders(root, train="train", test="test"):
    for part, name, image, label in EXAMPLES:
        save(root / (train if part == "train" else test) / str(label) / f"{name}.png", image)
    return root


def flat(root, train="images", test="images"):
    for part, name, image, _ in EXAMPLES:
        save(root / (train if part == "train" else test) / f"{name}.png", image)
    return root


def table(path, header, row, part=None):
    """`header` and `row` are lines; `row` may use {part}, {name} and {label}."""
    rows = [row.format(part=p, name=name, label=label) for p, name, _, label in EXAMPLES if part in (None, p)]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join([header, *rows[::-1]]).lstrip("\n") + "\n")
    return path


def splits_inside_classes(root):
    for part, name, image, label in EXAMPLES:
        save(root / str(label) / part / f"{name}.png", image)
    return root


def tiny_imagenet(root):
    for part, name, image, label in EXAMPLES:
        save(root / (f"train/{label}" if part == "train" else "val") / "images" / f"{name}.png", image)
        (root / f"train/{label}/{label}_boxes.txt").write_text(f"{name}.png\t0\t0\t8\t8\n")
    save(root / "test/images/test_0.png", noise(9, 9, seed=5))
    table(root / "val/val_annotations.txt", "", "{name}.png\t{label}\t0\t0\t8\t8", "test")
    (root / "wnids.txt").write_text("0\n1\n2\n")
    (root / "words.txt").write_text("0\tzero, nought\n1\tone\n2\ttwo\n")
    return root


def table_with_splits(root):
    return table(flat(root) / "labels.csv", "file,label,split", "{name}.png,{label},{part}")


def tsv_without_endings(root):
    return table(flat(root) / "index.tsv", "set\tbreed\twidth\tid", "{part}\t{label}\t9\t{name}").parent


def a_table_for_each_split(root):
    flat(root, "train_images", "test_images")
    for part in IMAGES:
        table(root / f"{part}.csv", "image_id,kind", "{name},{label}", part)
    table(root / "sample_submission.csv", "image_id,kind", "{name},0", "test")
    return root


def hub_metadata(root):
    flat(root, "train", "test")
    for part in IMAGES:
        table(root / part / "metadata.csv", "file_name,label", "{name}.png,{label}", part)
    return root


def pixel_tables(root, has_header=True):
    root.mkdir()
    header = ",".join(["label", *(f"pixel{i}" for i in range(81))]) if has_header else ""
    for part, images in IMAGES.items():
        rows = np.c_[LABELS[part], images.reshape(-1, 81)]
        np.savetxt(root / f"digits_{part}.csv", rows, "%d", ",", header=header, comments="")
    return root


def idx_files(root, prefix=""):
    root.mkdir(exist_ok=True)
    for part, word in ("train", "train"), ("test", "t10k"):
        images = IMAGES[part].swapaxes(1, 2) if prefix.startswith("emnist") else IMAGES[part]
        (root / f"{prefix}{word}-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(images)))
        (root / f"{prefix}{word}-labels.idx1-ubyte").write_bytes(idx(LABELS[part].astype(np.uint8)))
    return root


def svhn(root):
    root.mkdir()
    for part, images in IMAGES.items():
        x, y = np.stack([images] * 3, -1).transpose(1, 2, 3, 0), np.where(LABELS[part], LABELS[part], 10)
        scipy.io.savemat(root / f"{part}_32x32.mat", {"X": x, "y": y[:, None]})
    return root


def parquet(root):
    def encoded(image):
        Image.fromarray(image).save(content := io.BytesIO(), "PNG")
        return {"bytes": content.getvalue(), "path": None}

    features = {"image": {"_type": "Image"}, "label": {"names": ["2", "1", "0"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    (root / "data").mkdir(parents=True)
    (root / "README.md").write_text("A card.")
    for part, images in IMAGES.items():
        rows = pa.table({"image": list(map(encoded, images)), "label": 2 - LABELS[part]}, metadata=metadata)
        for number, shard in enumerate([rows[:4], rows[4:]]):
            pq.write_table(shard, root / f"data/{part}-{number:05}-of-00002.parquet")
    return root


def packed(write, kind):
    return lambda root: shutil.make_archive(root, kind, root.parent, write(root).name)


FORMS = {
    "training_set": lambda root: folders(root, "training_set", "test_set"),
    "doubled": lambda root: folders(root, "seg_train/seg_train", "seg_test/seg_test"),
    "wrapped": lambda root: folders(root, "a/b/TrainData", "a/b/Eval"),
    "cars": lambda root: folders(root, "cars-train", "cars-valid"),
    "splits inside classes": splits_inside_classes,
    "tiny imagenet": tiny_imagenet,
    "zip": packed(folders, "zip"),
    "tar": packed(tiny_imagenet, "gztar"),
    "table": table_with_splits,
    "folder of a table": lambda root: table_with_splits(root).parent,
    "tsv": tsv_without_endings,
    "a table for each split": a_table_for_each_split,
    "hub metadata": hub_metadata,
    "zipped tables": packed(hub_metadata, "zip"),
    "pixel tables": pixel_tables,
    "pixel tables without a header": lambda root: pixel_tables(root, has_header=False),
    "idx": idx_files,
    "emnist": lambda root: idx_files(root, "emnist-digits-"),
    "svhn": svhn,
    "parquet": parquet,
}
