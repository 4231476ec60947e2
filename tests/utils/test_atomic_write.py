import pytest

from tanoak._utils.atomic_write import write_atomically


def test_an_interrupted_write_leaves_the_old_file_and_no_temporary_file(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_replacing_preserves_a_symlink_and_the_permissions(tmp_path):
    path, link = tmp_path / "private.txt", tmp_path / "link.txt"
    path.write_text("old")
    path.chmod(0o600)
    link.symlink_to(path)
    with write_atomically(link) as temporary_path:
        temporary_path.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777, link.is_symlink()) == ("new", 0o600, True)


@pytest.mark.parametrize(
    ("name", "message"), [("absent/out.txt", "directory does not exist"), (".", "is a directory")]
)
def test_an_invalid_output_path_raises_with_the_reason(tmp_path, name, message):
    with pytest.raises(OSError, match=message), write_atomically(tmp_path / name):
        pass
