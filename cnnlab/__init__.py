"""The history of image classifiers, from softmax to DenseNet, rebuilt in JAX and compared.

The names are listed in __init__.pyi and imported on first use, so that `cnnlab --help` does not wait for JAX.
"""

import lazy_loader

from cnnlab import display

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def _view(value: object) -> str:
    from cnnlab.report.views import view

    return view(value)


display.use_view(_view)
