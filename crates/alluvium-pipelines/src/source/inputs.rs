//! Resolves the `STREAM` relations in a streaming table's query. Binding the query plans one batch
//! from each source.

use super::topics::KafkaSource;
use crate::kafka::KafkaOptions;
use crate::stateful::reads_stream;
use alluvium_engine::bind::relation_of;
use std::collections::BTreeMap;

use alluvium_engine::Work;
use alluvium_engine::bind::table_functions::read_files_arguments;
use alluvium_engine::bind::{Context, Found, Streams};
use alluvium_log::TableLocation;
use alluvium_spark::Relation;
use alluvium_sql::{Properties, TableName, ast};
use datafusion::error::Result;
use futures::lock::Mutex;

use super::folder::FolderSource;
use super::ledger::NewLedger;
use super::table::TableSource;
use super::{Position, StreamSource, cloud_files};
use crate::errors;

/// What binding the query took from all of its sources.
#[derive(Default)]
pub(crate) struct Taken {
    /// Each source's position after the batch, by the source's full name or path.
    pub positions: BTreeMap<String, Position>,
    pub ledgers: Vec<NewLedger>,
    pub has_rows: bool,
    /// Whether a batch limit left rows for a later batch.
    pub has_more: bool,
    pub widens_types: bool,
    /// The timestamp of the oldest commit or file in the batch, in milliseconds.
    pub since: Option<i64>,
    /// Each source's options and rows. A source has one position, so a second `STREAM` of it must
    /// have the same options, and gets the same rows.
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

    /// The source that `STREAM name` or `STREAM name(args)` stands for, and all its options.
    async fn source(
        &self,
        context: &Context<'_>,
        name: &TableName,
        args: Option<&ast::TableFunctionArgs>,
        options: &Properties,
    ) -> Result<(Box<dyn StreamSource>, Properties)> {
        if let Some(args) = args.filter(|_| name.to_string().eq_ignore_ascii_case("read_kafka")) {
            let source = KafkaSource {
                options: KafkaOptions::new(context, &args.args, options, true).await?,
                earlier: self.start.values().filter_map(Position::in_kafka).collect(),
            };
            let stated = args.args.iter().map(|arg| (arg.to_string(), String::new()));
            return Ok((Box::new(source), stated.chain(options.clone()).collect()));
        }
        let files = match (name.to_string().to_ascii_lowercase().as_str(), args) {
            ("read_files", Some(args)) => Some(read_files_arguments(context, &args.args)?),
            ("cloud_files", Some(args)) => Some(cloud_files::arguments(context, args)?),
            _ => None,
        };
        match (files, args) {
            (Some((path, own)), _) => {
                let options = [own, options.clone()].concat();
                let source = FolderSource {
                    path,
                    options: options.clone(),
                    ledgers: self.table.clone(),
                };
                Ok((Box::new(source), options))
            }
            (_, None) if let found @ Found::Delta { .. } = context.find(name).await? => {
                let table = context.open_found(name, found).await?;
                let source = TableSource {
                    table,
                    options: options.clone(),
                };
                Ok((Box::new(source), options.clone()))
            }
            _ => Err(errors::cannot_stream(format!(
                "{name} is neither a Delta table, read_files nor read_kafka"
            ))
            .into()),
        }
    }
}

impl Streams for Inputs {
    fn relation<'a>(
        &'a self,
        context: &'a Context<'a>,
        name: &'a TableName,
        args: Option<&'a ast::TableFunctionArgs>,
        options: &'a Properties,
        open_views: &'a [String],
    ) -> Work<'a, Relation> {
        Box::pin(async move {
            if args.is_none()
                && let view @ Found::View(..) = context.find(name).await?
            {
                let rows = relation_of(context, name, view, None, open_views).await?;
                return match reads_stream(&rows.plan)? {
                    true if options.is_empty() => Ok(rows),
                    true => Err(errors::cannot_stream(format!(
                        "{name} is a view, so the options belong to the STREAM in it"
                    ))
                    .into()),
                    false => Err(errors::cannot_stream(format!(
                        "{name} is a view that reads no STREAM"
                    ))
                    .into()),
                };
            }
            let (source, options) = self.source(context, name, args, options).await?;
            let (name, taken) = (source.name(), &mut *self.taken.lock().await);
            match taken.readings.get(&name) {
                Some((known, rows)) if *known == options => return Ok(rows.clone()),
                Some(_) => {
                    let reason = format!("{name} is streamed twice, with different options");
                    return Err(errors::cannot_stream(reason).into());
                }
                None => {}
            }
            let next = source.plan(context, self.start.get(&name)).await?;
            taken.has_rows |= next.has_rows;
            taken.has_more |= next.has_more;
            taken.widens_types |= next.widens_types;
            taken.since = taken.since.into_iter().chain(next.since).min();
            taken.ledgers.extend(next.ledger);
            taken.positions.insert(name.clone(), next.end);
            taken.readings.insert(name, (options, next.rows.clone()));
            Ok(next.rows)
        })
    }
}
