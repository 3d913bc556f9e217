//! The rows that a client fetches, sent from the batches' own buffers.
//!
//! Arrow's Flight encoder copies each batch into a message, and tonic copies that again. So the
//! messages are framed here, and [`attach`] makes them the body of tonic's response.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;

use alluvium_error::err;
use arrow::array::RecordBatch;
use arrow::buffer::Buffer;
use arrow::datatypes::SchemaRef;
use arrow::ipc::writer::StreamEncoder;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use tonic::Status;
use tonic::body::Body;
use tonic::codegen::http::{HeaderMap, Response};

use crate::status::{Result, status};

/// gRPC's clients take 4 MiB by default. Only a single row makes a larger message.
const MESSAGE_BYTES: usize = 3 << 20;
/// HTTP/2's usual frame. Clients pay for each, so only a message's last one is not full.
const FRAME_BYTES: usize = 16 << 10;
/// A marker, and the length of the header.
const IPC_PREFIX_BYTES: usize = 8;
/// Protobuf's keys for the fields 2 and 1000 of `FlightData`.
const HEADER_KEY: &[u8] = &[0x12];
const BODY_KEY: &[u8] = &[0xc2, 0x3e];

/// Among a response's extensions, which must be `Clone`.
#[derive(Clone)]
pub struct Download(Arc<Mutex<Option<BoxStream<'static, Result<Bytes>>>>>);

impl Download {
    /// `schema` must have no dictionaries, so that a batch is one message.
    pub fn new(
        schema: SchemaRef,
        batches: impl Stream<Item = datafusion::error::Result<RecordBatch>> + Send + 'static,
    ) -> Result<Self> {
        let mut encoder = StreamEncoder::try_new(&schema).map_err(status)?;
        // The encoder gives the schema only with a batch, and a result may have none.
        let opening = encoder.encode(&RecordBatch::new_empty(schema));
        let mut head = Chunks::default();
        head.message(&mut Ipc::of(opening.map_err(status)?))?;
        let rows = batches.map(move |batch| -> Result<_> {
            let mut chunks = Chunks::default();
            encode(&mut encoder, &batch.map_err(status)?, &mut chunks)?;
            Ok(chunks.done)
        });
        let chunks = stream::iter([Ok(head.done)]).chain(rows);
        let chunks = chunks.map_ok(|chunks| stream::iter(chunks).map(Ok));
        Ok(Self(Arc::new(Mutex::new(Some(
            chunks.try_flatten().boxed(),
        )))))
    }
}

/// Gives a response that has a [`Download`] its bytes, and then the call's status.
pub fn attach(mut response: Response<Body>) -> Response<Body> {
    let download = response.extensions_mut().remove::<Download>();
    let Some(chunks) = download.and_then(|download| download.0.lock().take()) else {
        return response;
    };
    let frames = stream::try_unfold(Some(chunks), |chunks| async move {
        let Some(mut chunks) = chunks else {
            return Ok::<_, Status>(None);
        };
        let end = match chunks.next().await {
            Some(Ok(chunk)) => return Ok(Some((Frame::data(chunk), Some(chunks)))),
            Some(Err(failure)) => failure,
            None => Status::ok(""),
        };
        let mut trailers = HeaderMap::new();
        end.add_header(&mut trailers)?;
        Ok(Some((Frame::trailers(trailers), None)))
    });
    response.map(|_| Body::new(StreamBody::new(frames)))
}

fn encode(encoder: &mut StreamEncoder, batch: &RecordBatch, chunks: &mut Chunks) -> Result<()> {
    // Encoding copies next to nothing, and is the one exact way to the size of a slice.
    let buffers = encoder.encode(batch).map_err(status)?;
    let bytes: usize = buffers.iter().map(Buffer::len).sum();
    match batch.num_rows() {
        0 => Ok(()),
        rows if rows == 1 || bytes <= MESSAGE_BYTES => chunks.message(&mut Ipc::of(buffers)),
        rows => {
            let step = rows.div_ceil(bytes.div_ceil(MESSAGE_BYTES));
            let part = |start: usize| batch.slice(start, step.min(rows - start));
            let mut parts = (0..rows).step_by(step).map(part);
            parts.try_for_each(|part| encode(encoder, &part, chunks))
        }
    }
}

/// What is left of some messages of an IPC stream.
struct Ipc(VecDeque<Bytes>);

impl Ipc {
    fn of(buffers: Vec<Buffer>) -> Self {
        let filled = buffers.into_iter().filter(|buffer| !buffer.is_empty());
        Self(
            filled
                .map(|buffer| Bytes::from_owner(Owner(buffer)))
                .collect(),
        )
    }

    fn take(&mut self, mut length: usize) -> Result<Vec<Bytes>> {
        let mut taken = Vec::new();
        while length > 0 {
            let next = self.0.front_mut();
            let next = next.ok_or_else(|| internal("an IPC message is cut short"))?;
            let piece = next.split_to(length.min(next.len()));
            if next.is_empty() {
                self.0.pop_front();
            }
            length -= piece.len();
            taken.push(piece);
        }
        Ok(taken)
    }
}

/// `Buffer` has no `AsRef`.
struct Owner(Buffer);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// gRPC messages, in pieces. Only what does not fill whole frames is copied.
#[derive(Default)]
struct Chunks {
    done: Vec<Bytes>,
    open_frame: BytesMut,
}

impl Chunks {
    /// Adds the next message of `ipc`, as a `FlightData`.
    fn message(&mut self, ipc: &mut Ipc) -> Result<()> {
        let prefix = ipc.take(IPC_PREFIX_BYTES)?.concat();
        let header = ipc.take((&prefix[4..]).get_u32_le() as usize)?.concat();
        let parsed = arrow::ipc::root_as_message(&header).map_err(internal)?;
        let body_length = parsed.bodyLength() as usize;

        let mut fields = Vec::new();
        start_field(HEADER_KEY, header.len(), &mut fields)?;
        fields.extend(header);
        start_field(BODY_KEY, body_length, &mut fields)?;
        let length = u32::try_from(fields.len() + body_length)
            .map_err(|_| status(err!(RESULT_TOO_LARGE, "A row has more than 4 GiB")))?;
        let is_compressed = false;
        self.open_frame.put_u8(is_compressed.into());
        self.open_frame.put_u32(length);
        self.add(fields.into());
        for piece in ipc.take(body_length)? {
            self.add(piece);
        }
        self.close_frame();
        Ok(())
    }

    fn add(&mut self, mut piece: Bytes) {
        let room = FRAME_BYTES - self.open_frame.len();
        if piece.len() >= room {
            self.open_frame.put(piece.split_to(room));
            self.close_frame();
            let whole = piece.split_to(piece.len() - piece.len() % FRAME_BYTES);
            self.done.extend((!whole.is_empty()).then_some(whole));
            self.open_frame.reserve(FRAME_BYTES);
        }
        self.open_frame.put(piece);
    }

    fn close_frame(&mut self) {
        if !self.open_frame.is_empty() {
            self.done.push(self.open_frame.split().freeze());
        }
    }
}

fn start_field(key: &[u8], length: usize, message: &mut Vec<u8>) -> Result<()> {
    message.extend(key);
    prost::encode_length_delimiter(length, message).map_err(internal)
}

fn internal(cause: impl Display) -> Status {
    status(err!(INTERNAL_ERROR, "The rows cannot be encoded: {cause}"))
}

#[cfg(test)]
mod tests {
    use arrow::array::{ArrayRef, Int64Array, StringArray};
    use arrow::compute::concat_batches;
    use arrow_flight::FlightData;
    use arrow_flight::decode::FlightRecordBatchStream;
    use datafusion::error::DataFusionError;
    use http_body_util::BodyExt;
    use prost::Message;
    use tonic::Code;

    use super::*;

    fn batch(rows: usize, width: usize) -> RecordBatch {
        let ids = (0..rows as i64).map(|id| (id % 7 != 0).then_some(id));
        let texts = (0..rows).map(|row| format!("{row:width$}"));
        RecordBatch::try_from_iter_with_nullable([
            ("id", Arc::new(Int64Array::from_iter(ids)) as ArrayRef, true),
            ("text", Arc::new(StringArray::from_iter_values(texts)), true),
        ])
        .unwrap()
    }

    async fn received(
        batches: Vec<datafusion::error::Result<RecordBatch>>,
    ) -> (Vec<FlightData>, Status) {
        let mut response = Response::new(Body::empty());
        let download = Download::new(batch(0, 0).schema(), stream::iter(batches));
        response.extensions_mut().insert(download.unwrap());
        let body = attach(response).into_body().collect().await.unwrap();
        let end = Status::from_header_map(body.trailers().unwrap()).unwrap();
        let (mut bytes, mut messages) = (body.to_bytes(), Vec::new());
        while !bytes.is_empty() {
            assert_eq!(bytes.get_u8(), 0);
            let length = bytes.get_u32() as usize;
            assert!(length < 4 << 20);
            messages.push(FlightData::decode(bytes.split_to(length)).unwrap());
        }
        (messages, end)
    }

    #[tokio::test]
    async fn flights_own_decoder_gets_the_rows_back() {
        let sent = [
            batch(1, 1),
            batch(0, 0),
            batch(2048, 8),
            batch(5000, 13).slice(3, 4000),
            batch(3001, 3000),
            concat_batches(&batch(0, 0).schema(), &[batch(200, 50_000), batch(8000, 1)]).unwrap(),
        ];
        let (messages, end) = received(sent.iter().cloned().map(Ok).collect()).await;
        assert_eq!(end.code(), Code::Ok);
        let decoded = FlightRecordBatchStream::new_from_flight_data(stream::iter(messages).map(Ok));
        let decoded: Vec<_> = decoded.try_collect().await.unwrap();
        let whole = |batches| concat_batches(&sent[0].schema(), batches).unwrap();
        assert_eq!(whole(&decoded[..]), whole(&sent[..]));
    }

    #[tokio::test]
    async fn a_result_without_rows_has_its_schema() {
        let (messages, end) = received(Vec::new()).await;
        assert_eq!((messages.len(), end.code()), (1, Code::Ok));
        let schema = arrow::datatypes::Schema::try_from(&messages[0]).unwrap();
        assert_eq!(schema, *batch(0, 0).schema());
    }

    #[tokio::test]
    async fn a_failure_ends_the_rows_and_is_the_calls_status() {
        let failure = Err(DataFusionError::Execution("it broke".into()));
        let (messages, end) = received(vec![Ok(batch(1, 1)), failure, Ok(batch(1, 1))]).await;
        assert_eq!(messages.len(), 2);
        assert!(end.code() != Code::Ok && end.message().contains("it broke"));
    }
}
