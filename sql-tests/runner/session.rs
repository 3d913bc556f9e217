//! An Alluvium session with an empty warehouse, for one trial.

use std::panic::{AssertUnwindSafe, catch_unwind};

use alluvium::datafusion::error::Result;
use alluvium::datafusion::prelude::{SessionConfig, SessionContext};
use alluvium::{DeltaSessionExt, Options};
use tokio::runtime::{Builder, Runtime};

use crate::place::Place;
use crate::render::Printed;
use crate::workers;

/// Fixed, so that plans and file counts are the same on every machine.
const PARTITIONS: usize = 2;

pub enum Outcome {
    Rows(Printed),
    Error(String),
    /// A fault whatever the test expects, even an error.
    Broken(String),
}

pub struct Session {
    context: SessionContext,
    runtime: Runtime,
}

impl Session {
    pub fn new(place: &Place, on_workers: bool) -> Self {
        let config = SessionConfig::new().with_target_partitions(PARTITIONS);
        let context = SessionContext::new_with_config(config);
        let mut options = Options::new().with_warehouse(place.warehouse());
        if on_workers {
            options = options.with_cluster(workers::cluster());
        }
        alluvium::install(&context, options).unwrap();
        let mut runtime = Builder::new_multi_thread();
        runtime.worker_threads(PARTITIONS).enable_all();
        Self {
            context,
            runtime: runtime.build().unwrap(),
        }
    }

    pub fn run(&self, sql: &str) -> Outcome {
        match catch_unwind(AssertUnwindSafe(|| self.runtime.block_on(self.fetch(sql)))) {
            Ok(Ok(outcome)) => outcome,
            Ok(Err(error)) => Outcome::Error(alluvium::error_message(&error)),
            Err(_) => Outcome::Broken("panicked".to_owned()),
        }
    }

    async fn fetch(&self, sql: &str) -> Result<Outcome> {
        let frame = self.context.delta_sql(sql).await?;
        let schema = frame.schema().inner().clone();
        let batches = frame.collect().await?;
        let printed = Printed::new(&schema, &batches);
        for batch in &batches {
            let delivered = Printed::new(batch.schema_ref(), &[]).schema;
            if delivered != printed.schema {
                let message = format!("planned ({}) but gave ({delivered})", printed.schema);
                return Ok(Outcome::Broken(message));
            }
        }
        Ok(Outcome::Rows(printed))
    }
}
