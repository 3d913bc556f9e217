//! The definition of a new table, from a column list, a query (`AS SELECT`) or `LIKE`.

use std::collections::BTreeMap;
use std::sync::Arc;

use alluvium_engine::bind::{Context, Found, LoadedRelations, relation_of};
use alluvium_engine::command::Driver;
use alluvium_engine::plan::Sink;
use alluvium_engine::rules::{Rules, session_properties};
use alluvium_engine::table::{Condition, declared, schema_of_columns, schema_of_rows};
use alluvium_engine::transaction::Commit;
use alluvium_error::{bail, class};
use alluvium_exec::write::WriteSpec;
use alluvium_log::{
    Action, DeltaLog, Identity, Snapshot, StructField, StructType, TableDefinition,
    TableDescriptor, canonical_property_key,
};
use alluvium_spark::{StructMatch, output_partitions_hint, same_name};
use alluvium_sql::{CheckConstraint, ColumnPath, TableName, TableSource};
use alluvium_warehouse::settings::Settings;
use arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use serde_json::json;
use url::Url;

use crate::errors;
use crate::inspect::{column_definition, filling, shown_properties};

const DELETION_VECTORS: &str = "delta.enableDeletionVectors";

pub struct Definition {
    /// What the statement specifies, without `default_properties`.
    pub stated: TableDefinition,
    pub clustered_by: Vec<ColumnPath>,
    default_properties: BTreeMap<String, String>,
    pub(crate) query: Option<Query>,
}

pub(crate) struct Query {
    pub rows: LogicalPlan,
    files_per_partition: Option<usize>,
    /// The statement's settings, which may override the session's.
    settings: Arc<Settings>,
    /// What must hold for every row.
    condition: Option<Condition>,
}

impl Definition {
    /// Exactly `stated`, without the default properties. `rows` has its columns, in their order.
    pub fn exact(
        context: &Context,
        stated: TableDefinition,
        rows: Option<LogicalPlan>,
        condition: Option<Condition>,
    ) -> Result<Self> {
        let query = rows.map(|rows| Query {
            rows,
            files_per_partition: None,
            settings: Arc::clone(&context.settings),
            condition,
        });
        let definition = Self {
            stated,
            clustered_by: Vec::new(),
            default_properties: BTreeMap::new(),
            query,
        };
        definition.check(context).map(|()| definition)
    }

    pub(crate) async fn bind(
        context: &Context<'_>,
        relations: &LoadedRelations,
        sql: &alluvium_sql::CreateTable,
    ) -> Result<Self> {
        let mut default_properties =
            BTreeMap::from([(DELETION_VECTORS.to_owned(), "true".to_owned())]);
        default_properties.extend(session_properties(context));
        let mut definition = Self {
            stated: TableDefinition::default(),
            clustered_by: Vec::new(),
            default_properties,
            query: None,
        };
        match &sql.source {
            Some(TableSource::Query(query)) => {
                let rows = context.binder(relations).query(query)?;
                definition.stated.schema = schema_of_rows(rows.schema().as_arrow())?;
                for source in context.snapshots().values() {
                    let schema = &mut definition.stated.schema;
                    schema.take_user_types(source.table().schema());
                }
                definition.query = Some(Query {
                    rows,
                    files_per_partition: output_partitions_hint(query)?,
                    settings: Arc::clone(&context.settings),
                    condition: None,
                });
            }
            Some(TableSource::Like(model)) => {
                definition
                    .copy(context, model, sql.format.is_none())
                    .await?
            }
            _ => definition.stated.schema = schema_of_columns(&sql.columns)?,
        }
        if !sql.partitioned_by.is_empty() || !sql.clustered_by.is_empty() {
            (definition.stated.partition_columns, definition.clustered_by) =
                (sql.partitioned_by.clone(), sql.clustered_by.clone());
        }
        let stated = &mut definition.stated;
        stated.clustered = !definition.clustered_by.is_empty();
        stated.description = sql.comment.clone().or(stated.description.take());
        stated.properties.extend(
            sql.properties
                .iter()
                .map(|(key, value)| (canonical_property_key(key), value.clone())),
        );
        for CheckConstraint { name, predicate } in &sql.constraints {
            let key = canonical_property_key(&format!("delta.constraints.{name}"));
            if let Some(other) = stated.properties.insert(key, predicate.sql.clone()) {
                return Err(errors::constraint_exists(name, other).into());
            }
        }
        Ok(definition)
    }

    /// `LIKE model`: copies the columns and the partitioning. With `whole`, a Delta table also
    /// passes on its column metadata, properties, comment and clustering keys.
    async fn copy(&mut self, context: &Context<'_>, model: &TableName, whole: bool) -> Result<()> {
        let found = context.find(model).await?;
        if let Found::Files(_, _, table) = &found {
            self.stated
                .partition_columns
                .clone_from(&table.partition_columns);
        } else if let Found::Delta { log, .. } = &found {
            let snapshot = context.latest(log).await?;
            let table = snapshot.table();
            self.stated
                .partition_columns
                .clone_from(&table.metadata().partition_columns);
            if whole {
                self.stated.schema = table.schema().clone();
                for field in &mut self.stated.schema.fields {
                    field.identity().into_iter().for_each(|identity| {
                        field.set_identity(Identity {
                            high_water_mark: None,
                            ..identity
                        })
                    });
                }
                self.stated.properties = table.stated_properties();
                self.stated
                    .description
                    .clone_from(&table.metadata().description);
                self.clustered_by = snapshot.clustering_columns()?;
                return Ok(());
            }
        }
        let relation = relation_of(context, model, found, None, &[]).await?;
        let shown = relation
            .plan
            .schema()
            .fields()
            .iter()
            .filter(|field| !relation.hidden.contains(field.name()));
        self.stated.schema = schema_of_rows(&Schema::new(shown.cloned().collect_vec()))?;
        Ok(())
    }

    /// Validates the definition. One without columns is not checked here, as it can only register
    /// the Delta table that already exists at its `LOCATION`.
    pub(crate) fn check(&self, context: &Context) -> Result<()> {
        if !self.stated.schema.fields.is_empty() {
            let table = self.define(None)?;
            self.clustering(&table)?;
            Rules::check_definition(context, &Arc::new(table))?;
        }
        Ok(())
    }

    pub(crate) fn define(&self, replaced: Option<&TableDescriptor>) -> Result<TableDescriptor> {
        let mut definition = self.stated.clone();
        definition.properties = self.default_properties.clone();
        definition.properties.extend(self.stated.properties.clone());
        TableDescriptor::create(definition, replaced).map_err(Into::into)
    }

    fn clustering(&self, table: &TableDescriptor) -> Result<Option<Action>> {
        let domain = self
            .stated
            .clustered
            .then(|| table.clustering(&self.clustered_by));
        Ok(domain.transpose()?.map(Action::DomainMetadata))
    }

    /// For a statement that registers an existing table: checks that whatever it specifies
    /// (columns, partitioning, properties, clustering keys, comment) matches that table.
    pub fn check_adoptable(&self, snapshot: &Snapshot) -> Result<()> {
        let (stated, table) = (&self.stated, snapshot.table());
        let found = table.metadata();
        let mismatch = |what, stated: String, found: String| {
            bail!(
                DELTA_CREATE_TABLE_SCHEME_MISMATCH,
                "the statement and the table at that location have different {what}: ({stated}) \
                 and ({found})"
            )
        };
        let has_columns = !stated.schema.fields.is_empty();
        let columns = [&stated.schema, table.schema()].map(column_list);
        if has_columns && !same_name(&columns[0], &columns[1]) {
            let [stated, found] = columns;
            return mismatch("columns", stated, found);
        }
        for (stated, found) in stated.schema.fields.iter().zip(&table.schema().fields) {
            if !is_true_of(stated, found)? {
                return mismatch(
                    "columns",
                    column_definition(stated)?,
                    column_definition(found)?,
                );
            }
        }
        let partitioning =
            [&stated.partition_columns, &found.partition_columns].map(|c| c.join(", "));
        if (has_columns || !partitioning[0].is_empty())
            && !same_name(&partitioning[0], &partitioning[1])
        {
            let [stated, found] = partitioning;
            return mismatch("partition columns", stated, found);
        }
        let shown: BTreeMap<_, _> = (shown_properties(table).into_iter())
            .map(|(key, value)| (canonical_property_key(&key), value))
            .collect();
        if (stated.properties.iter()).any(|(key, value)| shown.get(key) != Some(value)) {
            let [stated, found] = [&stated.properties, &shown].map(|map| json!(map));
            return mismatch("properties", stated.to_string(), found.to_string());
        }
        let keys = [&self.clustered_by, &snapshot.clustering_columns()?]
            .map(|keys| keys.iter().map(|path| path.join(".")).join(", "));
        if !keys[0].is_empty() && !same_name(&keys[0], &keys[1]) {
            let [stated, found] = keys;
            return mismatch("clustering keys", stated, found);
        }
        match &stated.description {
            Some(comment) if stated.description != found.description => mismatch(
                "comments",
                comment.clone(),
                found.description.clone().unwrap_or_default(),
            ),
            _ => Ok(()),
        }
    }

    pub async fn commit(
        &self,
        mut commit: Commit,
        log: &DeltaLog,
        replaced: Option<&Snapshot>,
        driver: &Driver,
    ) -> Result<()> {
        if self.query.is_some() && !driver.claim_version(&mut commit)? {
            return Ok(());
        }
        let table = self.define(replaced.map(|snapshot| snapshot.table().as_ref()))?;
        commit.parameter("partitionBy", json!(table.metadata().partition_columns));
        commit.parameter(
            "clusterBy",
            json!(
                self.clustered_by
                    .iter()
                    .map(|path| path.join("."))
                    .collect_vec()
            ),
        );
        commit.parameter("properties", json!(table.metadata().configuration));
        if let Some(description) = &self.stated.description {
            commit.parameter("description", description);
        }
        commit.remove_all().await?;
        commit.extend(self.clustering(&table)?);
        if let Some(phase) = self.phase(&table, log.location().url(), &driver.state)? {
            let outcome = driver.write(&phase).await?;
            commit.add_written(outcome.actions);
            commit.metrics(commit.files().write_metrics(outcome.counts.inserted));
            if replaced.is_some() {
                commit.metrics(commit.files().removal_metrics());
            }
        }
        commit.set_table(table);
        driver.publish(commit).await.map(drop)
    }

    /// The plan that writes the query's rows below `root`. `None` if there is no query.
    pub(crate) fn phase(
        &self,
        table: &TableDescriptor,
        root: &Url,
        state: &SessionState,
    ) -> Result<Option<LogicalPlan>> {
        let Some(query) = &self.query else {
            return Ok(None);
        };
        let exact = |path: &ColumnPath| {
            Ok(table
                .layout_key(path)?
                .iter()
                .map(|field| field.name.clone())
                .collect())
        };
        let keys = self.clustered_by.iter().map(exact).collect::<Result<_>>()?;
        let mut context = Context::without_params(state)?;
        context.settings = Arc::clone(&query.settings);
        let mut rules = Rules::new(&context, &Arc::new(table.clone()))?.with_clustering(keys);
        if let Some(Condition { expr, sql }) = &query.condition {
            rules.require(
                class::DELTA_REPLACE_WHERE_MISMATCH,
                format!("REPLACE WHERE {sql}"),
                expr.clone(),
            );
        }
        let spec = query.files_per_partition.into_iter().fold(
            rules.write_spec(root, state)?,
            WriteSpec::with_files_per_partition,
        );
        Sink::Write(spec)
            .over(rules.store_rows(query.rows.clone(), StructMatch::ByPosition)?)
            .map(Some)
    }
}

/// Whether `found` agrees with what `stated` specifies: its `CHAR` or `VARCHAR` length, its
/// comment, and its default, generation or identity clause. What `stated` leaves out may be
/// anything.
fn is_true_of(stated: &StructField, found: &StructField) -> Result<bool> {
    let texts = |field: &StructField| -> Result<_> {
        Ok([
            declared::declared_type(field)?
                .map(|_| declared::type_text(field))
                .transpose()?,
            field.comment().map(str::to_owned),
            Some(filling(field)).filter(|clause| !clause.is_empty()),
        ])
    };
    let mut pairs = texts(stated)?.into_iter().zip(texts(found)?);
    Ok(pairs.all(|(stated, found)| stated.is_none() || stated == found))
}

fn column_list(schema: &StructType) -> String {
    let column = |field: &StructField| {
        let constraint = if field.nullable { "" } else { " NOT NULL" };
        format!("{} {}{constraint}", field.name, field.data_type)
    };
    schema.fields.iter().map(column).join(", ")
}
