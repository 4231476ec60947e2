import pytest

import tanoak
from tanoak.tables._dataset import read_dataset
from tanoak.tables.options import ColumnRoles, ReadOptions, TableError


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "t.csv").write_text("x,w,site,y\n1.5,1,a,0.5\n2.5,-2,,1.5\n0.5,1,b,2.5\n")
    return path


def test_read_config_keeps_the_json_keys_of_released_model_files(path):
    stored = read_dataset(path, ReadOptions(), ColumnRoles(target="y")).read_config.to_json()
    released_keys = (
        "columns has_header target weights groups time skip_unlabelled parts zoned date_order decimal gaps "
        "grid digest"
    )
    assert set(released_keys.split()) <= set(stored)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"target": "sit"}, r"--target: t.csv has no column 'sit'\. Did you mean 'site'"),
        ({"drop": ("9",)}, r"--drop: t.csv has no column 9\. Use a position from 1 to 4"),
        ({"target": "y", "groups": "y"}, r"'y' is both the target and in --groups\. Remove"),
        ({"weights": "w"}, r"--weights 'w' is -2 in data row 2\. Give"),
        ({"groups": "site"}, r"--groups 'site' is missing in data row 2\. Give"),
        ({"time": "site"}, r"--time 'site' has type string\. Choose"),
    ],
)
def test_an_invalid_role_raises_with_the_option_the_value_and_the_remedy(path, roles, message):
    with pytest.raises(TableError, match=message):
        read_dataset(path, ReadOptions(), ColumnRoles(**roles))


@pytest.mark.parametrize("name", ["decimal", "date_order", "normalize"])
def test_read_table_rejects_an_unknown_option_value(path, name):
    with pytest.raises(ValueError, match=f"{name}.*'x'"):
        tanoak.read_table(path, **{name: "x"})
