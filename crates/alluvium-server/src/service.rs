//! Flight's calls, each sent on to what it asks for.

use std::sync::Arc;

use alluvium::DeltaSessionExt;
use alluvium::front_end::{Planned, fail_transaction};
use alluvium_cluster::Token;
use alluvium_error::err;
use arrow::ipc::writer::IpcWriteOptions;
use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    Any, Command, DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt,
    TicketStatementQuery,
};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightEndpoint, FlightInfo,
    HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaAsIpc, SchemaResult, Ticket,
};
use bytes::Bytes;
use datafusion::prelude::SessionContext;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use prost::Message;
use tonic::{Request, Response, Streaming};

use crate::actions::{self, decode, unpack};
use crate::clients::{Client, Clients, seat_of};
use crate::gate::Gate;
use crate::ingest::ingest;
use crate::prepared::{Prepared, columns_of};
use crate::results::{Pending, update};
use crate::status::{Result, malformed, status, unsupported};
use crate::upload::Upload;
use crate::{Limits, metadata};

type Replies<T> = BoxStream<'static, Result<T>>;

pub struct Service {
    pub clients: Clients,
    pub gate: Gate,
}

impl Service {
    pub fn new(template: SessionContext, token: Option<Token>, limits: Limits) -> Self {
        Self {
            clients: Clients::new(template, token),
            gate: Gate::new(limits),
        }
    }

    pub fn pending(&self, ticket: &Ticket) -> Result<Arc<Pending>> {
        let handle = unpack::<TicketStatementQuery>(&ticket.ticket)?.statement_handle;
        let owner = self.clients.owner(&handle);
        let pending = owner.and_then(|owner| owner.results.get(&handle));
        pending.ok_or_else(|| status(err!(RESULT_NOT_FOUND, "The ticket has expired")))
    }

    async fn plan(
        &self,
        client: &Client,
        sql: &str,
        transaction: Option<Bytes>,
    ) -> Result<Planned> {
        self.gate.check_size(sql)?;
        client.plan(sql, None, transaction.as_ref()).await
    }

    async fn submit(&self, client: &Client, descriptor: FlightDescriptor) -> Result<FlightInfo> {
        let planned = match command_of(&descriptor)? {
            Command::CommandStatementQuery(command) => {
                self.plan(client, &command.query, command.transaction_id)
                    .await?
            }
            Command::CommandPreparedStatementQuery(command) => {
                let prepared = prepared(client, &command.prepared_statement_handle)?;
                prepared.plan(client).await?
            }
            other => {
                let rows = metadata::answer(&client.ctx, other, self.gate.limits).await?;
                return offer(
                    client,
                    descriptor,
                    Pending::Stored(rows.schema(), vec![rows]),
                );
            }
        };
        offer(client, descriptor, Pending::of(planned).await?)
    }

    /// Returns the reply's metadata.
    async fn put(&self, client: &Client, command: Command, upload: Upload) -> Result<Vec<u8>> {
        let record_count = match command {
            Command::CommandStatementUpdate(command) => {
                update(
                    self.plan(client, &command.query, command.transaction_id)
                        .await?,
                )
                .await?
            }
            Command::CommandPreparedStatementUpdate(command) => {
                let prepared = prepared(client, &command.prepared_statement_handle)?;
                let updated = prepared.update(client, upload, &self.gate).await;
                updated.inspect_err(|_| fail_transaction(&client.ctx))?
            }
            Command::CommandStatementIngest(command) => {
                (client.transaction).check(&client.ctx, command.transaction_id.as_ref(), true)?;
                let ingested = ingest(&client.ctx, command, upload).await;
                ingested.inspect_err(|_| fail_transaction(&client.ctx))?
            }
            Command::CommandPreparedStatementQuery(command) => {
                let handle = command.prepared_statement_handle;
                prepared(client, &handle)?.bind(upload).await?;
                let prepared_statement_handle = Some(handle);
                return Ok(DoPutPreparedStatementResult {
                    prepared_statement_handle,
                }
                .encode_to_vec());
            }
            other => return Err(unsupported(other.type_url())),
        };
        Ok(DoPutUpdateResult { record_count }.encode_to_vec())
    }
}

fn command_of(descriptor: &FlightDescriptor) -> Result<Command> {
    Command::try_from(decode::<Any>(&descriptor.cmd)?).map_err(malformed)
}

fn prepared(client: &Client, handle: &[u8]) -> Result<Arc<Prepared>> {
    client.prepared.get(handle).ok_or_else(|| {
        status(err!(
            STATEMENT_NOT_FOUND,
            "The prepared statement is closed or has expired"
        ))
    })
}

fn offer(client: &Client, descriptor: FlightDescriptor, pending: Pending) -> Result<FlightInfo> {
    let info = FlightInfo::new().try_with_schema(pending.schema());
    let statement_handle = client.results.insert(pending);
    let ticket = TicketStatementQuery { statement_handle }
        .as_any()
        .encode_to_vec();
    Ok(info
        .map_err(status)?
        .with_endpoint(FlightEndpoint::new().with_ticket(Ticket::new(ticket)))
        .with_descriptor(descriptor)
        .with_app_metadata(client.ctx.take_delta_warnings().join("\n")))
}

fn replies<T: Send + 'static>(items: impl IntoIterator<Item = T>) -> Replies<T> {
    stream::iter(items.into_iter().map(Ok).collect::<Vec<_>>()).boxed()
}

#[tonic::async_trait]
impl FlightService for Service {
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoGetStream = Replies<FlightData>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn handshake(
        &self,
        request: Request<Streaming<HandshakeRequest>>,
    ) -> Result<Response<Self::HandshakeStream>> {
        let client = self.clients.greet(&request)?;
        Ok(client.respond(replies([HandshakeResponse {
            protocol_version: 0,
            payload: client.key().into(),
        }])))
    }

    async fn get_flight_info(
        &self,
        request: Request<FlightDescriptor>,
    ) -> Result<Response<FlightInfo>> {
        let client = self.clients.admit(&request)?;
        let info = self.gate.pass(self.submit(&client, request.into_inner()));
        Ok(client.respond(info.await?))
    }

    async fn poll_flight_info(
        &self,
        request: Request<FlightDescriptor>,
    ) -> Result<Response<PollInfo>> {
        let info = self.get_flight_info(request).await?;
        Ok(info.map(|info| PollInfo::new().with_info(info)))
    }

    async fn get_schema(
        &self,
        request: Request<FlightDescriptor>,
    ) -> Result<Response<SchemaResult>> {
        let client = self.clients.admit(&request)?;
        let schema = match command_of(request.get_ref())? {
            Command::CommandStatementQuery(command) => {
                self.gate.check_size(&command.query)?;
                let describe = async {
                    client
                        .ctx
                        .describe_delta_sql(&command.query)
                        .await
                        .map_err(status)
                };
                columns_of(&self.gate.pass(describe).await?)
            }
            Command::CommandPreparedStatementQuery(command) => {
                prepared(&client, &command.prepared_statement_handle)?.columns()
            }
            other => {
                let rows = metadata::answer(&client.ctx, other, self.gate.limits);
                self.gate.pass(rows).await?.schema()
            }
        };
        let encoded =
            SchemaResult::try_from(SchemaAsIpc::new(&schema, &IpcWriteOptions::default()));
        Ok(client.respond(encoded.map_err(status)?))
    }

    async fn do_get(&self, request: Request<Ticket>) -> Result<Response<Self::DoGetStream>> {
        let client = self.clients.admit(&request)?;
        let rows = self.pending(request.get_ref())?.fetch(&self.gate)?;
        let mut response = client.respond(replies([]));
        response.extensions_mut().insert(rows);
        Ok(response)
    }

    async fn do_put(
        &self,
        request: Request<Streaming<FlightData>>,
    ) -> Result<Response<Self::DoPutStream>> {
        let client = self.clients.admit(&request)?;
        let mut messages = request.into_inner();
        let first = messages.message().await?.unwrap_or_default();
        let descriptor = first.flight_descriptor.as_ref();
        let missing =
            || malformed("The upload has no command; ADBC sends none without a batch of rows");
        let command = command_of(descriptor.ok_or_else(missing)?)?;
        let put = self.put(&client, command, Upload::new(first, messages));
        let app_metadata = self.gate.pass(put).await?.into();
        Ok(client.respond(replies([PutResult { app_metadata }])))
    }

    async fn do_action(&self, request: Request<Action>) -> Result<Response<Self::DoActionStream>> {
        let (client, seat) = (self.clients.admit(&request)?, seat_of(&request)?.clone());
        let body = actions::run(self, &client, &seat, request.into_inner()).await?;
        Ok(client.respond(replies(body.map(arrow_flight::Result::new))))
    }

    async fn list_actions(
        &self,
        request: Request<Empty>,
    ) -> Result<Response<Self::ListActionsStream>> {
        let actions = actions::NAMES.map(|name| ActionType {
            r#type: name.to_owned(),
            description: String::new(),
        });
        Ok(self.clients.admit(&request)?.respond(replies(actions)))
    }

    async fn list_flights(
        &self,
        _: Request<Criteria>,
    ) -> Result<Response<Self::ListFlightsStream>> {
        Err(unsupported("ListFlights"))
    }

    async fn do_exchange(
        &self,
        _: Request<Streaming<FlightData>>,
    ) -> Result<Response<Self::DoExchangeStream>> {
        Err(unsupported("DoExchange"))
    }
}
