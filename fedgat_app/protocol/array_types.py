"""The arrays that a message may hold. Each type is checked on arrival."""

from functools import partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator


def _check(kind: type[np.generic], dimensions: int | None, value: object) -> object:
    if not (isinstance(value, np.ndarray) and np.issubdtype(value.dtype, kind)):
        raise ValueError(f"not an array of {kind.__name__}")
    if dimensions is not None and value.ndim != dimensions:
        raise ValueError(f"not an array of {dimensions} dimensions")
    return value


def _array_of(kind: type[np.generic], dimensions: int | None) -> PlainValidator:
    return PlainValidator(partial(_check, kind, dimensions))


Weights = Annotated[NDArray[np.floating], _array_of(np.floating, 1)]  # all of a network's
FloatList = Annotated[NDArray[np.floating], _array_of(np.floating, 1)]
FloatRows = Annotated[NDArray[np.floating], _array_of(np.floating, 2)]
FloatArray = Annotated[NDArray[np.floating], _array_of(np.floating, None)]
IntegerRows = Annotated[NDArray[np.signedinteger], _array_of(np.signedinteger, 2)]
Hashes = Annotated[NDArray[np.uint64], _array_of(np.uint64, 1)]
PeriodList = Annotated[NDArray[np.int8], _array_of(np.int8, 1)]
FixedPoint = Annotated[NDArray[np.int64], _array_of(np.int64, None)]
