//! The private tables of pipelines, which lists of tables leave out.

use alluvium_catalog::{AllAnnotations, Entry, Object, QualifiedName};
use datafusion::error::Result;

use super::Warehouse;

impl Warehouse {
    /// `entries` without the private ones.
    pub async fn published(&self, mut entries: Vec<Entry>) -> Result<Vec<Entry>> {
        if let Some(catalog) = self.annotating()? {
            let all = catalog.annotations().await?;
            entries.retain(|entry| !is_private(&all, &Object::Entry(entry.id)));
        }
        Ok(entries)
    }

    pub async fn set_private(&self, name: &QualifiedName, private: bool) -> Result<()> {
        let (Some(catalog), Some(entry)) = (self.annotating()?, self.catalog()?.get(name).await?)
        else {
            return Ok(());
        };
        let object = Object::Entry(entry.id);
        if is_private(&catalog.annotations().await?, &object) != private {
            let change = |all: &mut AllAnnotations| {
                all.entry(object.clone()).or_default().private = private;
                Ok(())
            };
            catalog.annotate(&change).await?;
        }
        Ok(())
    }
}

fn is_private(all: &AllAnnotations, object: &Object) -> bool {
    all.get(object).is_some_and(|own| own.private)
}
