from collections.abc import Iterator

import pytest

pytest_plugins = ["dbt.tests.fixtures.project"]


@pytest.fixture(scope="class")
def dbt_profile_target(tmp_path_factory: pytest.TempPathFactory) -> dict[str, object]:
    warehouse = str(tmp_path_factory.mktemp("warehouse"))
    return {"type": "alluvium", "warehouse": warehouse, "threads": 2}


@pytest.fixture(scope="class")
def logs_dir(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """dbt's own fixture would write into the checkout."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DBT_LOG_PATH", path := str(tmp_path_factory.mktemp("logs")))
        patch.setenv("DO_NOT_TRACK", "1")
        yield path
