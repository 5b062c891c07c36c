import pickle

import numpy as np
import pytest
import safetensors.torch
import torch

from stgraph.errors import InputError
from stgraph.io import model_file
from stgraph.io.atomic import atomic_path, check_writable
from stgraph.io.model_file import read_tree, write_tree


@pytest.fixture
def saved(tmp_path):
    write_tree(tmp_path / "m.stg", {"weights": torch.arange(100.0)})
    return tmp_path / "m.stg"


def test_a_tree_comes_back_whole(tmp_path):
    tree = {
        "a": [np.eye(2)[::-1], {"b": torch.tensor(3)}],
        "c": np.empty(0),
        "d": np.inf,
        "e": None,
    }
    write_tree(tmp_path / "m", tree)
    back = read_tree(tmp_path / "m")
    assert back["a"][0].tolist() == [[0, 1], [1, 0]] and isinstance(back["a"][0], np.ndarray)
    assert torch.equal(back["a"][1]["b"], torch.tensor(3))
    assert (back["c"].shape, back["d"], back["e"]) == ((0,), np.inf, None)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[:-9], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: data[:-1] + b"\x01", "damaged"),
        (lambda data: pickle.dumps({"weights": 1}), "not a stgraph model"),
        (lambda data: safetensors.torch.save({"w": torch.ones(1)}), "not a stgraph model"),
    ],
)
def test_a_bad_file_is_named(saved, spoil, words):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(InputError, match=f"m.stg.*{words}"):
        read_tree(saved)


def test_a_newer_format_asks_for_an_upgrade(saved, monkeypatch):
    written = model_file.FORMAT
    monkeypatch.setattr(model_file, "FORMAT", written - 1)
    with pytest.raises(InputError, match=f"format {written}.*upgrade"):
        read_tree(saved)


def test_a_failed_write_keeps_the_old_file(saved):
    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt), atomic_path(saved) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize("name", ["absent/m.stg", "."])
def test_an_unwritable_path_is_named(tmp_path, name):
    with pytest.raises(InputError, match="cannot write"):
        check_writable(tmp_path / name)
