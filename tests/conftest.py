from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared_data():
    """The public corpora and gold labels, which are not part of the repository."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not in ../shared/data")
    return folder
