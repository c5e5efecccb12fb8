"""The atomic HDF5 writer. tests/dynafill/recording/test_writer.py covers full disks and kills."""

import h5py
import pytest

from dynafill.io.hdf5 import AtomicHdf5Writer


def write_dataset(file, name, values):
    file[name] = values


def test_file_appears_on_commit(tmp_path):
    with AtomicHdf5Writer(tmp_path / "a.tmp") as writer:
        writer.submit_job(write_dataset, "numbers", [1, 2])
        writer.commit(tmp_path / "a.h5")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.h5"]
    with h5py.File(tmp_path / "a.h5") as file:
        assert file["numbers"][:].tolist() == [1, 2]


@pytest.mark.parametrize("job_count", [0, 10])
def test_uncommitted_file_is_deleted(tmp_path, job_count):
    with AtomicHdf5Writer(tmp_path / "a.tmp") as writer:
        for index in range(job_count):
            writer.submit_job(write_dataset, str(index), [index])
    assert list(tmp_path.iterdir()) == []


def test_failed_job_prevents_the_commit(tmp_path):
    with pytest.raises(TypeError), AtomicHdf5Writer(tmp_path / "a.tmp") as writer:
        writer.submit_job(write_dataset, "object", object())
        writer.commit(tmp_path / "a.h5")
    assert list(tmp_path.iterdir()) == []
