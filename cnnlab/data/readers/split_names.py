"""The names that people give to splits."""

import re
import unicodedata
from collections.abc import Sequence

PARTS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
UNLABELLED = "unlabelled"
EVALUATION = "evaluation"  # The test split, or the validation split if there is a test split too.
WORDS = {
    **PARTS,
    **dict.fromkeys(["dev", "validate"], "validation"),
    **dict.fromkeys(["eval", "evaluation", "holdout"], EVALUATION),
    **dict.fromkeys(["pred", "predict", "prediction", "unlabeled", "unlabelled"], UNLABELLED),
}
# Words that add nothing to a split's name. With others, it may be a class: "bullet_train", "test_tube".
FILLERS = ("set", "data", "dataset", "images", "image", "imgs", "img", "split", "final", "labels")
_GLUED = re.compile(rf"\b({'|'.join(WORDS)})({'|'.join(FILLERS)})\b")


def words(name: str) -> list[str]:
    """The words of a name in lower case, without its numbers.

    >>> words("seg_Train2"), words("trainLabels.csv"), words("TESTSET")
    (['seg', 'train'], ['train', 'labels', 'csv'], ['test', 'set'])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W\d_]+", " ", unicodedata.normalize("NFKC", name))
    return _GLUED.sub(r"\1 \2", spaced.casefold()).split()


def part_in(name: str) -> str | None:
    """The split that the name of a file, or a table's cell, stands for. "trainval" is for training."""
    found = words(name.replace("t10k", "test").replace("trainval", "train"))
    parts = {WORDS[word] for word in found if word in WORDS}
    if parts == {"train", "validation"}:
        return "train"
    return parts.pop() if len(parts) == 1 else None


def parts_of_folders(names: Sequence[str]) -> dict[str, str]:
    """The split of each of these sibling folders whose name is that of a split.

    A further word must be shared with the folder of another split, as in "cars_train" and "cars_test".
    """
    groups: dict[tuple[str, ...], dict[str, str]] = {}
    for name in names:
        if part := part_in(name):
            rest = tuple(word for word in words(name) if word not in (*WORDS, *FILLERS, "trainval"))
            groups.setdefault(rest, {})[name] = part
    return {
        name: part
        for rest, group in groups.items()
        if not rest or len(set(group.values())) > 1
        for name, part in group.items()
    }


def settle_evaluation[T](parts: dict[str, T]) -> dict[str, T]:
    """Gives the `EVALUATION` part its place. Beside both other splits it has none, and keeps its name."""
    free = [part for part in ("test", "validation") if part not in parts]
    return {free[0] if part == EVALUATION and free else part: value for part, value in parts.items()}
