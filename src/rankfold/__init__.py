"""Approximate, complete and separate low-rank data, with a word on how far to trust each answer."""

import lazy_loader

__version__ = "0.3.0"

# Each name in __init__.pyi is imported on first use, so that `import rankfold` stays quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
