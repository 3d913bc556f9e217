"""`spark.catalog`."""

from typing import Any

from sqlframe.base.catalog import CatalogMetadata, Column, Database, Table, _BaseCatalog

from alluvium.exceptions import ProgrammingError
from alluvium.spark import _sql


class Catalog(_BaseCatalog):
    def currentCatalog(self) -> str:
        return str(self._rows("SELECT current_catalog()")[0][0])

    def currentDatabase(self) -> str:
        return str(self._rows("SELECT current_schema()")[0][0])

    def setCurrentCatalog(self, catalogName: str) -> None:
        self._rows(f"USE CATALOG {_sql.name(catalogName)}")

    def setCurrentDatabase(self, dbName: str) -> None:
        self._rows(f"USE SCHEMA {_sql.table(dbName)}")

    def listCatalogs(self, pattern: str | None = None) -> list[CatalogMetadata]:
        return [CatalogMetadata(row[0], None) for row in self._rows("SHOW CATALOGS", pattern)]

    def listDatabases(self, pattern: str | None = None) -> list[Database]:
        catalog = self.currentCatalog()
        return [Database(row[0], catalog, None, "") for row in self._rows("SHOW SCHEMAS", pattern)]

    def listTables(self, dbName: str | None = None, pattern: str | None = None) -> list[Table]:
        schema = _sql.table(dbName or _sql.name(self.currentDatabase()))
        catalog, _, _ = schema.rpartition("`.`")
        catalog = catalog.removeprefix("`") or self.currentCatalog()
        tables = f"{_sql.name(catalog)}.information_schema.tables"
        kinds = f"SELECT table_schema, table_name, table_type FROM {tables}"
        kind_of = {(own, name): kind for own, name, kind in self._rows(kinds)}
        return [
            Table(name, catalog, [own], None, kind_of.get((own, name), "TEMPORARY"), is_temporary)
            for own, name, is_temporary in self._rows(f"SHOW TABLES IN {schema}", pattern)
            if name not in self.session.known_ids
        ]

    def listColumns(
        self, tableName: str, dbName: str | None = None, include_temp: bool = False
    ) -> list[Column]:
        name = _sql.table(f"{dbName}.{tableName}" if dbName else tableName)
        columns = self.session._run(f"SELECT * FROM {name}").description
        described = [row[0] for row in self._rows(f"DESCRIBE TABLE {name}")]
        # The partition columns are listed a second time.
        return [
            Column(column, None, kind.lower(), True, described.count(column) > 1, False)
            for column, kind, *_ in columns
        ]

    def tableExists(self, tableName: str, dbName: str | None = None) -> bool:
        name = _sql.table(f"{dbName}.{tableName}" if dbName else tableName)
        try:
            self._rows(f"DESCRIBE TABLE {name}")
        except ProgrammingError as error:
            if error.error_class.endswith(("_NOT_FOUND", "_MISSING_DELTA_TABLE")):
                return False
            raise
        return True

    def dropTempView(self, viewName: str) -> bool:
        is_there = any(
            one.isTemporary and one.name == viewName.lower() for one in self.listTables()
        )
        if is_there:
            self.session._views.pop(viewName.lower(), None)
            self._rows(f"DROP VIEW {_sql.name(viewName)}")
        return is_there

    def _rows(self, sql: str, pattern: str | None = None) -> list[Any]:
        like = "" if pattern is None else f" LIKE {_sql.string(pattern)}"
        return list(self.session._run(sql + like))
