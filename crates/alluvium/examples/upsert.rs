//! Upserts a DataFrame into a table that goes by its path: `cargo run --example upsert`.

use alluvium::datafusion::dataframe;
use alluvium::datafusion::prelude::{SessionContext, col};
use alluvium::delta_table::MergeClause;
use alluvium::{DeltaTable, Options};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let ctx = SessionContext::new();
    alluvium::install(&ctx, Options::new())?;

    let stock = DeltaTable::for_path(&ctx, folder.path())?;
    let shelves = dataframe!("item" => ["flour", "salt"], "count" => [10, 4])?;
    stock.write(shelves).await?;

    let delivery = dataframe!("item" => ["salt", "yeast"], "count" => [6, 2])?;
    let merged = stock
        .merge(delivery, "target.item = source.item")
        .when_matched(MergeClause::update([(
            "count",
            "target.count + source.count",
        )]))
        .when_not_matched(MergeClause::insert_all())
        // Sending this delivery again would change nothing.
        .idempotent("deliveries", 1)
        .await?;

    println!(
        "{} updated, {} inserted",
        merged.updated_rows, merged.inserted_rows
    );
    stock
        .to_df()
        .await?
        .sort_by(vec![col("item")])?
        .show()
        .await?;
    Ok(())
}
