//! The streams in a streaming table's query. Binding the query takes one batch from each.

use std::collections::BTreeMap;

use alluvium_files::{Purpose, ReadOptions, Retyped};
use alluvium_log::{Evolution, StructType, TableLocation};
use alluvium_spark::{Relation, StructMatch, store_assign};
use alluvium_sql::{Properties, TableName, ast};
use arrow::datatypes::Schema;
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use futures::lock::Mutex;
use serde::{Deserialize, Serialize};

use super::commits::Slice;
use super::ledger::{EMPTY, Ledger, NewLedger};
use super::options::{Room, Start};
use super::{OTHER_FOLDER, Offset, StreamOptions, files};
use crate::bind::files::{format_named, open};
use crate::bind::table_functions::read_files_arguments;
use crate::bind::{Context, Found, delta_relation};
use crate::errors;
use crate::table::{Table, fits_without_loss, schema_of_rows};
use crate::warehouse::folders;

/// Begins the name of each scan of a stream.
pub(crate) const SCAN_PREFIX: &str = "STREAM ";

/// How far a streaming table has read one of its sources.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Position {
    Table {
        location: String,
        offset: Offset,
    },
    /// With the format and the columns that the files have had so far.
    Files {
        ledger: i64,
        format: String,
        columns: StructType,
    },
}

#[derive(Default)]
pub(crate) struct Taken {
    /// By the source's full name or path.
    pub positions: BTreeMap<String, Position>,
    pub ledgers: Vec<NewLedger>,
    pub has_rows: bool,
    /// Whether a limit kept more from being taken.
    pub has_more: bool,
    /// When the oldest of the commits or files was made.
    pub since: Option<i64>,
    /// What each source was read with, as one position cannot serve two ways of reading.
    readings: BTreeMap<String, (Properties, Relation)>,
}

pub(crate) struct Inputs {
    /// The streaming table's own folder, which holds the ledgers.
    table: TableLocation,
    start: BTreeMap<String, Position>,
    taken: Mutex<Taken>,
}

impl Inputs {
    pub fn new(table: &TableLocation, start: BTreeMap<String, Position>) -> Self {
        Self {
            table: table.clone(),
            start,
            taken: Mutex::default(),
        }
    }

    pub async fn taken(&self) -> Taken {
        std::mem::take(&mut *self.taken.lock().await)
    }

    pub async fn relation(
        &self,
        context: &Context<'_>,
        name: &TableName,
        args: Option<&ast::TableFunctionArgs>,
        options: &Properties,
    ) -> Result<Relation> {
        let (source, table, options) = match args {
            Some(args) if name.to_string().eq_ignore_ascii_case("read_files") => {
                let (path, own) = read_files_arguments(context, &args.args)?;
                (path, None, [own, options.clone()].concat())
            }
            None if let found @ Found::Delta { .. } = context.find(name).await? => {
                let table = context.open_found(name, found).await?;
                (table.id.to_string(), Some(table), options.clone())
            }
            _ => {
                return Err(errors::cannot_stream(format!(
                    "{name} is neither a Delta table nor read_files"
                ))
                .into());
            }
        };
        let taken = &mut *self.taken.lock().await;
        match taken.readings.get(&source) {
            Some((known, relation)) if *known == options => return Ok(relation.clone()),
            Some(_) => {
                return Err(errors::cannot_stream(format!(
                    "{source} is streamed twice, with different options"
                ))
                .into());
            }
            None => {}
        }
        let (relation, position) = match table {
            Some(table) => {
                self.take_commits(
                    &source,
                    &table,
                    StreamOptions::parse(context, &options)?,
                    taken,
                )
                .await?
            }
            None => {
                self.take_files(context, &source, options.clone(), taken)
                    .await?
            }
        };
        taken.positions.insert(source.clone(), position);
        taken.readings.insert(source, (options, relation.clone()));
        Ok(relation)
    }

    async fn take_commits(
        &self,
        source: &str,
        table: &Table,
        mut options: StreamOptions,
        taken: &mut Taken,
    ) -> Result<(Relation, Position)> {
        if let Some(Position::Table { offset, .. }) = self.start.get(source) {
            options.start = Start::After(offset.clone());
        }
        let slice = Slice::after(
            table,
            &Offset::first(table, &options.start).await?,
            &options,
        )
        .await?;
        taken.note(
            !slice.is_empty,
            slice.end.version <= table.snapshot.version(),
            slice.since,
        );
        let position = Position::Table {
            location: table.log.location().url().to_string(),
            offset: slice.end,
        };
        Ok((
            delta_relation(&format!("{SCAN_PREFIX}{source}"), slice.rows)?,
            position,
        ))
    }

    async fn take_files(
        &self,
        context: &Context<'_>,
        path: &str,
        mut options: Properties,
        taken: &mut Taken,
    ) -> Result<(Relation, Position)> {
        let (mut id, known_format, mut columns) = match self.start.get(path).cloned() {
            Some(Position::Files {
                ledger,
                format,
                columns,
            }) => (ledger, Some(format), columns),
            _ => (EMPTY, None, StructType::default()),
        };
        let mut take = |names: &[&str]| -> Properties {
            options
                .extract_if(.., |(key, _)| {
                    names.iter().any(|name| key.eq_ignore_ascii_case(name))
                })
                .collect()
        };
        let limits = StreamOptions::parse(
            context,
            &take(&["maxFilesPerTrigger", "maxBytesPerTrigger"]),
        )?;
        let (format, pattern) = (
            take(&["format"]).pop().map(|(_, name)| name),
            take(&["pathGlobFilter", "fileNamePattern"]).pop(),
        );
        let mut list = files::list(context, path).await?;
        pattern
            .map(|(_, pattern)| list.retain_named(&pattern))
            .transpose()?;
        let format = format
            .or(known_format)
            .map_or_else(|| list.format(), |name| format_named(&name))?;
        list.retain_format(format);
        let mut options = ReadOptions::new(format, &options, context.env.time_zone)?;
        if list.files.is_empty() && columns.fields.is_empty() && options.schema.is_none() {
            return Err(alluvium_files::errors::no_columns(path).into());
        }
        let (ledger, name_of) = (
            Ledger::open(&self.table, id).await?,
            files::ledger_names(&list),
        );
        let mut room = Room::of(&limits);
        // Format 1 does not say where a relative path starts, but the ledger tells what was read.
        if context.paths.depends_on_current_folder(path) && id != EMPTY {
            let (folder, loaded) = (folders::real_url(list.folder.url()), ledger.files());
            if !loaded.iter().any(|file| file.starts_with(folder.as_str())) {
                return Err(errors::invalid_path(folder, OTHER_FOLDER));
            }
        }
        let warning = files::retain_new(&mut list, &ledger);
        let waiting = list.files.len();
        list.files.retain(|file| room.take(file.object.size));
        taken.note(
            !list.files.is_empty(),
            list.files.len() < waiting,
            list.files
                .iter()
                .map(|file| file.object.last_modified.timestamp_millis())
                .min(),
        );
        if !list.files.is_empty() {
            let longer = ledger.with(list.files.iter().map(name_of).collect());
            id = longer.id;
            // Only with a batch, so that a watch does not repeat it in every round.
            warning
                .into_iter()
                .for_each(|text| context.session.warn(text));
            taken.ledgers.push(longer);
        }
        if list.files.is_empty() && options.schema.is_none() {
            options.schema = Some(columns.to_arrow().fields().clone());
        }
        options.text_columns = columns
            .fields
            .iter()
            .map(|field| field.name.clone())
            .collect();
        let relation = open(context, format!("{SCAN_PREFIX}{path}"), list, options).await?;
        let found = relation.plan.schema().fields().iter();
        let shown = found.filter(|field| !relation.hidden.contains(field.name()));
        for field in schema_of_rows(&Schema::new(shown.cloned().collect::<Vec<_>>()))?.fields {
            match columns.index_of(&field.name) {
                Some(index) => columns.fields[index].evolve(
                    &field.data_type,
                    Evolution {
                        by_position: false,
                        widens: false,
                    },
                ),
                None => columns.fields.push(field),
            }
        }
        Ok((
            with_columns(context, relation, &columns)?,
            Position::Files {
                ledger: id,
                format: format.name().to_owned(),
                columns,
            },
        ))
    }
}

impl Taken {
    fn note(&mut self, has_rows: bool, has_more: bool, since: Option<i64>) {
        self.has_rows |= has_rows;
        self.has_more |= has_more;
        self.since = self.since.into_iter().chain(since).min();
    }
}

/// The rows in the columns that the files have had so far, whichever of them these files have.
fn with_columns(context: &Context, relation: Relation, columns: &StructType) -> Result<Relation> {
    let found = relation.plan.schema().fields().iter();
    let types: Vec<_> = found
        .map(|field| Some(columns.field(field.name())?.data_type.to_arrow()))
        .collect();
    let rows = Retyped::new(relation.plan, &types, Purpose::LoadAsInferred)?.into_plan()?;
    let (schema, mut values) = (rows.schema().clone(), Vec::new());
    let find = |name: &str| {
        schema
            .iter()
            .find(|(_, field)| alluvium_spark::same_name(field.name(), name))
    };
    for field in columns.to_arrow().fields() {
        let value = match find(field.name()) {
            None => lit(ScalarValue::try_from(field.data_type())?),
            Some((_, found))
                if !found.data_type().is_string()
                    && !fits_without_loss(found.data_type(), field.data_type()) =>
            {
                let change = format!(
                    "{} is {} in the new files",
                    field.name(),
                    alluvium_spark::type_name(found.data_type())
                );
                return Err(errors::stream_schema("the files before them", change).into());
            }
            Some(found) => store_assign(
                found.into(),
                found.1.data_type(),
                field,
                StructMatch::ByNameOrNull,
                context.env.time_zone,
            )?,
        };
        values.push(value.alias(field.name()));
    }
    values.extend(
        relation
            .hidden
            .iter()
            .filter_map(|name| find(name))
            .map(|hidden| Expr::Column(Column::from(hidden))),
    );
    Ok(Relation {
        plan: LogicalPlanBuilder::from(rows).project(values)?.build()?,
        hidden: relation.hidden,
    })
}
