from collections.abc import Iterator
from pathlib import Path

import pytest

import alluvium


@pytest.fixture
def db(tmp_path: Path) -> Iterator[alluvium.Connection]:
    with alluvium.connect(tmp_path / "warehouse") as connection:
        yield connection
