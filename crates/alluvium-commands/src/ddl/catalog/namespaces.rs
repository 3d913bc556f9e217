//! Catalogs and schemas: `CREATE`, `ALTER`, `DROP` and `USE`.

use std::fmt;

use alluvium_catalog::{Namespace, Notes};
use alluvium_engine::Work;
use alluvium_engine::bind::Context;
use alluvium_engine::command::{Command, Driver, Outcome};
use alluvium_error::Kind;
use alluvium_sql::Properties;
use alluvium_warehouse::{CurrentSchema, INFORMATION_SCHEMA, check_not_reserved};
use datafusion::error::Result;

pub(super) enum NamespaceChange {
    Create { if_not_exists: bool, notes: Notes },
    Drop { if_exists: bool, cascade: bool },
    Comment(Option<String>),
    Set(Properties),
}

pub(super) struct ChangeNamespace {
    pub name: Namespace,
    pub change: NamespaceChange,
}

impl fmt::Display for ChangeNamespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.change {
            NamespaceChange::Create { .. } => "CREATE",
            NamespaceChange::Drop { .. } => "DROP",
            NamespaceChange::Comment(_) | NamespaceChange::Set(_) => "ALTER",
        };
        write!(
            f,
            "{verb} {} {}",
            if self.name.schema.is_some() {
                "SCHEMA"
            } else {
                "CATALOG"
            },
            self.name
        )
    }
}

impl Command for ChangeNamespace {
    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            let (warehouse, name) = (&driver.session.warehouse, &self.name);
            let catalog = warehouse.catalog()?;
            check_not_reserved(name)?;
            let outcome = match &self.change {
                NamespaceChange::Create {
                    if_not_exists,
                    notes,
                } => match catalog.create_namespace(name, notes).await {
                    Err(error) if error.class().kind() == Kind::AlreadyExists && *if_not_exists => {
                        Ok(())
                    }
                    outcome => outcome,
                },
                NamespaceChange::Drop { if_exists, cascade } => match catalog
                    .drop_namespace(name, *cascade, warehouse.now_ms())
                    .await
                {
                    Err(error) if error.class().kind() == Kind::NotFound && *if_exists => Ok(()),
                    outcome => outcome,
                },
                NamespaceChange::Comment(comment) => {
                    catalog
                        .update_namespace(name, &|notes| notes.comment.clone_from(comment))
                        .await
                }
                NamespaceChange::Set(properties) => {
                    catalog
                        .update_namespace(name, &|notes| {
                            notes.properties.extend(properties.clone())
                        })
                        .await
                }
            };
            outcome.map(|()| Outcome::default()).map_err(Into::into)
        })
    }
}

/// Binds `USE`. A bare `USE x` means the schema `x` if there is one, and otherwise the catalog `x`.
pub async fn bind_use(context: &Context<'_>, sql: &alluvium_sql::Use) -> Result<Use> {
    use alluvium_sql::Namespace::{Catalog, Schema};
    let catalog = context.session.warehouse.catalog()?;
    let choices = match sql {
        alluvium_sql::Use::Namespace(name) => vec![name.clone()],
        alluvium_sql::Use::Either(name) => vec![Schema(None, name.clone()), Catalog(name.clone())],
    };
    let names: Vec<_> = choices
        .iter()
        .map(|name| context.current.namespace(Some(name)))
        .collect();
    if names[0].schema.as_deref() == Some(INFORMATION_SCHEMA) {
        return Ok(Use(names[0].clone()));
    }
    let known = catalog.namespaces().await?;
    let name = names
        .iter()
        .find(|name| known.iter().any(|(known, _)| known == *name))
        .unwrap_or(&names[0]);
    catalog.namespace(name).await?;
    Ok(Use(name.clone()))
}

/// `USE`: sets the session's current catalog and schema.
pub struct Use(Namespace);

impl fmt::Display for Use {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "USE {}", self.0)
    }
}

impl Command for Use {
    fn writes(&self) -> bool {
        false
    }

    fn run<'a>(&'a self, driver: &'a Driver) -> Work<'a, Outcome> {
        Box::pin(async move {
            *driver.session.current_schema() = CurrentSchema::of(&self.0);
            Ok(Outcome::default())
        })
    }
}
