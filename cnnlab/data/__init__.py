"""From files to batches: sources give a `Dataset`, whose splits a `Preprocessing` fits to a network."""

from cnnlab.data import augment
from cnnlab.data.augment import color_components
from cnnlab.data.batches import evaluation_batches, prepare, training_batches
from cnnlab.data.dataset import Dataset
from cnnlab.data.listing import find_images
from cnnlab.data.loading import DATASET_NAMES, load_dataset, load_format_1
from cnnlab.data.order import batch_indices
from cnnlab.data.preprocessing import Preprocessing
from cnnlab.data.splits import ArraySplit, LazySplit, Split
from cnnlab.data.unseen import load_test_split

__all__ = [
    "DATASET_NAMES",
    "ArraySplit",
    "Dataset",
    "LazySplit",
    "Preprocessing",
    "Split",
    "augment",
    "batch_indices",
    "color_components",
    "evaluation_batches",
    "find_images",
    "load_dataset",
    "load_format_1",
    "load_test_split",
    "prepare",
    "training_batches",
]
