"""`save` and `load` on file objects."""

import gzip
import io
import zipfile

import numpy as np
import pytest

import tanoak
from tanoak.persist import ModelFileError

X = np.arange(40.0).reshape(20, 2)


@pytest.fixture(scope="module")
def model():
    return tanoak.RandomForestRegressor(3, random_state=0).fit(X, X[:, 0])


class ShortTransferFile(io.RawIOBase):
    """An unseekable file that transfers at most 5 bytes per call, as a pipe may."""

    def __init__(self):
        self.content = bytearray()

    def write(self, data):
        self.content += data[:5]
        return len(data[:5])

    def readinto(self, buffer):
        count = min(5, len(buffer), len(self.content))
        buffer[:count] = self.content[:count]
        del self.content[:count]
        return count


def test_a_file_object_receives_the_bytes_of_a_file_at_its_position(model, tmp_path):
    buffer = io.BytesIO()
    buffer.write(b"prefix")
    tanoak.save(model, buffer)
    tanoak.save(model, tmp_path / "model.tanoak")
    assert buffer.getvalue() == b"prefix" + (tmp_path / "model.tanoak").read_bytes()
    buffer.seek(6)
    np.testing.assert_array_equal(tanoak.load(buffer).predict(X), model.predict(X))
    assert not buffer.closed


def test_compressed_and_unbuffered_files_are_supported(model, tmp_path):
    with gzip.open(tmp_path / "model.gz", "wb") as file:
        tanoak.save(model, file)
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as archive, archive.open("model", "w") as file:
        tanoak.save(model, file)
    tanoak.save(model, unbuffered := ShortTransferFile())
    with gzip.open(tmp_path / "model.gz") as compressed, zipfile.ZipFile(tmp_path / "model.zip") as archive:
        for file in compressed, archive.open("model"), unbuffered:
            np.testing.assert_array_equal(tanoak.load(file).predict(X), model.predict(X))


@pytest.mark.parametrize("file", [io.StringIO(), b"content", None])
def test_only_binary_file_objects_are_accepted(model, file):
    with pytest.raises(TypeError, match=r"binary file object.*'wb'"):
        tanoak.save(model, file)
    with pytest.raises(TypeError, match=r"binary file object.*'rb'"):
        tanoak.load(file)


def test_errors_describe_the_state_of_the_file_object(model, tmp_path):
    tanoak.save(model, buffer := io.BytesIO())
    with pytest.raises(ModelFileError, match="positioned at its end"):
        tanoak.load(buffer)
    with pytest.raises(ModelFileError, match="The file object is corrupt"):
        tanoak.load(io.BytesIO(buffer.getvalue()[:-1]))
    with (tmp_path / "model.tanoak").open("wb") as file, pytest.raises(io.UnsupportedOperation):
        tanoak.load(file)


def test_nothing_is_written_for_a_model_that_cannot_be_saved():
    with pytest.raises(ModelFileError, match="not a fitted model"):
        tanoak.save(tanoak.RandomForestRegressor(), buffer := io.BytesIO())
    assert buffer.getvalue() == b""
