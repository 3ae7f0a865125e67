"""Which replies may reach a strategy. One NaN, or one forged sample count, would otherwise ruin the model."""

import numpy as np
from flwr.app import ArrayRecord, MetricRecord, RecordDict

from fedbeam.payload import ARRAYS, CONTROL, EXAMPLES, METRICS, array_records, values


def defect(request: RecordDict, reply: RecordDict, samples_held: int) -> str | None:
    """Why `reply` must be left out, or None if it is sound."""
    metrics, records = reply.get(METRICS), array_records(reply)
    count = metrics.get(EXAMPLES) if isinstance(metrics, MetricRecord) else None
    if not isinstance(count, int) or not 0 <= count <= samples_held:
        return "impossible sample count"
    if count == 0:
        return None
    expected = {name: _outline(sent) for name, sent in array_records(request).items() if name in (ARRAYS, CONTROL)}
    if {name: _outline(record) for name, record in records.items()} != expected:
        return "wrong shape"
    try:
        arrays = [(array.shape, values(array)) for record in records.values() for array in record.values()]
        numbers = np.concatenate([flat.reshape(shape) for shape, flat in arrays], axis=None)
    except (ValueError, TypeError, EOFError):
        return "wrong shape"
    return None if np.isfinite(numbers).all() else "non-finite values"


def _outline(record: ArrayRecord) -> dict[str, tuple]:
    return {name: (array.dtype, *array.shape) for name, array in record.items()}
