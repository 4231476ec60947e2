import warnings

import pytest

import tanoak
from tanoak.tables.options import TableWarning


class RecordingReader:
    """Call `read_table` on a path or on file content, and record the warning text of the last call."""

    def __init__(self, directory):
        self.directory, self.warning_text = directory, ""

    def read_columns(self, source, **options):
        path = source
        if isinstance(source, str | bytes):
            path = self.directory / "table.csv"
            path.write_bytes(source.encode() if isinstance(source, str) else source)
        with warnings.catch_warnings(record=True) as records:
            warnings.simplefilter("always")
            table = tanoak.read_table(path, **options)
        self.warning_text = " ".join(
            str(record.message) for record in records if record.category is TableWarning
        )
        return table.to_pydict()

    def parse_column(self, values, delimiter=";", **options):
        """Read `values` as the second column of a two-column file."""
        lines = [f'{index * 7}{delimiter}"{value}"\n' for index, value in enumerate(values)]
        return self.read_columns(f"n{delimiter}x\n" + "".join(lines), header=1, **options)["x"]


@pytest.fixture
def reader(tmp_path):
    return RecordingReader(tmp_path)
