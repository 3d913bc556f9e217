//! What stands for `kafka` without the Cargo feature of that name.

use alluvium_engine::bind::Context;
use alluvium_engine::command::Driver;
use alluvium_spark::Relation;
use alluvium_sql::ast::FunctionArg;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::LogicalPlan;

use crate::errors;
use crate::kafka_position::KafkaBatch;
use crate::kafka_position::KafkaPosition;

#[derive(Default)]
pub struct KafkaClients;

#[derive(Clone)]
pub(crate) struct KafkaOptions;

fn absent() -> DataFusionError {
    errors::unsupported("read_kafka, in a build without the Cargo feature kafka,")
}

impl KafkaOptions {
    pub async fn new(
        _: &Context<'_>,
        _: &[FunctionArg],
        _: &[(String, String)],
        _: bool,
    ) -> Result<Self> {
        Err(absent())
    }

    pub fn name(&self) -> String {
        "Kafka".to_owned()
    }

    pub async fn all(self, _: &Context<'_>) -> Result<Relation> {
        Err(absent())
    }

    pub async fn next_batch(
        self,
        _: &Context<'_>,
        _: Option<KafkaPosition>,
        _: Vec<KafkaPosition>,
    ) -> Result<KafkaBatch> {
        Err(absent())
    }
}

pub(crate) async fn name_the_record(
    error: DataFusionError,
    _: &LogicalPlan,
    _: &Driver,
) -> DataFusionError {
    error
}
