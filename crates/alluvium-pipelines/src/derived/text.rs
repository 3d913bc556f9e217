//! A stored query, with all that decides what it means.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alluvium_catalog::View;
use alluvium_engine::bind::{Context, LoadedRelations, without_live};
use alluvium_spark::{Timings, parse_time_zone};
use alluvium_sql::{DerivedKind, ast, parse_query, parse_streaming_query, trees};
use alluvium_warehouse::CurrentSchema;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use serde::{Deserialize, Serialize};

use crate::errors;
use crate::format::OTHER_FOLDER;
use crate::source::Inputs;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Text {
    pub sql: String,
    catalog: String,
    schema: String,
    time_zone: String,
    /// The URL against which the query's relative paths are resolved, if it has any. Needs format 2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
    /// Whether the query is evaluated outside ANSI mode. Needs format 3.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub legacy: bool,
    /// Whether `live.name` stands for `name`. Needs format 4, as does the next.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub live: bool,
    /// The temporary views that it reads, which must outlast their session.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub views: BTreeMap<String, CopiedView>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct CopiedView {
    view: View,
    /// As in [`View::temporaries`].
    sees: Vec<String>,
}

fn parse(sql: &str, kind: DerivedKind) -> Result<Box<ast::Query>> {
    Ok(match kind {
        DerivedKind::StreamingTable => parse_streaming_query(sql),
        DerivedKind::MaterializedView => parse_query(sql),
    }?)
}

impl Text {
    /// `sql`, which may be empty, as it is meant in `context`. It may read temporary views if its
    /// statement `is_for_pipelines`, or one of them is. [`settle`](Self::settle) it once it is bound.
    pub async fn new(
        context: &Context<'_>,
        sql: &str,
        kind: DerivedKind,
        is_for_pipelines: bool,
    ) -> Result<Self> {
        let mut names = Vec::new();
        if !sql.is_empty() {
            if !alluvium_sql::streaming_query_markers(sql)?.is_empty() {
                return Err(errors::unsupported("A parameter in a stored query"));
            }
            names = trees::table_names(&*parse(sql, kind)?);
        }
        let live = context.uses_live(&names).await?;
        let reads_pipeline_view = names.iter().any(|name| {
            context
                .temporary_view(&without_live(name))
                .is_some_and(|view| view.pipeline.is_some())
        });
        let copy = |(name, view): (&String, &Arc<View>)| {
            let mut view = view.as_ref().clone();
            let sees = std::mem::take(&mut view.temporaries);
            (name.clone(), CopiedView { view, sees })
        };
        let may_copy = !names.is_empty() && (is_for_pipelines || reads_pipeline_view);
        Ok(Self {
            sql: sql.to_owned(),
            catalog: context.current.catalog.clone(),
            schema: context.current.schema.clone(),
            time_zone: context.settings.time_zone().to_owned(),
            folder: None,
            legacy: context.env.is_legacy,
            live,
            views: context
                .session
                .views(false)
                .iter()
                .filter(|_| may_copy)
                .map(copy)
                .collect(),
        })
    }

    /// Keeps only the views and the folder that binding the query in `bound` has used.
    pub fn settle(&mut self, bound: &Context) -> Result<()> {
        let used = bound.views();
        self.views.retain(|name, _| used.contains_key(name));
        self.folder = bound.paths.used_current_folder()?;
        Ok(())
    }

    /// The context in which to bind the query, whichever session refreshes it.
    pub fn context<'a>(
        &self,
        outer: &Context<'a>,
        streams: Option<Arc<Inputs>>,
    ) -> Result<Context<'a>> {
        let current = CurrentSchema {
            catalog: self.catalog.clone(),
            schema: self.schema.clone(),
        };
        let view = |(name, copy): (&String, &CopiedView)| {
            (
                name.clone(),
                Arc::new(View {
                    temporaries: copy.sees.clone(),
                    ..copy.view.clone()
                }),
            )
        };
        let mut context = outer.lasting(
            current,
            self.folder.as_ref(),
            self.views.iter().map(view).collect(),
        );
        context.env.time_zone = parse_time_zone(&self.time_zone)?;
        context.env.is_legacy = self.legacy;
        context.env.parameters = Default::default();
        context.env.timings = Timings::default();
        context.means_live = self.live;
        context.streams = streams.map(|inputs| inputs as _);
        Ok(context)
    }

    /// Binds the query in its [`context`](Self::context), and sets `reads` to the locations of its tables.
    pub async fn bind(
        &self,
        context: &Context<'_>,
        kind: DerivedKind,
        reads: &mut BTreeSet<String>,
    ) -> Result<LogicalPlan> {
        let query = parse(&self.sql, kind)?;
        let relations = LoadedRelations::of_query(context, &query, &[]).await;
        let now = context
            .snapshots()
            .keys()
            .map(ToString::to_string)
            .collect();
        let rows = context.binder(&relations).query(&query)?;
        // Format 1 stores no base folder, so a relative path is resolved against the current one.
        // If the query then no longer reads the tables that it read before, that is the wrong folder.
        if let Some(folder) = context.paths.used_current_folder()?
            && !reads.is_subset(&now)
        {
            return Err(errors::invalid_path(folder, OTHER_FOLDER));
        }
        *reads = now;
        alluvium_engine::rules::in_time_zone(rows, context.env.time_zone)
    }
}
