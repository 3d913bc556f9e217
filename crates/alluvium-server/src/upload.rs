//! The rows that a client sends.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use futures::future::ready;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Status, Streaming};

use crate::status::{Result, malformed};

pub struct Upload(FlightDataDecoder);

impl Upload {
    pub fn new(first: FlightData, rest: Streaming<FlightData>) -> Self {
        let messages = stream::iter([Ok(first)]).chain(rest);
        // A message may hold nothing but the command.
        let messages = messages.try_filter(|message| ready(!message.data_header.is_empty()));
        Self(FlightDataDecoder::new(messages.map_err(FlightError::from)))
    }

    pub async fn schema(&mut self) -> Result<SchemaRef> {
        match self.payload().await? {
            Some(DecodedPayload::Schema(schema)) => Ok(schema),
            _ => Err(malformed("The rows must start with their schema")),
        }
    }

    /// Must be polled by the call's own handler, which does not go on if the call was cancelled.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        while let Some(payload) = self.payload().await? {
            if let DecodedPayload::RecordBatch(batch) = payload {
                return Ok(Some(batch));
            }
        }
        Ok(None)
    }

    async fn payload(&mut self) -> Result<Option<DecodedPayload>> {
        let message = self.0.try_next().await.map_err(unreadable)?;
        if message.is_none() {
            // To tonic a cancelled upload ends like a complete one. hyper knows better, and drops
            // the handler the next time that it waits.
            tokio::task::yield_now().await;
        }
        Ok(message.map(|message| message.payload))
    }
}

fn unreadable(error: FlightError) -> Status {
    match error {
        FlightError::Tonic(status) => *status,
        other => malformed(other),
    }
}
