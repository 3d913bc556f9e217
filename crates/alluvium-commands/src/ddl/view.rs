//! `CREATE VIEW` and `ALTER VIEW ... AS`. A temporary view lives as long as the session.

use alluvium_catalog::PipelineView;
use alluvium_engine::bind::without_live;
use alluvium_sql::{TableName, trees};
use std::fmt;
use std::sync::Arc;

use alluvium_catalog::{Content, Notes, QualifiedName, View, ViewColumn};
use alluvium_engine::Work;
use alluvium_engine::bind::{Context, Found, views};
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_engine::session::TemporaryName;
use alluvium_engine::table::check_distinct;
use alluvium_error::{bail, class};
use alluvium_sql::{Adaptation, CreateMode};
use datafusion::error::Result;

use crate::errors;

enum Name {
    Temporary(TemporaryName),
    Lasting(QualifiedName),
}

/// `CREATE VIEW`, or with `CreateMode::Replace`, `ALTER VIEW ... AS`.
pub struct CreateView {
    name: Name,
    mode: CreateMode,
    view: View,
}

/// Binds the view's query to validate it and learn its columns. The view stores the query as text,
/// with the current schema and time zone in which it is to be read.
pub async fn bind(context: &Context<'_>, sql: &alluvium_sql::CreateView) -> Result<CreateView> {
    let markers = match sql.is_for_pipelines {
        true => alluvium_sql::streaming_query_markers(&sql.sql)?,
        false => alluvium_sql::parameter_markers(&sql.sql)?,
    };
    if !markers.is_empty() {
        return Err(errors::unsupported("A parameter in a view"));
    }
    let is_temporary = sql.temporary
        || (sql.mode == CreateMode::Replace && context.temporary_view(&sql.name).is_some());
    let old = match sql.mode {
        CreateMode::Replace => context.find(&sql.name).await.ok(),
        _ => None,
    };
    // `ALTER VIEW ... AS` keeps these two.
    let (adaptation, collation) = match old {
        Some(Found::View(_, old)) => (old.adaptation.clone(), old.collation.clone()),
        // A pipeline's view passes on the columns that its sources gain.
        _ if sql.is_for_pipelines && sql.columns.is_empty() => (
            stored_adaptation(Adaptation::Evolution),
            sql.collation.clone(),
        ),
        _ => (
            sql.adaptation.and_then(stored_adaptation),
            sql.collation.clone(),
        ),
    };
    let (name, shown) = match TemporaryName::of(&sql.name).filter(|_| is_temporary) {
        Some(name) => (Name::Temporary(name), sql.name.to_string()),
        None => context
            .current
            .entry_name(&sql.name)
            .map(|name| (Name::Lasting(name.clone()), name.to_string()))?,
    };
    let read = trees::table_names(&sql.query);
    let live = (is_temporary || sql.is_for_pipelines) && context.uses_live(&read).await?;
    let read = read.iter().map(|name| {
        if live {
            without_live(name)
        } else {
            name.clone()
        }
    });
    let temporaries = read.filter(|name| is_temporary && context.is_temporary(name));
    let temporaries = temporaries
        .filter_map(|name| Some(TemporaryName::of(&name)?.name))
        .collect();
    // `FROM stream s` reads a table called `stream`, if there is one.
    let stream = TableName(vec!["stream".to_owned()]);
    let is_plain = !live
        && sql.expectations.is_empty()
        && (!sql.is_for_pipelines || context.find(&stream).await.is_ok());
    let mut view = View {
        temporaries,
        sql: sql.sql.clone(),
        catalog: context.current.catalog.clone(),
        schema: context.current.schema.clone(),
        time_zone: context.settings.time_zone().to_owned(),
        folder: None,
        legacy: context.env.is_legacy,
        adaptation,
        collation,
        pipeline: (!is_plain).then(|| PipelineView {
            live,
            expectations: sql.expectations.clone(),
        }),
        columns: Vec::new(),
        notes: Notes {
            comment: sql.comment.clone(),
            properties: sql.properties.iter().cloned().collect(),
            location: None,
        },
    };
    let (rows, folder) = views::bind_query(context, &shown, &view, is_temporary, &[]).await?;
    view.folder = folder;
    let fields = rows.schema().fields();
    if ![0, fields.len()].contains(&sql.columns.len()) {
        bail!(
            CREATE_VIEW_COLUMN_ARITY_MISMATCH,
            "the view {shown} names {} columns, but its query has {}",
            sql.columns.len(),
            fields.len()
        );
    }
    for (index, field) in fields.iter().enumerate() {
        let (name, comment) = sql
            .columns
            .get(index)
            .cloned()
            .unwrap_or_else(|| (field.name().clone(), None));
        view.columns.push(ViewColumn {
            name,
            source: field.name().clone(),
            data_type: views::stored_type_text(field.data_type()),
            comment,
        });
    }
    check_distinct(view.columns.iter().map(|column| column.name.as_str()))?;
    Ok(CreateView {
        name,
        mode: sql.mode,
        view,
    })
}

/// The default is left out, so that such a view needs no newer format of the catalog.
pub(super) fn stored_adaptation(adaptation: Adaptation) -> Option<String> {
    (adaptation != Adaptation::Compensation).then(|| adaptation.keywords().to_owned())
}

impl CreateView {
    async fn store(&self, name: &QualifiedName, driver: &Driver) -> Result<()> {
        let warehouse = &driver.session.warehouse;
        let catalog = warehouse.catalog()?;
        if self.mode != CreateMode::Replace {
            match (
                catalog
                    .create(
                        name,
                        &Content::View(Box::new(self.view.clone())),
                        warehouse.now_ms(),
                    )
                    .await,
                self.mode,
            ) {
                (Err(error), CreateMode::CreateOrReplace)
                    if error.is(class::TABLE_OR_VIEW_ALREADY_EXISTS) => {}
                (Err(error), CreateMode::CreateIfNotExists)
                    if error.is(class::TABLE_OR_VIEW_ALREADY_EXISTS) =>
                {
                    return Ok(());
                }
                (outcome, _) => return outcome.map_err(Into::into),
            }
        }
        let replace = |content: &mut Content| {
            let Content::View(old) = content else {
                return Err(alluvium_catalog::errors::already_exists(name));
            };
            // `ALTER VIEW ... AS` keeps the old comment and properties.
            let notes = if self.mode == CreateMode::Replace {
                &old.notes
            } else {
                &self.view.notes
            };
            **old = View {
                notes: notes.clone(),
                ..self.view.clone()
            };
            Ok(())
        };
        match catalog.update(name, &replace).await {
            Err(error) if error.is(class::TABLE_OR_VIEW_ALREADY_EXISTS) => {
                Err(errors::not_for("A statement for views", name, "a table").into())
            }
            outcome => outcome.map_err(Into::into),
        }
    }
}

impl fmt::Display for CreateView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Name::Temporary(TemporaryName { name, .. }) => {
                write!(f, "CREATE TEMPORARY VIEW {name}")
            }
            Name::Lasting(name) => write!(f, "CREATE VIEW {name}"),
        }
    }
}

impl Command for CreateView {
    fn writes(&self) -> bool {
        matches!(self.name, Name::Lasting(_))
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            match &self.name {
                Name::Lasting(name) => self.store(name, driver).await?,
                Name::Temporary(TemporaryName { is_global, name }) => {
                    if !is_global && driver.session.tables().contains_key(name) {
                        return Err(errors::temporary_name_taken(name, "table").into());
                    }
                    let mut views = driver.session.views(*is_global);
                    match self.mode {
                        CreateMode::Create if views.contains_key(name) => {
                            return Err(errors::view_exists(name).into());
                        }
                        CreateMode::CreateIfNotExists if views.contains_key(name) => {}
                        _ => _ = views.insert(name.clone(), Arc::new(self.view.clone())),
                    }
                }
            }
            Ok(Outcome::default())
        })
    }
}
