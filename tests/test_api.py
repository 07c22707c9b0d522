"""Every public name is documented, the examples run, and the reference is that of today's docstrings."""

import doctest
import importlib.util
import inspect
import pkgutil
import runpy
import types
from pathlib import Path

import pytest

import cnnlab

ROOT = Path(__file__).parents[1]
MODULES = [module.name for module in pkgutil.walk_packages(cnnlab.__path__, "cnnlab.")]
WITH_EXAMPLES = [
    name
    for name in MODULES
    if ">>> " in Path(importlib.util.find_spec(name).origin).read_text(encoding="utf-8")
]


@pytest.fixture(scope="module")
def reference():
    return types.SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "make_api.py")))


def gaps(reference, name, item):
    """What is missing from the documentation of a class or function."""
    if item.docstring is None:
        return [f"{name} has no docstring"]
    found = [] if ">>> " in item.docstring.value else [f"{name} has no example"]
    described = reference.arguments(item)
    found += [
        f"{name} does not describe {each}" for each in reference.parameters(item) if each not in described
    ]
    return found + [
        f"{name}.{method} has no docstring"
        for method, member in reference.methods(item).items()
        if member.docstring is None
    ]


def test_each_public_name_has_a_docstring_with_its_arguments_and_an_example(reference):
    namespaces = reference.public_names()
    listed = {name for items in namespaces.values() for name in items}
    for module in cnnlab, cnnlab.models, cnnlab.layers, cnnlab.training:
        for name in set(module.__all__) - listed:
            assert not (inspect.isclass(getattr(module, name)) or inspect.isroutine(getattr(module, name))), (
                name
            )
    found = [
        gap
        for namespace, items in namespaces.items()
        for name, item in items.items()
        for gap in gaps(reference, f"{namespace}.{name}", item)
    ]
    assert not found, "\n".join(found)


def test_gaps_are_noticed(reference):
    code = '''
    def bare(): ...

    class Layer:
        """A layer.

        Args:
            size: its size.
        """
        size: int
        depth: int = 1
        def grow(self): ...
    '''
    with reference.griffe.temporary_visited_module(code) as module:
        assert gaps(reference, "bare", module["bare"]) == ["bare has no docstring"]
        assert gaps(reference, "Layer", module["Layer"]) == [
            "Layer has no example",
            "Layer does not describe depth",
            "Layer.grow has no docstring",
        ]


def test_all_that_a_part_exports_has_a_docstring(reference):
    package = reference.load_package()
    exported = [part[name] for part in package.modules.values() for name in part.exports or ()]
    assert not [item.path for item in exported if (item.is_class or item.is_function) and not item.docstring]


def test_the_reference_is_current(reference):
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.page()
    assert is_current, "Run python docs/make_api.py."


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_examples_in_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted and not result.failed
