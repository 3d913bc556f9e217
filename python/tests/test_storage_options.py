import pyarrow as pa
import pytest

import alluvium
import servers


@pytest.mark.parametrize("start", [servers.seaweedfs, servers.azurite])
def test_storage_options_reach_the_store(start):
    with start() as server:
        url, options = f"{server.url}/t", server.variables | {"allow_http": "true"}
        short = {
            key.lower().removeprefix("aws_").removeprefix("azure_storage_"): value
            for key, value in options.items()
        }
        alluvium.write_deltalake(url, pa.table({"id": [1, 2]}), storage_options=options)
        table = alluvium.DeltaTable(url, storage_options=short)
        table.delete("id = 1")
        query = alluvium.QueryBuilder().register("t", table).execute("SELECT id FROM t")
        for rows in (table.scan(), query, table.to_pyarrow_dataset().to_table()):
            assert pa.table(rows).to_pylist() == [{"id": 2}]
        assert [uri.rpartition("/")[0] for uri in table.file_uris()] == [url]
        (gone,) = table.vacuum(0, dry_run=False, enforce_retention_duration=False)
        assert gone.startswith("part-")
