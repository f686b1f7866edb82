import tarfile

import pytest


@pytest.fixture
def folder(request, tmp_path):
    """For test_format_N.py, what format_N.tar.xz holds."""
    with tarfile.open(request.path.with_name(f"{request.path.stem.removeprefix('test_')}.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path
