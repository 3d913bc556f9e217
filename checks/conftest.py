"""Fixtures: the binary that ALLUVIUM_BINARY names, Spark, stores, and a folder for a table."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from pyspark.sql import SparkSession

import kafka
import servers
from engines import Alluvium, Engine, Spark, Table
from reference.spark import empty_session, local_spark

ROOT = Path(__file__).resolve().parent.parent


@pytest.fixture
def alluvium(tmp_path: Path) -> Alluvium:
    target = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
    binary = Path(os.environ.get("ALLUVIUM_BINARY", target / "debug" / "alluvium"))
    if not binary.is_file():
        pytest.exit(f"{binary} is missing: run `cargo build`, or set ALLUVIUM_BINARY", returncode=1)
    return Alluvium(binary.resolve(), tmp_path / "warehouse")


@pytest.fixture(scope="session")
def s3() -> Iterator[servers.Server]:
    with servers.seaweedfs() as server:
        yield server


@pytest.fixture(scope="session")
def azure() -> Iterator[servers.Server]:
    with servers.azurite() as server:
        yield server


@pytest.fixture(scope="module")
def broker() -> Iterator[kafka.Broker]:
    with kafka.broker(servers.CACHE, servers.free_ports(3)) as server:
        yield server


@pytest.fixture(scope="session")
def jvm() -> Iterator[SparkSession]:
    with local_spark() as session:
        yield session


@pytest.fixture
def spark(jvm: SparkSession) -> Iterator[Spark]:
    with empty_session(jvm) as session:
        yield Spark(session)


@pytest.fixture(params=["alluvium-first", "spark-first"])
def pair(request: pytest.FixtureRequest, alluvium: Alluvium, spark: Spark) -> tuple[Engine, Engine]:
    """Both engines, once in each order."""
    return (alluvium, spark) if request.param == "alluvium-first" else (spark, alluvium)


@pytest.fixture(params=["deletion-vectors", "copy-on-write"])
def mode(request: pytest.FixtureRequest) -> str:
    """The table property that chooses how rows are changed, once with each value."""
    return f"'delta.enableDeletionVectors' = '{str(request.param == 'deletion-vectors').lower()}'"


@pytest.fixture
def table(tmp_path: Path) -> Table:
    return Table(tmp_path / "table")


@pytest.fixture
def invoices() -> Path:
    return shared_folder("invoices")


@pytest.fixture
def spark_golden() -> Path:
    return shared_folder("spark-golden")


def shared_folder(name: str) -> Path:
    folder = Path(os.environ.get("ALLUVIUM_SHARED", ROOT.parent / "shared")) / name
    if not folder.is_dir():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{folder} is missing: set ALLUVIUM_SHARED")
    return folder
