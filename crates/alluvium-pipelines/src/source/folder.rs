//! A folder of plain files as the source of a streaming table.

use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_engine::bind::files::{format_named, open, screen};
use alluvium_engine::rules::fits_without_loss;
use alluvium_engine::table::schema_of_rows;
use alluvium_files::FileList;
use alluvium_files::{Purpose, ReadOptions, Retyped};
use alluvium_log::{Evolution, StructType, TableLocation};
use alluvium_spark::{Relation, StructMatch, store_assign};
use alluvium_sql::Properties;
use alluvium_warehouse::folders;
use arrow::datatypes::Schema;
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, lit};
use itertools::Itertools;

use super::ledger::{EMPTY, Ledger};
use super::options::Room;
use super::{Increment, Position, SCAN_PREFIX, StreamSource, files};
use crate::format::OTHER_FOLDER;
use crate::{StreamOptions, errors};

pub(super) struct FolderSource {
    pub path: String,
    pub options: Properties,
    /// The streaming table's own folder, which holds the ledgers.
    pub ledgers: TableLocation,
}

impl StreamSource for FolderSource {
    fn name(&self) -> String {
        self.path.clone()
    }

    fn plan<'a>(
        &'a self,
        context: &'a Context<'a>,
        start: Option<&'a Position>,
    ) -> Work<'a, Increment> {
        Box::pin(self.new_files(context, start))
    }
}

impl FolderSource {
    async fn new_files(
        &self,
        context: &Context<'_>,
        start: Option<&Position>,
    ) -> Result<Increment> {
        let (path, mut options) = (&self.path, self.options.clone());
        let (mut id, known_format, mut columns) = match start.cloned() {
            Some(Position::Files {
                ledger,
                format,
                columns,
            }) => (ledger, Some(format), columns),
            _ => (EMPTY, None, StructType::default()),
        };
        let limits = ["maxFilesPerTrigger", "maxBytesPerTrigger"]
            .map(|name| Some((name.to_owned(), ReadOptions::take(&mut options, &[name])?)));
        let limits = StreamOptions::parse(context, &limits.into_iter().flatten().collect_vec())?;
        let skips_existing = !includes_existing_files(&mut options)? && start.is_none();
        let (mut list, zone) = (files::list(context, path).await?, context.env.time_zone);
        let format = match ReadOptions::take(&mut options, &["format"]).or(known_format) {
            Some(name) => format_named(&name)?,
            None => ReadOptions::detect_format(&mut list, path, &options, zone)?
                .ok_or_else(|| alluvium_files::errors::unknown_format(path))?,
        };
        let mut options = ReadOptions::new(format, &options, zone)?;
        options.follow(columns.to_arrow().fields());
        options.choose(&mut list);
        if list.files.is_empty() && columns.fields.is_empty() && options.schema.is_none() {
            return Err(alluvium_files::errors::no_columns(path).into());
        }
        let (ledger, name_of) = (
            Ledger::open(&self.ledgers, id).await?,
            files::ledger_names(&list),
        );
        let mut room = Room::of(&limits);
        // Format 1 stores no base folder for a relative path. If no loaded file lies where the path
        // leads now, it is being resolved against the wrong folder.
        if context.paths.depends_on_current_folder(path) && id != EMPTY {
            let (folder, loaded) = (folders::real_url(list.folder.url()), ledger.files());
            if !loaded.iter().any(|file| file.starts_with(folder.as_str())) {
                return Err(errors::invalid_path(folder, OTHER_FOLDER));
            }
        }
        let warning = files::retain_new(&mut list, &ledger);
        let mut taken = list.files.iter().map(name_of).collect_vec();
        list.files.retain(|file| room.take(file.object.size));
        // Files that are skipped all count as loaded, and a batch of them tells the columns.
        let has_more = !skips_existing && list.files.len() < taken.len();
        if has_more {
            taken.truncate(list.files.len());
        }
        let has_rows = !skips_existing && !taken.is_empty();
        let times = list.files.iter().map(|file| file.object.last_modified);
        let (since, mut new_ledger) = (times.min().map(|time| time.timestamp_millis()), None);
        if !taken.is_empty() {
            let longer = ledger.with(taken);
            id = longer.id;
            // Warn only when there is a batch, so that idle polling does not repeat the warning.
            warning
                .into_iter()
                .for_each(|text| context.session.warn(text));
            new_ledger = Some(longer);
        }
        screen(context, &mut list, &mut options).await?;
        if list.files.is_empty() && options.schema.is_none() && !columns.fields.is_empty() {
            options.schema = Some(columns.to_arrow().fields().clone());
        }
        let widens_types = options.widens_types();
        if widens_types && !list.files.is_empty() {
            widen(context, &mut columns, list.clone(), options.clone()).await?;
        }
        let mut relation = open(context, format!("{SCAN_PREFIX}{path}"), list, options).await?;
        if skips_existing {
            relation.plan = LogicalPlanBuilder::from(relation.plan)
                .filter(lit(false))?
                .build()?;
        }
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
        Ok(Increment {
            rows: with_columns(context, relation, &columns)?,
            end: Position::Files {
                ledger: id,
                format: format.name().to_owned(),
                columns,
            },
            ledger: new_ledger,
            has_rows,
            has_more,
            widens_types,
            since: since.filter(|_| has_rows),
        })
    }
}

/// Gives each of `columns` the type that it has in the files of `list`, if that is a wider one.
async fn widen(
    context: &Context<'_>,
    columns: &mut StructType,
    list: FileList,
    mut options: ReadOptions,
) -> Result<()> {
    options.text_columns.clear();
    let found = open(context, "new files".to_owned(), list, options)
        .await?
        .plan;
    let found = schema_of_rows(found.schema().as_arrow())?;
    for column in &mut columns.fields {
        if let Some(found) = found.field(&column.name) {
            column.evolve(
                &found.data_type,
                Evolution {
                    by_position: false,
                    widens: true,
                },
            );
        }
    }
    Ok(())
}

fn includes_existing_files(options: &mut Properties) -> Result<bool> {
    const NAME: &str = "includeExistingFiles";
    let Some(value) = ReadOptions::take(options, &[NAME]) else {
        return Ok(true);
    };
    let invalid = |_| errors::invalid_option(format!("{NAME} = {value}"), "it is true or false");
    Ok(value.to_ascii_lowercase().parse().map_err(invalid)?)
}

/// Projects the batch to `columns`, the schema of all files so far. A column that this batch's
/// files lack is null.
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
