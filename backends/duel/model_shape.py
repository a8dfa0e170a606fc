"""The sizes of a side's model, from what its server lists or from its file."""

from pathlib import Path

from backends.analysis.ceiling.tensors import shape_of
from backends.model.shape import ModelShape, TensorTable
from backends.tokens.gguf_file import read_tensors


def model_shape(listed: TensorTable | None, path: Path | None) -> ModelShape | None:
    """The file fills in where the list is not enough: Ollama does not name every type of tensor."""
    shape = shape_of(listed) if listed else None
    if path and (shape is None or shape.unknown) and (in_file := read_tensors(path)):
        return shape_of(in_file)
    return shape
