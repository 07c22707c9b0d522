"""An entry with all the layers of settings that bear on it, in the one order of precedence.

Each layer wins over those before it:

1. the named recipe, fitted to the data;
2. defaults: an entry's, those that a module borrows from another row, or those of a run that goes on;
3. what is asked of all rows;
4. what an entry says for itself;
5. a value of a sweep, or of a list to tune;
6. what is asked of one row, as LABEL.key=value.
"""

import dataclasses
import itertools
from collections.abc import Container, Sequence

import flax.linen as nn

from cnnlab import models
from cnnlab.data import Dataset, Preprocessing
from cnnlab.errors import ModelError, blaming, check_choice
from cnnlab.models.tracing import trace
from cnnlab.plans import networks, pretraining
from cnnlab.plans.entries import Entry
from cnnlab.plans.resolving import network_for
from cnnlab.plans.settings import MODEL, Settings, from_keywords, merged, of_model
from cnnlab.training import Recipe, get_recipe


@dataclasses.dataclass(eq=False)
class Draft:
    """One entry on its way to its plans.

    Attributes:
        family: the network of the catalog whose recipes the row takes.
        failure: what the user's code raised, if the row cannot be built.
    """

    entry: Entry
    source: networks.Source
    defaults: Settings
    shared: Settings
    pinned: Settings
    family: models.ModelInfo | None = None
    failure: ModelError | None = None

    def settings(self, varied: Settings | None = None) -> Settings:
        return merged(self.defaults, self.shared, self.entry.settings, varied or {}, self.pinned)

    def named_recipe(self, settings: Settings, dataset: Dataset) -> Recipe:
        recipe = settings.get("recipe", "default")
        if isinstance(recipe, Recipe):
            return recipe
        if recipe == "default" and networks.is_pretrained(self.source):
            recipe = pretraining.default_recipe(self.source, settings)
        return get_recipe(recipe, self.family.name if self.family else None, dataset)


def create_drafts(
    entries: Sequence[Entry], asked: Entry, varied: Settings, baseline: str | None, dataset: Dataset
) -> list[Draft]:
    """`asked` holds what was asked of all rows, and of single rows as "LABEL.key".

    `varied` holds one value of each swept or tuned option, with which the networks can be built.
    """
    shared = {key: value for key, value in asked.settings.items() if "." not in key.removeprefix(MODEL)}
    drafts: dict[str, Draft] = {}
    for entry in entries:
        entry = dataclasses.replace(entry, label=free_label(entry.label, drafts))
        source = networks.load_source(entry.model)
        drafts[entry.label] = Draft(entry, source, from_keywords(entry.defaults), shared, {})

    for key, value in asked.settings.items():
        if key not in shared:
            name, _, option = key.removeprefix(MODEL).rpartition(".")
            found = find_draft(name, list(drafts.values()))
            label = found.entry.label if found else name
            check_choice("row", label, drafts)
            drafts[label].pinned |= of_model({option: value}) if key.startswith(MODEL) else {option: value}

    _find_families(list(drafts.values()), varied, baseline, dataset)
    return list(drafts.values())


def find_draft(name: str | None, drafts: Sequence[Draft]) -> Draft | None:
    """The row with this label or, failing that, the first whose model was typed so."""
    labelled = [draft for draft in drafts if draft.entry.label == name]
    typed = [draft for draft in drafts if isinstance(draft.entry.model, str) and draft.entry.model == name]
    return next(iter(labelled + typed), None)


def free_label(label: str, taken: Container[str]) -> str:
    """
    >>> free_label("mlp", ["mlp", "mlp (2)"])
    'mlp (3)'
    """
    numbered = (f"{label} ({number})" for number in itertools.count(2))
    return next(each for each in itertools.chain([label], numbered) if each not in taken)


def _find_families(drafts: list[Draft], varied: Settings, baseline: str | None, dataset: Dataset) -> None:
    """A network of a known family takes that family's recipes. Any other borrows from such a row."""
    strangers = {}
    for draft in drafts:
        if networks.is_pretrained(draft.source):
            continue
        try:
            with blaming(draft.entry.label):
                network, shape = _sketch(draft, varied, dataset)
                draft.family = models.identify(network)
                if not draft.family and len(drafts) > 1:
                    primitives = {operation.primitive for operation in trace(network, shape).operations}
                    strangers[draft] = "conv_general_dilated" in primitives
        except ModelError as error:
            draft.failure = error

    known = [draft for draft in drafts if draft.family]
    convolutional = [draft for draft in known if draft.family and draft.family.convolutional]
    baseline_first = sorted(known, key=lambda draft: draft is not find_draft(baseline, drafts))
    for draft, is_convolutional in strangers.items():
        lenders = convolutional if is_convolutional else baseline_first
        if not lenders and draft.settings().get("recipe") == "paper":
            lenders = baseline_first
        if lenders:
            _borrow(draft, lenders[0])


def _borrow(draft: Draft, lender: Draft) -> None:
    """Takes the lender's family and, unless another recipe is wanted, its entry's changes to the recipe."""
    draft.family = lender.family
    if draft.settings().get("recipe") in (None, lender.settings().get("recipe", "default")):
        lent = merged(lender.defaults, lender.entry.settings)
        draft.defaults = merged({key: lent[key] for key in lent if not key.startswith(MODEL)}, draft.defaults)


def _sketch(draft: Draft, varied: Settings, dataset: Dataset) -> tuple[nn.Module, tuple[int, int, int]]:
    """The network and its input, as far as they are known before the recipe is."""
    settings = draft.settings(varied)
    recipe = settings["recipe"] if isinstance(settings.get("recipe"), Recipe) else Recipe()
    size = recipe.override(image_size=settings.get("image_size", recipe.image_size)).image_size
    height, width, channels = Preprocessing.for_dataset(dataset, "unit").shape
    shape = size or height, size or width, channels
    return network_for(draft.source, settings, recipe, dataset, max(shape[:2]))[0], shape
