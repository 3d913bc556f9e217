"""dbt's own suites for adapters, and the strategies that they do not cover."""

import pytest
from dbt.tests.adapter.basic import (
    expected_catalog,
    test_adapter_methods,
    test_base,
    test_docs_generate,
    test_empty,
    test_ephemeral,
    test_generic_tests,
    test_incremental,
    test_singular_tests,
    test_singular_tests_ephemeral,
    test_snapshot_check_cols,
    test_snapshot_timestamp,
    test_table_materialization,
    test_validate_connection,
)
from dbt.tests.adapter.incremental import (
    test_incremental_merge_exclude_columns,
    test_incremental_microbatch,
    test_incremental_on_schema_change,
    test_incremental_unique_id,
)
from dbt.tests.util import run_dbt

SUITES = [
    test_adapter_methods.BaseAdapterMethod,
    test_base.BaseSimpleMaterializations,
    test_empty.BaseEmpty,
    test_ephemeral.BaseEphemeral,
    test_generic_tests.BaseGenericTests,
    test_incremental.BaseIncremental,
    test_incremental.BaseIncrementalBadStrategy,
    test_incremental.BaseIncrementalNotSchemaChange,
    test_incremental_merge_exclude_columns.BaseMergeExcludeColumns,
    test_incremental_microbatch.BaseMicrobatch,
    test_incremental_on_schema_change.BaseIncrementalOnSchemaChange,
    test_incremental_unique_id.BaseIncrementalUniqueKey,
    test_singular_tests.BaseSingularTests,
    test_singular_tests_ephemeral.BaseSingularTestsEphemeral,
    test_snapshot_check_cols.BaseSnapshotCheckCols,
    test_snapshot_timestamp.BaseSnapshotTimestamp,
    test_table_materialization.BaseTableMaterialization,
    test_validate_connection.BaseValidateConnection,
]
globals().update({f"Test{suite.__name__}": type("Test", (suite,), {}) for suite in SUITES})

CATALOG = {
    "role": None,
    "id_type": "bigint",
    "text_type": "string",
    "time_type": "timestamp",
    "view_type": "VIEW",
    "table_type": "BASE TABLE",
    "model_stats": expected_catalog.no_stats(),
}


class TestDocs(test_docs_generate.BaseDocsGenerate):
    @pytest.fixture(scope="class")
    def expected_catalog(self, project):
        return expected_catalog.base_expected_catalog(project, **CATALOG)


class TestDocsReferences(test_docs_generate.BaseDocsGenReferences):
    @pytest.fixture(scope="class")
    def expected_catalog(self, project):
        return expected_catalog.expected_references_catalog(
            project, **CATALOG, bigint_type="bigint"
        )


QUERY = """
{% if is_incremental() %} select * from values (1, 'b'), (3, 'b') t(id, part)
{% else %} select * from values (1, 'a'), (2, 'b') t(id, part) {% endif %}
"""
STRATEGIES = {
    "append": ("", ["1a", "1b", "2b", "3b"]),
    "merge": ("unique_key='id'", ["1b", "2b", "3b"]),
    "insert_overwrite": ("partition_by='part'", ["1a", "1b", "3b"]),
    "replace_where": ("incremental_predicates=\"part >= 'a'\"", ["1b", "3b"]),
}
CONTRACT = """
models:
  - name: checked
    description: It's ${here}
    config:
      materialized: table
      contract: {enforced: true}
      persist_docs: {relation: true, columns: true}
    columns:
      - name: id
        data_type: int
        description: key
        constraints: [{type: not_null}, {type: check, expression: id > 0}]
"""


class TestModels:
    @pytest.fixture(scope="class")
    def models(self):
        config = "{{{{ config(materialized='incremental', incremental_strategy='{}', {}) }}}}"
        models = {
            f"{name}.sql": config.format(name, own) + QUERY for name, (own, _) in STRATEGIES.items()
        }
        return models | {"checked.sql": "select {{ var('id', 1) }} as id", "schema.yml": CONTRACT}

    def test_strategies_and_contracts(self, project):
        run_dbt(["run"])
        run_dbt(["run"])
        for name, (_, expected) in STRATEGIES.items():
            rows = project.run_sql(
                f"select id || part from {{schema}}.{name} order by 1", fetch="all"
            )
            assert [row[0] for row in rows] == expected
        run_dbt(["run", "--select", "checked", "--vars", "id: 0"], expect_pass=False)
        assert project.run_sql("select id from {schema}.checked", fetch="all") == [(1,)]
        comment = "select comment from information_schema.tables where table_name = 'checked'"
        assert project.run_sql(comment, fetch="one") == ("It's ${here}",)
