import numpy as np
from flwr.app import Array, ArrayRecord, RecordDict

from fedbeam import payload

ARRAYS = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "count": np.array(7), "b": np.ones(3, np.float32)}


def test_dense_records_are_flowers_own_byte_for_byte():
    layout, stock = payload.Layout(ARRAYS), ArrayRecord({name: Array(array) for name, array in ARRAYS.items()})
    assert dict(layout.pack(layout.unpack(stock))) == dict(stock)
    assert payload.size_in_bytes(RecordDict({"arrays": stock})) == 6 * 4 + 8 + 3 * 4


def test_column_major_arrays_are_read_in_row_order():
    np.testing.assert_array_equal(payload.values(Array(ARRAYS["w"].T)), ARRAYS["w"].T.ravel())


def test_under_a_mask_only_survivors_travel():
    layout, vector, mask = payload.Layout(ARRAYS), np.arange(1, 11, dtype=np.float32), np.arange(10) % 3 == 0
    content = RecordDict({"arrays": layout.pack(vector, mask), "mask": payload.pack_mask(mask)})
    assert payload.size_in_bytes(content) == 4 * 4 + 2
    np.testing.assert_array_equal(layout.unpack(content["arrays"], layout.unpack_mask(content["mask"])), vector * mask)
