//! Expanding views. A view is stored as SQL text, and bound again on each use.

use super::expectations;
use std::fmt::Display;

use alluvium_catalog::View;
use alluvium_error::{Error, bail, err};
use alluvium_spark::{
    StructMatch, arrow_type, can_widen, is_collated, is_interval, is_variant, parse_time_zone,
    same_name, store_assign, type_name,
};
use alluvium_sql::{Adaptation, parse_data_type, quote_identifier};
use arrow::datatypes::{DataType, Field};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use itertools::Itertools;

use super::{Context, LoadedRelations, Origin};

/// The greatest depth to which views and functions may be nested.
pub(super) const MAX_DEPTH: usize = 32;

/// A type as the catalog stores it. Unlike [`type_name`], this quotes field names where needed, so
/// the text always parses again.
pub fn stored_type_text(data_type: &DataType) -> String {
    let field = |field: &Field| {
        format!(
            "{}:{}",
            quote_identifier(field.name()),
            stored_type_text(field.data_type())
        )
    };
    match data_type {
        DataType::List(item) => format!("array<{}>", stored_type_text(item.data_type())),
        DataType::Map(entries, _) => match entries.data_type() {
            DataType::Struct(parts) => format!(
                "map<{}>",
                parts
                    .iter()
                    .map(|part| stored_type_text(part.data_type()))
                    .join(",")
            ),
            _ => type_name(data_type),
        },
        DataType::Struct(fields)
            if !is_variant(data_type) && !is_interval(data_type) && !is_collated(data_type) =>
        {
            format!(
                "struct<{}>",
                fields.iter().map(|inner| field(inner)).join(",")
            )
        }
        simple => type_name(simple),
    }
}

/// Binds a view's query against the current tables. Also returns the working directory's URL, if a
/// relative path was resolved against it.
pub async fn bind_query(
    context: &Context<'_>,
    name: &str,
    view: &View,
    is_temporary: bool,
    open_views: &[String],
) -> Result<(LogicalPlan, Option<String>)> {
    let is_recursive = open_views.contains(&name.to_lowercase());
    let open_views = [open_views, &[name.to_lowercase()]].concat();
    if is_recursive {
        bail!(
            RECURSIVE_VIEW,
            "a view cannot read itself: {}",
            open_views.join(" -> ")
        );
    } else if open_views.len() > MAX_DEPTH {
        bail!(
            VIEW_EXCEED_MAX_NESTED_DEPTH,
            "the view {name} lies more than {MAX_DEPTH} views deep"
        );
    }
    let (streams, mut context) = (
        &context.streams,
        context.within(origin_of(view), is_temporary)?,
    );
    let query = match &view.pipeline {
        Some(pipeline) => {
            (context.streams, context.means_live) = (streams.clone(), pipeline.live);
            alluvium_sql::parse_streaming_query(&view.sql)?
        }
        None => alluvium_sql::parse_query(&view.sql)?,
    };
    let relations = LoadedRelations::of_query(&context, &query, &open_views).await;
    let mut rows = context.binder(&relations).query(&query)?;
    for rule in view
        .pipeline
        .iter()
        .flat_map(|pipeline| &pipeline.expectations)
    {
        rows = expectations::enforce(&context, name, rule, rows)?;
    }
    Ok((rows, context.paths.used_current_folder()?))
}

/// The plan of a view, projected to the columns that it was created with, even if a `*` in its
/// query now gives more. A permanent view also casts them to their original types. `WITH SCHEMA`
/// changes either.
pub(super) async fn expand(
    context: &Context<'_>,
    name: &str,
    view: &View,
    is_temporary: bool,
    open_views: &[String],
) -> Result<LogicalPlan> {
    let (plan, folder) = bind_query(context, name, view, is_temporary, open_views).await?;
    if let Some(folder) = folder {
        context.session.warn(format!(
            "The view {name} is from an earlier release, so its relative path was looked for in \
             {folder}; define it again to settle the path"
        ));
    }
    let adaptation = adaptation_of(view);
    if adaptation == Adaptation::Evolution {
        return Ok(plan);
    }
    let keeps_types = !is_temporary && adaptation != Adaptation::TypeEvolution;
    let (found, mut columns) = (plan.schema().columns(), Vec::new());
    for (index, column) in view.columns.iter().enumerate() {
        // Columns that share a name are matched by position.
        let namesakes = view
            .columns
            .iter()
            .positions(|other| same_name(&other.source, &column.source))
            .collect_vec();
        let sources = found
            .iter()
            .filter(|other| same_name(&other.name, &column.source))
            .collect_vec();
        if sources.len() != namesakes.len() {
            return Err(view_outdated(name, &column.source).into());
        }
        let source = sources[namesakes.partition_point(|earlier| *earlier < index)];
        let mut value = Expr::Column(source.clone());
        let now = value.get_type(plan.schema())?;
        if keeps_types && stored_type_text(&now) != column.data_type {
            let then = arrow_type(&parse_data_type(&column.data_type)?)?;
            let (field, zone) = (
                Field::new(&column.name, then, true),
                parse_time_zone(&view.time_zone)?,
            );
            let fits = adaptation != Adaptation::Binding || holds_all(field.data_type(), &now);
            let stored = store_assign(value, &now, &field, StructMatch::ByName, zone)
                .ok()
                .filter(|_| fits);
            value = stored.ok_or_else(|| {
                view_outdated(
                    name,
                    format!("{} of the type {}", column.source, column.data_type),
                )
            })?;
        }
        columns.push(value.alias(&column.name));
    }
    LogicalPlanBuilder::from(plan).project(columns)?.build()
}

pub fn adaptation_of(view: &View) -> Adaptation {
    let stored = Adaptation::ALL
        .into_iter()
        .find(|mode| view.adaptation.as_deref() == Some(mode.keywords()));
    stored.unwrap_or(Adaptation::Compensation)
}

/// Whether a cast from `from` to `to` loses nothing, and cannot fail.
fn holds_all(to: &DataType, from: &DataType) -> bool {
    match (from.is_string(), to.is_string()) {
        (true, false) => false,
        (false, true) => !from.is_nested(),
        _ => can_widen(from, to),
    }
}

fn view_outdated(view: impl Display, column: impl Display) -> Error {
    err!(
        INCOMPATIBLE_VIEW_SCHEMA_CHANGE,
        "the query of the view {view} no longer gives exactly one column {column}; replace the view"
    )
}

pub(super) fn origin_of(view: &View) -> Origin<'_> {
    Origin {
        catalog: &view.catalog,
        schema: &view.schema,
        time_zone: &view.time_zone,
        folder: view.folder.as_ref(),
        is_legacy: view.legacy,
        collation: view.collation.as_deref(),
        temporaries: Some(&view.temporaries),
    }
}
