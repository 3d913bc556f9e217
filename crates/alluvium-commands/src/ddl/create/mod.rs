//! `CREATE TABLE` and `REPLACE TABLE`, including `AS SELECT`, `LIKE` and `CLONE`.
//!
//! A new table is made in three steps:
//!
//! 1. Choose its folder: the `LOCATION`, or a new managed folder.
//! 2. Write any rows and commit version 0. If the folder already holds a Delta table and the
//!    statement brings no rows, that table is adopted as it is instead.
//! 3. Register the name in the catalog.
//!
//! The name comes last, so it never points at a half-made table. Replacing a table is one more
//! commit to its existing log.

mod clone;
mod clone_files;
mod definition;
mod temporary;

use std::collections::HashMap;
use std::fmt;
use std::fmt::Display;
use std::sync::Arc;

use alluvium_catalog::{Content, Folder, QualifiedName};
use alluvium_engine::Work;
use alluvium_engine::bind::{Context, LoadedRelations};
use alluvium_engine::command::{Bound, Command, Driver, Outcome};
use alluvium_engine::results::{AFFECTED_ROWS, INSERTED_ROWS, schema_of};
use alluvium_engine::rules::{check_no_reserved_property, take_comment, warn_of_tuning};
use alluvium_engine::session::Session;
use alluvium_engine::transaction::{Commit, Operation};
use alluvium_error::{Classified, Error, bail, class, err};
use alluvium_log::{DeltaLog, Snapshot};
use alluvium_spark::same_name;
use alluvium_sql::{CreateMode, KeyKind, Properties, TableSource};
use alluvium_warehouse::{TableId, Warehouse};
use arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::TryStreamExt;
use url::Url;

use self::clone::Cloning;
pub use self::definition::Definition;
use self::temporary::Temporary;
use super::annotate::NewKeys;
use super::file_table;
use crate::errors;
use crate::maintain::record_loans;

/// Options that jobs carry over from other formats or from DataFrames, and that Spark too ignores here.
const IDLE_OPTIONS: [&str; 5] = [
    "compression",
    "header",
    "inferSchema",
    "mergeSchema",
    "overwriteSchema",
];

/// Binds `CREATE TABLE` or `REPLACE TABLE`, for a Delta table or a table of plain files.
pub async fn bind(
    context: &Context<'_>,
    relations: &LoadedRelations,
    sql: &alluvium_sql::CreateTable,
) -> Result<Bound> {
    let mut sql = sql.clone();
    let comment = take_comment(&mut sql.properties);
    sql.comment = sql.comment.or(comment);
    check_no_reserved_property(&sql.properties)?;
    if let Some(format) = sql.format {
        return file_table::bind_create(context, relations, format, &sql)
            .await
            .map(Bound::from);
    }
    sql.options.retain(|(key, _)| {
        !IDLE_OPTIONS
            .iter()
            .any(|idle| idle.eq_ignore_ascii_case(key))
    });
    if let Some((key, _)) = sql
        .options
        .iter()
        .find(|(key, _)| !key.to_lowercase().starts_with("delta."))
    {
        return Err(errors::unsupported(format!(
            "The option {key} of a Delta table"
        )));
    }
    sql.properties.splice(..0, std::mem::take(&mut sql.options));
    let temporary = sql
        .temporary
        .then(|| context.session.warehouse.new_temporary_folder())
        .transpose()?;
    let id = match &temporary {
        Some(folder) => TableId::Path(folder.folder().location),
        None => context.table_id(&sql.name).await?,
    };
    let location = context.url_if_given(sql.location.as_deref()).await?;
    for key in sql.keys.iter().filter(|key| key.kind == KeyKind::Primary) {
        let columns = sql
            .columns
            .iter_mut()
            .filter(|column| key.columns.iter().any(|name| same_name(name, &column.name)));
        columns.for_each(|column| column.nullable = false);
    }
    if let (TableId::Path(path), Some(location)) = (&id, &location)
        && path != location
    {
        return Err(location_mismatch(path, location).into());
    }
    let contents = match &sql.source {
        Some(TableSource::Clone(source)) => {
            Contents::Cloned(Cloning::bind(context, source, &sql).await?)
        }
        _ => {
            let definition = Definition::bind(context, relations, &sql).await?;
            definition.check(context)?;
            Contents::Defined(Box::new(definition))
        }
    };
    let keys = match (&id, &contents) {
        _ if sql.keys.is_empty() => NewKeys::default(),
        (TableId::Named(name), Contents::Defined(definition)) => {
            NewKeys::of_new_table(context, name, &definition.stated.schema, &sql.keys).await?
        }
        _ => return Err(errors::not_for("A key", &id, "not in the catalog").into()),
    };
    let create = CreateTable {
        id,
        mode: sql.mode,
        location,
        contents,
        keys,
        properties: sql.properties,
        read: context.snapshots(),
    };
    Ok(match temporary {
        Some(folder) => Temporary::new(&sql.name, create, folder).into(),
        None => create.into(),
    })
}

enum Contents {
    Defined(Box<Definition>),
    Cloned(Cloning),
}

struct CreateTable {
    id: TableId,
    mode: CreateMode,
    location: Option<Url>,
    contents: Contents,
    keys: NewKeys,
    properties: Properties,
    /// The snapshots that the query reads, by location. If the query reads the table that is being
    /// replaced, the commit is based on that same snapshot.
    read: HashMap<Url, Arc<Snapshot>>,
}

impl CreateTable {
    fn replaces(&self) -> bool {
        matches!(self.mode, CreateMode::CreateOrReplace | CreateMode::Replace)
    }

    /// The definition, if the statement writes no rows and so may adopt a table that already exists
    /// at its location.
    fn adopting(&self) -> Option<&Definition> {
        match &self.contents {
            Contents::Defined(definition) if definition.query.is_none() => Some(definition),
            _ => None,
        }
    }

    fn operation(&self) -> Operation {
        let has_query = match &self.contents {
            Contents::Cloned(_) => return Operation::Clone,
            Contents::Defined(definition) => definition.query.is_some(),
        };
        match (self.mode, has_query) {
            (CreateMode::Create | CreateMode::CreateIfNotExists, false) => Operation::CreateTable,
            (CreateMode::Create | CreateMode::CreateIfNotExists, true) => Operation::CreateTableAs,
            (CreateMode::CreateOrReplace, false) => Operation::CreateOrReplaceTable,
            (CreateMode::CreateOrReplace, true) => Operation::CreateOrReplaceTableAs,
            (CreateMode::Replace, false) => Operation::ReplaceTable,
            (CreateMode::Replace, true) => Operation::ReplaceTableAs,
        }
    }

    fn already_exists(&self) -> Result<Outcome> {
        match self.mode {
            CreateMode::CreateIfNotExists => Ok(Outcome::default()),
            CreateMode::CreateOrReplace => bail!(
                DELTA_CONCURRENT_WRITE,
                "another writer has just created {}; run the statement again",
                self.id
            ),
            _ => Err(errors::table_exists(&self.id).into()),
        }
    }

    async fn new_folder(&self, name: &QualifiedName, warehouse: &Warehouse) -> Result<Folder> {
        Ok(match &self.location {
            Some(location) => Folder {
                location: location.clone(),
                managed: false,
            },
            None => {
                warehouse
                    .catalog()?
                    .new_managed_folder(&name.namespace())
                    .await?
            }
        })
    }

    async fn create(&self, driver: &Driver) -> Result<Outcome> {
        match (&self.id, driver.session.warehouse.content(&self.id).await?) {
            (TableId::Named(_), Some(_)) if !self.replaces() => self.already_exists(),
            (_, Some(Content::Delta(folder))) => match &self.location {
                Some(other) if *other != folder.location => {
                    Err(location_mismatch(&folder.location, other).into())
                }
                _ => {
                    let outcome = self.create_at(&folder, driver).await?;
                    self.record_keys(driver).await.map(|()| outcome)
                }
            },
            (_, Some(_)) => {
                Err(errors::not_for("REPLACE TABLE", &self.id, "not a Delta table").into())
            }
            (TableId::Named(name), None) if self.mode != CreateMode::Replace => {
                self.create_named(name, driver).await
            }
            (_, None) => Err(errors::table_not_found(&self.id, None)),
        }
    }

    async fn create_named(&self, name: &QualifiedName, driver: &Driver) -> Result<Outcome> {
        let warehouse = &driver.session.warehouse;
        let catalog = warehouse.catalog()?;
        match catalog.check_free(name).await {
            Err(error) if error.is(class::TABLE_OR_VIEW_ALREADY_EXISTS) => {
                return self.already_exists();
            }
            outcome => outcome?,
        }
        driver.session.warn_of(
            "The files of a dropped table could not be deleted",
            warehouse.sweep().await,
        );
        let resumable = match &self.contents {
            Contents::Cloned(cloning) if self.location.is_none() => {
                cloning.resumable_folder(name, warehouse).await?
            }
            _ => None,
        };
        let folder = match resumable.clone() {
            Some(folder) => folder,
            None => self.new_folder(name, warehouse).await?,
        };
        warehouse.check_apart(&folder, true).await?;
        let result = match self.create_at(&folder, driver).await {
            Err(error) if resumable.is_none() => {
                return warehouse.discard(&folder).await.and(Err(error));
            }
            result => result?,
        };
        match warehouse.register(name, &Content::Delta(folder)).await {
            Err(error) if error.is(class::TABLE_OR_VIEW_ALREADY_EXISTS) => self.already_exists(),
            named => {
                named?;
                self.record_keys(driver).await.map(|()| result)
            }
        }
    }

    /// Gives the table its keys, in place of those of a table that it has replaced.
    async fn record_keys(&self, driver: &Driver) -> Result<()> {
        match &self.id {
            TableId::Named(name) if self.replaces() || !self.keys.is_empty() => {
                self.keys.replace(name, &driver.session.warehouse).await
            }
            _ => Ok(()),
        }
    }

    async fn create_at(&self, folder: &Folder, driver: &Driver) -> Result<Outcome> {
        let warehouse = &driver.session.warehouse;
        let log = warehouse.log(&folder.location)?;
        if let Contents::Cloned(cloning) = &self.contents {
            cloning.check_apart(&log)?;
        }
        let existing = match self.read.get(&folder.location) {
            Some(read) => Some(Arc::clone(read)),
            None => log.try_latest().await?,
        };
        let is_named = matches!(self.id, TableId::Named(_));
        match (&existing, self.adopting()) {
            (Some(old), _) if self.replaces() => old
                .table()
                .check_writable()
                .and(old.table().check_removable())?,
            (Some(table), Some(definition)) if is_named => {
                definition.check_adoptable(table)?;
                record_loans(table, driver).await;
                return Ok(Outcome::default());
            }
            // An occupied managed folder falls through to the next arm: the same deep clone, run by
            // another process, picks the same folder.
            (Some(_), _) if is_named && !folder.managed => {
                return Err(errors::location_in_use(&folder.location).into());
            }
            (Some(_), _) => return self.already_exists(),
            (None, _) if self.mode == CreateMode::Replace => {
                return Err(errors::table_not_found(&self.id, None));
            }
            (None, _) => {
                warehouse.check_apart(folder, is_named).await?;
                self.check_empty(&log).await?;
            }
        }
        match self
            .commit(&log, existing.as_ref(), folder.managed, driver)
            .await
        {
            // Another writer created the table first.
            Err(error)
                if self.mode == CreateMode::CreateIfNotExists
                    && !is_named
                    && error.is(class::DELTA_PROTOCOL_CHANGED) =>
            {
                Ok(Outcome::default())
            }
            result => result,
        }
    }

    async fn commit(
        &self,
        log: &Arc<DeltaLog>,
        replaced: Option<&Arc<Snapshot>>,
        managed: bool,
        driver: &Driver,
    ) -> Result<Outcome> {
        let mut commit = Commit::new(self.operation(), log, replaced);
        match &self.contents {
            Contents::Cloned(cloning) => {
                cloning
                    .commit(commit, log, replaced.map(Arc::as_ref), driver)
                    .await
            }
            // Only a managed table may wait for its columns. Elsewhere, a table was expected to be there.
            Contents::Defined(definition)
                if definition.stated.schema.fields.is_empty()
                    && (!managed || definition.query.is_some()) =>
            {
                bail!(
                    DELTA_CREATE_EXTERNAL_TABLE_WITHOUT_TXN_LOG,
                    "{} needs columns, a query, or the LOCATION of an existing Delta table",
                    self.id
                )
            }
            Contents::Defined(definition) => {
                commit.parameter("isManaged", managed);
                definition
                    .commit(commit, log, replaced.map(Arc::as_ref), driver)
                    .await
                    .map(|()| Outcome::default())
            }
        }
    }

    /// Refuses a folder that holds files, since a later VACUUM would delete them as orphans of the
    /// table. The copies left by an interrupted deep clone are allowed.
    async fn check_empty(&self, log: &DeltaLog) -> Result<()> {
        let location = log.location();
        let resumes = matches!(&self.contents, Contents::Cloned(cloning) if !cloning.is_shallow);
        let mut files = location.store().list(Some(location.root()));
        while let Some(file) = files.try_next().await? {
            if !(resumes && file.location.filename().is_some_and(clone_files::is_copy)) {
                return Err(errors::location_in_use(location.url()).into());
            }
        }
        Ok(())
    }
}

impl fmt::Display for CreateTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.operation(), self.id)
    }
}

impl Command for CreateTable {
    fn result_schema(&self) -> Schema {
        match &self.contents {
            Contents::Cloned(_) => schema_of(DataType::Int64, &clone::RESULT),
            Contents::Defined(definition) if definition.query.is_some() => {
                schema_of(DataType::Int64, &[AFFECTED_ROWS, INSERTED_ROWS])
            }
            Contents::Defined(_) => Schema::empty(),
        }
    }

    fn preview<'a>(&'a self, state: &'a SessionState) -> Work<'a, Option<LogicalPlan>> {
        Box::pin(async move {
            let (Contents::Defined(definition), None) = (&self.contents, self.adopting()) else {
                return Ok(None);
            };
            let warehouse = &Session::of(state)?.warehouse;
            let folder = match (warehouse.content(&self.id).await?, &self.id) {
                (Some(Content::Delta(folder)), _) => folder,
                (_, TableId::Named(name)) => self.new_folder(name, warehouse).await?,
                _ => return Ok(None),
            };
            definition.phase(&definition.define(None)?, &folder.location, state)
        })
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let outcome = self.create(driver).await?;
            warn_of_tuning(&driver.session, &self.properties);
            Ok(outcome)
        })
    }
}

fn location_mismatch(actual: impl Display, stated: impl Display) -> Error {
    err!(
        DELTA_TABLE_LOCATION_MISMATCH,
        "the table is at {actual}, but LOCATION says {stated}"
    )
}
