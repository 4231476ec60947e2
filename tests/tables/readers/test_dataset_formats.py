import gzip
import os
import sys
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import dump_svmlight_file

import tanoak
from tanoak.tables._readers import arff, libsvm
from tanoak.tables.options import TableError

ARFF_HEADER = """% Measured in spring, summer, autumn
@RELATION\tpots and pans

@attribute 'rim width'\tREAL
@attribute count integer [0, 9]
@attribute größe{1, 2, 'very big'}
@attribute note string
@attribute fired date "yyyy-MM-dd HH:mm"
@data
"""
ARFF = ARFF_HEADER + "1.5,2.5,2,'a, b','2024-01-31 06:00'\n% A comment\n\n?, 3, 'very big', \"it's\", ?\n"


@pytest.mark.parametrize(
    "content",
    [ARFF, ARFF.replace("\n", "\r\n").encode("utf-8-sig"), gzip.compress(ARFF.encode()), "%\n" * 500 + ARFF],
    ids=["plain", "windows", "gzip", "long comment"],
)
def test_arff_attributes_keep_their_names_and_types(reader, content):
    assert reader.read_columns(content) == {
        "rim width": [1.5, None],
        "count": [2.5, 3],
        "größe": ["2", "very big"],
        "note": ["a, b", "it's"],
        "fired": [datetime(2024, 1, 31, 6), None],
    }


def test_sparse_arff_omits_zeros_and_first_categories(reader, monkeypatch):
    monkeypatch.setattr(arff, "BATCH_VALUES", 1)
    header = "@relation r\n@attribute x numeric\n@attribute y {no,yes}\n@data\n"
    table = reader.read_columns(header + "{0 2.5}\n{1 yes}\n" * 200)
    assert table == {"x": [2.5, 0] * 200, "y": ["no", "yes"] * 200}


def test_a_nominal_attribute_of_numbers_is_categorical(tmp_path):
    (tmp_path / "a.arff").write_text("@relation r\n@attribute code {1,2}\n@data\n1\n2\n")
    assert pa.types.is_dictionary(tanoak.read_table(tmp_path / "a.arff")["code"].type)


@pytest.mark.parametrize("line", ["1,2,3,a,?", "1,2", "x,2,1,a,?", "{9 1}", "1,2,1,'a,?"])
def test_invalid_arff_data_raises_with_its_line(reader, line):
    with pytest.raises(TableError, match="line 10 is not valid ARFF"):
        reader.read_columns(ARFF_HEADER + line + "\n")


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_round_trips_from_scikit_learn(reader, tmp_path, monkeypatch, zero_based):
    monkeypatch.setattr(libsvm, "BATCH_VALUES", 1)
    X, y = np.random.default_rng(0).poisson(0.7, (300, 4)) / 4, np.arange(300) % 2 * 2 - 1
    dump_svmlight_file(X, y, str(tmp_path / "a.svm"), zero_based=zero_based, comment="A comment")
    features = {f"feature_{index + (not zero_based)}": list(X[:, index]) for index in range(4)}
    assert reader.read_columns(tmp_path / "a.svm") == {"label": list(y), **features}


def test_libsvm_features_of_a_model_that_a_file_omits_are_zero(reader):
    X = pd.DataFrame(np.eye(3), columns=["feature_0", "feature_1", "feature_2"])
    model = tanoak.RandomForestClassifier(2).fit(X, [0, 1, 1])
    table = reader.read_columns("1 1:0.5\n", model=model)
    assert table == {"feature_0": [0], "feature_1": [0.5], "feature_2": [0]}


def test_numbers_beside_times_of_day_are_not_libsvm(reader):
    assert list(reader.read_columns("1 12:30\n2 13:05\n3 14:45\n")) == ["column_1", "column_2"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("1 3:1 2:1", "valid LIBSVM"), ("1,2 1:1", "valid LIBSVM"), ("1 999999:1", "limit is 250,000")],
)
def test_unsupported_libsvm_raises_with_the_cause(reader, line, message):
    with pytest.raises(TableError, match=message):
        reader.read_columns(f"1 1:0.5\n{line}\n")


def test_parquet_parts_are_read_in_natural_order_without_metadata_files(reader, tmp_path):
    (directory := tmp_path / "log.parquet").mkdir()
    for index in range(12):
        pq.write_table(pa.table({"x": [index if index else 0.5]}), directory / f"part-{index}.parquet")
    pq.write_table(pa.table({"x": [-1]}), directory / "_metadata")
    for name in ("_SUCCESS", ".part-0.parquet.crc", "README.txt"):
        (directory / name).write_text("x")
    assert reader.read_columns(directory) == {"x": [0.5, *range(1, 12)]}


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems reject undecodable file names")
def test_a_parquet_path_need_not_be_decodable(reader, tmp_path):
    (directory := tmp_path / os.fsdecode(b"\xb9\xf8")).mkdir()
    tanoak.write_table(directory / "a.parquet", pa.table({"x": [1.5]}))
    assert reader.read_columns(directory / "a.parquet") == {"x": [1.5]}


def test_hive_partitions_become_columns(reader, tmp_path):
    table = pa.table({"x": [1.5, 2.5, 3.5], "year": [2023, 2024, 2024], "site": ["a/b c", "007", None]})
    pq.write_to_dataset(table, tmp_path / "log", partition_cols=["year", "site"])
    assert reader.read_columns(tmp_path / "log") == table.to_pydict()


@pytest.mark.parametrize(
    ("second_part", "message"),
    [({"y": [1]}, "differ in the columns 'x', 'y'"), ({"x": ["a"]}, "incompatible")],
)
def test_parquet_parts_of_different_tables_raise(reader, tmp_path, second_part, message):
    pq.write_table(pa.table({"x": [1]}), tmp_path / "a.parquet")
    pq.write_table(pa.table(second_part), tmp_path / "b.parquet")
    with pytest.raises(TableError, match=message):
        reader.read_columns(tmp_path)
