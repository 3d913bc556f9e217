//! An Alluvium session with an empty warehouse, for one trial.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use alluvium::datafusion::error::Result;
use alluvium::datafusion::execution::object_store::ObjectStoreUrl;
use alluvium::datafusion::object_store::ObjectStore;
use alluvium::datafusion::prelude::SessionContext;
use alluvium::{DeltaSessionExt, Options, SessionBuilder};
use arrow::array::RecordBatch;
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
        Self::at(&place.warehouse(), on_workers)
    }

    pub fn at(warehouse: &str, on_workers: bool) -> Self {
        let mut options = Options::new().with_warehouse(warehouse);
        if on_workers {
            options = options.with_cluster(workers::cluster());
        }
        let context = SessionBuilder::new(options)
            .with_threads(PARTITIONS)
            .build()
            .unwrap();
        let mut runtime = Builder::new_multi_thread();
        runtime.worker_threads(PARTITIONS).enable_all();
        Self {
            context,
            runtime: runtime.build().unwrap(),
        }
    }

    pub fn register_store(&self, url: &str, store: Arc<dyn ObjectStore>) {
        let url = ObjectStoreUrl::parse(url).unwrap();
        self.context.register_object_store(url.as_ref(), store);
    }

    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(work)
    }

    /// A statement's rows, or its error's message.
    pub fn collect(&self, sql: &str) -> Result<Vec<RecordBatch>, String> {
        self.block_on(async { self.context.delta_sql(sql).await?.collect().await })
            .map_err(|error| alluvium::error_message(&error))
    }

    pub fn run(&self, sql: &str) -> Outcome {
        match catch_unwind(AssertUnwindSafe(|| self.block_on(self.fetch(sql)))) {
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
