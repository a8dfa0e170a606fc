import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def imports_without_gc() -> Iterator[None]:
    """What is imported stays for good, so the collector need search it neither now nor in the middle of a run."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
