"""Arrays as the TensorProto messages that `tf.io.serialize_tensor` writes."""

import math
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from tfdata.core import messages
from tfdata.core.errors import TFDataError

_STRING = 7
# By their numbers in TensorFlow's DataType.
_DTYPES = {
    1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 8: "complex64", 9: "int64",
    10: "bool", 14: "bfloat16", 17: "uint16", 18: "complex128", 19: "float16", 22: "uint32", 23: "uint64",
}  # fmt: skip
_NUMBERS = {name: number for number, name in _DTYPES.items()}


def to_tensor(array: NDArray[Any]) -> bytes:
    tensor = messages.TensorProto()
    tensor.tensor_shape.SetInParent()
    for length in array.shape:
        tensor.tensor_shape.dim.add(size=length)
    strings = array.ravel().tolist() if array.dtype.kind in "OSU" else None
    if strings is not None and all(isinstance(each, bytes | str) for each in strings):
        tensor.dtype = _STRING
        tensor.string_val.extend(each.encode() if isinstance(each, str) else each for each in strings)
    elif array.dtype.name in _NUMBERS:
        tensor.dtype = _NUMBERS[array.dtype.name]
        tensor.tensor_content = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    else:
        raise TFDataError(f"a TensorFlow tensor cannot hold {array.dtype}")
    return bytes(tensor.SerializeToString())


def from_tensor(data: bytes) -> NDArray[Any]:
    """Strings come as an array of `bytes` objects. Raises `ValueError` for any other message."""
    try:
        tensor = messages.TensorProto.FromString(data)
    except DecodeError as error:
        raise ValueError("it is no TensorProto") from error
    shape = [axis.size for axis in tensor.tensor_shape.dim]
    if tensor.dtype == _STRING:
        flat = np.array(tensor.string_val[:], object)
    elif tensor.dtype in _DTYPES:
        # NumPy knows bfloat16 once `ml_dtypes` has been imported, as TensorFlow and JAX do.
        dtype = np.dtype(_DTYPES[tensor.dtype])
        flat = np.frombuffer(tensor.tensor_content, dtype.newbyteorder("<")).astype(dtype)
    else:
        raise ValueError(f"its DataType is {tensor.dtype}, which NumPy has no dtype for")
    if min(shape, default=0) < 0 or math.prod(shape) != len(flat):
        raise ValueError(
            f"it has the shape {tuple(shape)}, and {len(flat):,} values as serialize_tensor packs them"
        )
    return flat.reshape(shape)
