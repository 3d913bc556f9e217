//! What the server tells clients about itself, its SQL and its types.

use std::collections::BTreeMap;

use arrow_flight::error::Result;
use arrow_flight::sql::metadata::{
    SqlInfoData, SqlInfoDataBuilder, XdbcTypeInfo, XdbcTypeInfoData, XdbcTypeInfoDataBuilder,
};
use arrow_flight::sql::{
    Nullable, Searchable, SqlInfo, SqlNullOrdering as NullOrdering,
    SqlOuterJoinsSupportLevel as Joins, SqlSupportedCaseSensitivity,
    SqlSupportedGroupBy as GroupBy, SqlSupportedResultSetConcurrency as Concurrency,
    SqlSupportedResultSetType as ResultSet, SqlSupportedSubqueries as Subqueries,
    SqlSupportedTransaction, SqlSupportedUnions as Unions,
    SqlTransactionIsolationLevel as Isolation, SupportedSqlGrammar as Grammar, XdbcDataType,
};

use crate::Limits;

pub fn facts(limits: Limits) -> Result<SqlInfoData> {
    use SqlInfo::*;
    let mut facts = SqlInfoDataBuilder::new();
    for (name, text) in [
        (FlightSqlServerName, "Alluvium"),
        (FlightSqlServerVersion, env!("CARGO_PKG_VERSION")),
        (FlightSqlServerArrowVersion, arrow::ARROW_VERSION),
        (SqlIdentifierQuoteChar, "`"),
        (SqlSearchStringEscape, "\\"),
        (SqlExtraNameCharacters, ""),
        (SqlCatalogTerm, "catalog"),
        (SqlSchemaTerm, "schema"),
        (SqlProcedureTerm, "procedure"),
    ] {
        facts.append(name, text);
    }
    for name in [
        FlightSqlServerSql,
        FlightSqlServerCancel,
        FlightSqlServerBulkIngestion,
        SqlDdlCatalog,
        SqlDdlSchema,
        SqlDdlTable,
        SqlAllTablesAreSelectable,
        SqlCatalogAtStart,
        SqlSupportsColumnAliasing,
        SqlNullPlusNullIsNull,
        SqlSupportsTableCorrelationNames,
        SqlSupportsExpressionsInOrderBy,
        SqlSupportsOrderByUnrelated,
        SqlSupportsLikeEscapeClause,
        SqlSupportsNonNullableColumns,
        SqlCorrelatedSubqueriesSupported,
        SqlBatchUpdatesSupported,
        SqlNamedParametersSupported,
    ] {
        facts.append(name, true);
    }
    for name in [
        FlightSqlServerSubstrait,
        FlightSqlServerIngestTransactionsSupported,
        SqlSupportsDifferentTableCorrelationNames,
        SqlSupportsIntegrityEnhancementFacility,
        SqlSelectForUpdateSupported,
        SqlStoredProceduresSupported,
        SqlTransactionsSupported,
        SqlSavepointsSupported,
        SqlMaxRowSizeIncludesBlobs,
        SqlDataDefinitionCausesTransactionCommit,
        SqlDataDefinitionsInTransactionsIgnored,
        SqlLocatorsUpdateCopy,
        SqlStoredFunctionsUsingCallSyntaxSupported,
    ] {
        facts.append(name, false);
    }
    let ignores_case = SqlSupportedCaseSensitivity::SqlCaseSensitivityCaseInsensitive as i32;
    let milliseconds = limits.statement_time.unwrap_or_default().as_millis();
    for (name, number) in [
        (
            FlightSqlServerTransaction,
            SqlSupportedTransaction::Transaction as i32,
        ),
        (
            FlightSqlServerStatementTimeout,
            milliseconds.try_into().unwrap_or(i32::MAX),
        ),
        (SqlIdentifierCase, ignores_case),
        (SqlQuotedIdentifierCase, ignores_case),
        (SqlNullOrdering, NullOrdering::SqlNullsSortedLow as i32),
    ] {
        facts.append(name, number);
    }
    // Each bit stands for the member of that number in the fact's own enumeration.
    for (name, members) in [
        (
            SqlSupportedGroupBy,
            &[
                GroupBy::SqlGroupByUnrelated as i32,
                GroupBy::SqlGroupByBeyondSelect as i32,
            ][..],
        ),
        (SqlSupportedGrammar, &[Grammar::SqlMinimumGrammar as i32]),
        (
            SqlOuterJoinsSupportLevel,
            &[
                Joins::SqlLimitedOuterJoins as i32,
                Joins::SqlFullOuterJoins as i32,
            ],
        ),
        (
            SqlSupportedSubqueries,
            &[
                Subqueries::SqlSubqueriesInComparisons as i32,
                Subqueries::SqlSubqueriesInExists as i32,
                Subqueries::SqlSubqueriesInIns as i32,
            ],
        ),
        (
            SqlSupportedUnions,
            &[Unions::SqlUnion as i32, Unions::SqlUnionAll as i32],
        ),
        (
            SqlSupportedResultSetTypes,
            &[ResultSet::SqlResultSetTypeForwardOnly as i32],
        ),
        (
            SqlSupportedConcurrenciesForResultSetForwardOnly,
            &[Concurrency::SqlResultSetConcurrencyReadOnly as i32],
        ),
        (
            SqlSupportedTransactionsIsolationLevels,
            &[Isolation::SqlTransactionNone as i32],
        ),
        (SqlAnsi92SupportedLevel, &[]),
        (SqlSchemasSupportedActions, &[]),
        (SqlCatalogsSupportedActions, &[]),
        (SqlSupportedPositionedCommands, &[]),
    ] {
        facts.append(name, members.iter().map(|member| 1 << member).sum::<i32>());
    }
    // JDBC fails on a fact that is missing. Zero is no limit, and no isolation level.
    let limits_of_size = SqlMaxBinaryLiteralLength as u32..=SqlDefaultTransactionIsolation as u32;
    for name in limits_of_size.filter(|name| *name != SqlMaxRowSizeIncludesBlobs as u32) {
        facts.append(name, 0_i64);
    }
    // JDBC's escapes for functions and conversions are not understood.
    for name in [
        SqlNumericFunctions,
        SqlStringFunctions,
        SqlSystemFunctions,
        SqlDatetimeFunctions,
    ] {
        facts.append(name, Vec::<String>::new());
    }
    facts.append(SqlSupportsConvert, BTreeMap::new());
    facts.append(FlightSqlServerReadOnly, limits.read_only);
    facts.append(SqlKeywords, alluvium_sql::RESERVED);
    facts.append(
        SqlMaxStatementLength,
        i64::try_from(limits.statement_bytes).unwrap_or(i64::MAX),
    );
    facts.build()
}

pub fn types() -> Result<XdbcTypeInfoData> {
    use XdbcDataType::*;
    let mut types = XdbcTypeInfoDataBuilder::new();
    for (name, data_type, column_size, prefix) in [
        ("BOOLEAN", XdbcBit, Some(1), None),
        ("TINYINT", XdbcTinyint, Some(3), None),
        ("SMALLINT", XdbcSmallint, Some(5), None),
        ("INT", XdbcInteger, Some(10), None),
        ("BIGINT", XdbcBigint, Some(19), None),
        ("FLOAT", XdbcReal, Some(7), None),
        ("DOUBLE", XdbcDouble, Some(15), None),
        ("DECIMAL", XdbcDecimal, Some(38), None),
        ("STRING", XdbcVarchar, None, Some("'")),
        ("BINARY", XdbcVarbinary, None, Some("X'")),
        ("DATE", XdbcDate, Some(10), Some("DATE '")),
        ("TIMESTAMP", XdbcTimestamp, Some(26), Some("TIMESTAMP '")),
        (
            "TIMESTAMP_NTZ",
            XdbcTimestamp,
            Some(26),
            Some("TIMESTAMP_NTZ '"),
        ),
    ] {
        let is_decimal = data_type == XdbcDecimal;
        types.append(XdbcTypeInfo {
            type_name: name.to_owned(),
            data_type,
            sql_data_type: data_type,
            column_size,
            literal_prefix: prefix.map(str::to_owned),
            literal_suffix: prefix.map(|_| "'".to_owned()),
            create_params: is_decimal.then(|| vec!["precision".into(), "scale".into()]),
            nullable: Nullable::NullabilityNullable,
            case_sensitive: data_type == XdbcVarchar,
            searchable: Searchable::Full,
            ..XdbcTypeInfo::default()
        });
    }
    types.build()
}
