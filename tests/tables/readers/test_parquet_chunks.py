import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tanoak.tables._readers import parquet


@pytest.mark.parametrize(
    ("target_rows", "max_rows", "expected_sizes"),
    [
        (10_000, 10_000, [10_000, 0, 7000]),
        (4999, 5000, [5000, 5000, 0, 5000, 2000]),
        (1, 3000, [3000, 2000, 3000, 2000, 0, 3000, 2000, 2000]),
    ],
)
def test_chunks_cover_each_row_once(tmp_path, monkeypatch, target_rows, max_rows, expected_sizes):
    monkeypatch.setattr(parquet, "BATCH_VALUES", 1)
    for index, values in enumerate(np.split(np.arange(17_000), [10_000, 10_000])):
        pq.write_table(pa.table({"x": values}), tmp_path / f"{index}.parquet", row_group_size=5000)
    chunks = parquet.list_parquet_chunks(
        tmp_path, parquet.find_parquet_parts(tmp_path), target_rows, max_rows
    )
    assert [len(chunk.rows) for chunk in chunks] == expected_sizes
    table = pa.concat_tables(batch for chunk in chunks for batch in chunk.iterate_batches())
    assert table["x"].to_pylist() == list(range(17_000))
