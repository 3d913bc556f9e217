//! Temporary views, which live as long as the session.

use std::fmt;
use std::sync::Arc;

use alluvium_sql::CreateTempView;
use alluvium_sql::TableName;
use arrow::array::ArrayRef;
use datafusion::error::Result;

use crate::bind::{Context, LoadedRelations};
use crate::error::Error;
use crate::plan::{Command, Driver, Work};
use crate::warehouse::TableId;

pub(super) fn bind_create(
    context: &Context,
    relations: &LoadedRelations,
    view: CreateTempView,
) -> Result<CreateView> {
    let parameters = &context.env.parameters;
    if !parameters.named.is_empty() || !parameters.positional.is_empty() {
        return Err(Error::unsupported("A parameter in a view"));
    }
    // The plan is dropped: binding only shows now that the view can be used.
    relations.bind_view(context, &view)?;
    Ok(CreateView(Arc::new(view)))
}

pub(super) struct CreateView(Arc<CreateTempView>);

impl fmt::Display for CreateView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CREATE TEMPORARY VIEW {}", self.0.name)
    }
}

impl Command for CreateView {
    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let (mut views, name) = (driver.session.views(), self.0.name.to_lowercase());
            if views.contains_key(&name) && !self.0.or_replace {
                return Err(Error::ViewExists(self.0.name.clone()).into());
            }
            views.insert(name, Arc::clone(&self.0));
            Ok(Vec::new())
        })
    }
}

async fn is_table(driver: &Driver, name: &TableName) -> bool {
    match TableId::parse(name) {
        Ok(id) => matches!(driver.session.warehouse.entry(&id).await, Ok(Some(_))),
        Err(_) => false,
    }
}

pub(super) struct DropView(pub alluvium_sql::DropView);

impl fmt::Display for DropView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DROP VIEW {}", self.0.name)
    }
}

impl Command for DropView {
    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let dropped = match self.0.name.0.as_slice() {
                [name] => driver.session.views().remove(&name.to_lowercase()),
                _ => None,
            };
            if dropped.is_none() && is_table(driver, &self.0.name).await {
                return Err(Error::NotAView(self.0.name.to_string()).into());
            }
            if dropped.is_none() && !self.0.if_exists {
                return Err(Error::table_not_found(&self.0.name, None));
            }
            Ok(Vec::new())
        })
    }
}
