import arff
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import tanoak

FEATURES = ["feature_1", "feature_2"]


def write_arff(frame, path):
    attributes = [(name, "NUMERIC") for name in frame]
    path.write_text(
        arff.dumps({"relation": "r", "attributes": attributes, "data": frame.to_numpy().tolist()})
    )


def write_libsvm(frame, path):
    dump_svmlight_file(frame[FEATURES], frame["label"], str(path), zero_based=False)


def write_parquet_parts(frame, path):
    path.mkdir()
    for index, part in enumerate([frame[:25], frame[25:]]):
        part.to_parquet(path / f"part-{index}.parquet", index=False)


def write_csv_with_total(frame, path):
    pd.concat([frame, frame.sum().to_frame().T]).to_csv(path, index=False)


@pytest.mark.parametrize("write_input", [write_arff, write_libsvm, write_parquet_parts, write_csv_with_total])
def test_each_format_gives_the_results_of_plain_csv(cli, tmp_path, write_input):
    frame = pd.DataFrame(
        np.random.default_rng(0).uniform(1, 9, (60, 3)).round(3), columns=["label", *FEATURES]
    )
    frame.to_csv(tmp_path / "plain.csv", index=False)
    write_input(frame, tmp_path / "other")
    for name in ("plain.csv", "other"):
        cli.run_command(f"fit {name} --target label --trees 5 --seed 0 -o {name}.tanoak")
        cli.run_command(f"predict {name}.tanoak {name} -o {name}.parquet")
    assert tanoak.read_table("other.parquet") == tanoak.read_table("plain.csv.parquet")
