"""Put an encoded matrix on the device in a type and layout that the kernels read."""

import numpy as np

from tanoak._gpu.device import Device, DeviceArray
from tanoak._gpu.kernels.matrix_view import DeviceMatrix
from tanoak._utils.arrays import Array

#: Kernels are compiled for these. A wider one of them holds any other type's values.
_KERNEL_DTYPES = (np.float64, np.float32, np.uint8)


def upload_matrix(device: Device, X: Array | DeviceArray, threads: int) -> DeviceMatrix:
    """Return a view of `X` on the device. A suitable device array is not copied."""
    elements = device.upload(X, threads)
    if elements.dtype not in _KERNEL_DTYPES:
        elements = elements.astype(np.float32 if elements.itemsize <= 2 else np.float64)
    if not elements.flags.f_contiguous:
        elements = device.xp.ascontiguousarray(elements)
    n_rows, n_features = elements.shape
    strides = (n_features, 1) if elements.flags.c_contiguous else (1, n_rows)
    return DeviceMatrix(elements, n_rows, n_features, *strides)
