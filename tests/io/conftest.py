import pytest


@pytest.fixture
def file(tmp_path):
    """Write a file whose lines are given joined by ` / `, and return its path."""

    def write(text, name="readings.csv", encoding="utf-8"):
        path = tmp_path / name
        path.write_bytes(text.replace(" / ", "\n").encode(encoding))
        return path

    return write


@pytest.fixture
def refused():
    """Check that reading raises one line that holds all of `words`."""
    from stgraph import InputError, read

    def check(source, *words, reader=read, **options):
        with pytest.raises(InputError) as caught:
            reader(source, **options)
        message = str(caught.value)
        assert "\n" not in message
        assert [word for word in words if word not in message] == [], message

    return check
