import os

import pytest

from gradfuse.runtime import settings


@pytest.fixture(scope="session", autouse=True)
def temporary_disk_cache(tmp_path_factory):
    """Tests, and the processes they start, never touch the user's own cache."""
    os.environ["GRADFUSE_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def restore_settings():
    """Undoes the test's calls of `gf.configure`."""
    before = dict(settings.chosen)
    yield
    settings.chosen.clear()
    settings.change(before)
