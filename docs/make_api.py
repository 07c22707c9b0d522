"""Writes docs/api.md from the docstrings: python docs/make_api.py"""

import itertools
import re
from pathlib import Path

import griffe

PAGE = Path(__file__).with_name("api.md")
NAMESPACES = ("cnnlab", "cnnlab.data", "cnnlab.models", "cnnlab.layers", "cnnlab.training")
# The rest of cnnlab.data serves the other parts.
DATA_NAMES = ("Split", "batch_indices", "evaluation_batches", "find_images", "prepare", "training_batches")
INTRODUCTION = """# API reference

`python docs/make_api.py` writes this page from the docstrings, and the tests run its examples. Where an
example does not import a name, it is one of the same namespace, or `jax`, `jnp`, `np`, `nn` or `optax`.
"""

type Item = griffe.Object | griffe.Alias


def load_package() -> Item:
    """The source as griffe reads it. Nothing is imported."""
    return griffe.load("cnnlab", search_paths=[PAGE.parents[1]], try_relative_path=False)


def public_names() -> dict[str, dict[str, Item]]:
    """The classes and functions of each namespace. One that is in several is listed in the first."""
    package = load_package()
    namespaces: dict[str, dict[str, Item]] = {}
    listed = set()
    for namespace in NAMESPACES:
        module = package.modules_collection[namespace]
        names = {"cnnlab": module.imports, "cnnlab.data": DATA_NAMES}.get(namespace, module.exports)
        namespaces[namespace] = {}
        for name in sorted(names, key=lambda name: (name.lower(), name)):
            # A function may share its name with its file, so the import is followed, and not the name.
            path = module.imports.get(name, f"{namespace}.{name}")
            if not path.startswith("cnnlab."):
                continue
            item = package.modules_collection[path]
            if (item.is_class or item.is_function) and item.canonical_path not in listed:
                listed.add(item.canonical_path)
                namespaces[namespace][name] = item
    return namespaces


def methods(item: Item) -> dict[str, Item]:
    """A class's own public methods and properties, but for those that fill in a base's."""
    if not item.is_class:
        return {}
    inherited = {name for base in item.mro() for name in base.members}
    return {
        name: member
        for name, member in item.members.items()
        if (member.is_function or "property" in member.labels)
        and not (name.startswith("_") or name == "setup" or name in inherited)
    }


def parameters(item: Item) -> dict[str, str]:
    """Each parameter, as a signature spells it. Those of a Flax module or a named tuple are its fields."""
    if item.is_class and not item.parameters:
        fields = {name: each for kind in [*item.mro()[::-1], item] for name, each in kind.attributes.items()}
        return {
            name: name if field.value is None else f"{name}={field.value}"
            for name, field in fields.items()
            if field.annotation and "instance-attribute" in field.labels and not name.startswith("_")
        }
    spelled, is_past_star = {}, False
    for parameter in item.parameters:
        name, kind = parameter.name, parameter.kind.name
        if kind.startswith("var_"):
            spelled[name], is_past_star = ("*" if kind == "var_positional" else "**") + name, True
        elif name not in ("self", "cls"):
            spelled[name] = name if parameter.default is None else f"{name}={parameter.default}"
            if kind == "keyword_only" and not is_past_star:
                spelled[name], is_past_star = f"*, {spelled[name]}", True
    return spelled


def _sections(item: Item) -> list[griffe.DocstringSection]:
    if item.docstring is None:
        return []
    # Google style has one name to an entry, and ours may have several: "mean, std: ...".
    text = re.sub(
        r"^ +\w+(, \w+)+:", lambda names: names[0].replace(", ", ","), item.docstring.value, flags=re.M
    )
    options = {"warnings": False, "returns_named_value": False, "returns_multiple_items": False}
    return griffe.Docstring(text).parse("google", **options)


def arguments(item: Item) -> dict[str, str]:
    """What the docstring says of each argument or attribute. A base may describe an inherited field."""
    described: dict[str, str] = {}
    for owner in [item, *item.mro()] if item.is_class else [item]:
        for section in _sections(owner):
            for entry in section.value if section.kind.name in ("parameters", "attributes") else ():
                for name in entry.name.lstrip("*").split(","):
                    if owner is item or name in parameters(item):
                        described.setdefault(name, _one_line(entry.description))
    return described


def _describe(item: Item) -> list[str]:
    """The text, the arguments, what is returned or raised, and the examples."""
    text, results, examples = [], [], []
    for section in _sections(item):
        match kind := section.kind.name:
            case "text":
                prose, prompt, example = section.value.partition(">>> ")
                text.append(prose.strip())
                examples.append(prompt + example)
            case "admonition":  # As which griffe reads "Example:".
                examples.append(section.value.contents)
            case "raises":
                results += [
                    f"Raises `{each.annotation}` {_one_line(each.description)}" for each in section.value
                ]
            case "returns" | "yields":
                results += [f"{kind.title()}: {_one_line(each.description)}" for each in section.value]
            case _ if kind not in ("parameters", "attributes"):
                raise ValueError(f"{item.path} has a section of {kind}, which this script cannot show.")
    listing = [
        f"- {', '.join(f'`{name}`' for name, _ in entries)}: {description}"
        for description, entries in itertools.groupby(arguments(item).items(), key=lambda entry: entry[1])
    ]
    return [part for part in (*text, "\n".join(listing), *results, *map(_fenced, examples)) if part]


def _fenced(text: str) -> str:
    return re.sub(r"^>>> .*(\n.+)*", lambda example: f"```pycon\n{example[0]}\n```", text, flags=re.MULTILINE)


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _signature(name: str, item: Item) -> str:
    return name if "property" in item.labels else f"{name}({', '.join(parameters(item).values())})"


def page() -> str:
    namespaces = public_names()
    parts = [INTRODUCTION.strip(), "| Namespace | Names |\n|-|-|"]
    for namespace, items in namespaces.items():
        links = (f"[{name}](#{f'{namespace}{name}'.replace('.', '').lower()})" for name in items)
        parts[-1] += f"\n| `{namespace}` | {', '.join(links)} |"
    for namespace, items in namespaces.items():
        parts.append(f"## {namespace}")
        for name, item in items.items():
            parts += [f"### {namespace}.{name}", f"`{_signature(name, item)}`", *_describe(item)]
            for method, member in methods(item).items():
                parts += [f"**`{_signature(f'{name}.{method}', member)}`**", *_describe(member)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
