"""A file that is not a model is refused by its name, and by what it is."""

import gzip
import os
import pickle
import tarfile

import numpy as np
import pytest
import safetensors.numpy
import torch

import terrace

STATE = {"weight": torch.ones(2)}


def write_tar(path):
    with tarfile.open(path, "w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))


def write_array(path):
    with path.open("wb") as file:
        np.save(file, np.ones(2))


def write_three_gigabytes(path):
    path.touch()
    os.truncate(path, 3 * 2**30)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html>", "HTML page"),
        (b'{"error": "not found"}', "text"),
        (gzip.compress(b"model", mtime=0), "compressed"),
        (pickle.dumps({}), "pickle"),
        (safetensors.numpy.save({"weight": np.ones(2)}), "safetensors"),
        (lambda path: torch.save(STATE, path), "state_dict"),
        (lambda path: torch.save(STATE, path, _use_new_zipfile_serialization=False), "state_dict"),
        (write_tar, "tar archive"),
        (write_array, "NumPy array"),
        (write_three_gigabytes, "at most 2 GB"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.symlink_to(os.devnull), "not a regular file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_wrong_kind_of_file(tmp_path, content, cause):
    path = tmp_path / "model.onnx"
    content(path) if callable(content) else path.write_bytes(content)
    with pytest.raises(terrace.InvalidModelError, match=f"{path} .*{cause}"):
        terrace.compile(path)
