//! The rows that a client sends.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder};
use arrow_flight::error::FlightError;
use futures::future::ready;
use futures::{StreamExt, TryStreamExt, stream};
use tonic::{Status, Streaming};

use crate::status::{Result, malformed, unsupported};

pub struct Upload(FlightDataDecoder);

impl Upload {
    pub fn new(first: FlightData, rest: Streaming<FlightData>) -> Self {
        let messages = stream::iter([Ok(first)]).chain(rest);
        // A message may hold nothing but the command.
        let messages = messages.try_filter(|message| ready(!message.data_header.is_empty()));
        let messages = messages.and_then(|message| ready(refuse_compression(message)));
        Self(FlightDataDecoder::new(messages.map_err(FlightError::from)))
    }

    pub async fn schema(&mut self) -> Result<SchemaRef> {
        match self.payload().await? {
            Some(DecodedPayload::Schema(schema)) => Ok(schema),
            _ => Err(malformed("The rows must start with their schema")),
        }
    }

    /// Whether the schema that has arrived has any.
    pub fn has_columns(&self) -> bool {
        self.0
            .schema()
            .is_some_and(|schema| !schema.fields().is_empty())
    }

    /// Must be polled by the call's own handler, which does not go on if the call was cancelled.
    pub async fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            let known = self.0.schema().cloned();
            match self.payload().await? {
                None => return Ok(None),
                Some(DecodedPayload::RecordBatch(batch)) => return Ok(Some(batch)),
                Some(DecodedPayload::Schema(new)) if known.is_some_and(|known| known != new) => {
                    return Err(malformed("The schema changed in the middle of the rows"));
                }
                Some(_) => {}
            }
        }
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

/// The decoder would allocate whatever size a compressed buffer claims to have.
fn refuse_compression(message: FlightData) -> Result<FlightData> {
    let header = arrow::ipc::root_as_message(&message.data_header).map_err(malformed)?;
    let dictionary = header.header_as_dictionary_batch();
    let batch = header
        .header_as_record_batch()
        .or_else(|| dictionary?.data());
    match batch.and_then(|batch| batch.compression()) {
        Some(_) => Err(unsupported("A compressed batch")),
        None => Ok(message),
    }
}

fn unreadable(error: FlightError) -> Status {
    match error {
        FlightError::Tonic(status) => *status,
        other => malformed(other),
    }
}
