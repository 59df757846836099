import tarfile

import pytest

from tests.helpers import DATA


@pytest.fixture
def released(tmp_path):
    """Extracts the run directories of earlier releases."""
    with tarfile.open(DATA / "released" / "runs.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    return tmp_path / "released"
