//! `DROP TABLE`: forgets the name, then deletes the files of a managed table.

use std::fmt;

use alluvium_catalog::QualifiedName;
use alluvium_exec::external;
use arrow::array::ArrayRef;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;

use super::view::DropView;
use crate::bind::Context;
use crate::error::Error;
use crate::plan::{Command, Driver, Work, command_plan};
use crate::warehouse::TableId;

/// `PURGE` asks for what happens anyway: there is no trash for a table's files.
pub(super) fn bind(context: &Context, sql: alluvium_sql::DropTable) -> Result<LogicalPlan> {
    let (name, if_exists) = (sql.name, sql.if_exists);
    // As in Spark, a temporary view hides the table of its name here too.
    if context.view(&name).is_some() {
        return command_plan(DropView(alluvium_sql::DropView { name, if_exists }));
    }
    match TableId::parse(&name)? {
        TableId::Named(name) => command_plan(DropTable { name, if_exists }),
        TableId::Path(url) => Err(Error::DropPath(url.to_string()).into()),
    }
}

struct DropTable {
    name: QualifiedName,
    if_exists: bool,
}

impl fmt::Display for DropTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DROP TABLE {}", self.name)
    }
}

impl Command for DropTable {
    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Vec<ArrayRef>> {
        Box::pin(async move {
            let warehouse = &driver.session.warehouse;
            match warehouse
                .catalog()?
                .drop_table(&self.name)
                .await
                .map_err(external)?
            {
                Some(entry) => warehouse.discard(&entry).await?,
                None if self.if_exists => {}
                None => return Err(Error::table_not_found(&self.name, None)),
            }
            Ok(Vec::new())
        })
    }
}
