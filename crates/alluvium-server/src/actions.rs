//! Flight's actions: preparing, cancelling, and the session's options.

use std::collections::HashMap;

use alluvium::DeltaSessionExt;
use alluvium_sql::{backticked, escape_variables};
use arrow_flight::sql::{
    ActionBeginTransactionResult, ActionCancelQueryRequest, ActionCancelQueryResult,
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest, Any,
    ProstMessageExt,
};
use arrow_flight::{
    Action, CancelFlightInfoRequest, CancelFlightInfoResult, CancelStatus, FlightInfo,
};
use prost::Message;

use crate::clients::Client;
use crate::connection::Seat;
use crate::metadata::texts;
use crate::prepared::prepare;
use crate::service::Service;
use crate::status::{Result, malformed, status, unsupported};

pub const NAMES: [&str; 9] = [
    "BeginTransaction",
    "EndTransaction",
    "CreatePreparedStatement",
    "ClosePreparedStatement",
    "CancelFlightInfo",
    "CancelQuery",
    "SetSessionOptions",
    "GetSessionOptions",
    "CloseSession",
];
/// In the order in which they must be set.
const OPTIONS: [&str; 2] = ["catalog", "schema"];

// arrow-flight lacks the protocol's messages about sessions.

/// Both `SetSessionOptionsRequest` and `GetSessionOptionsResult`.
#[derive(Clone, PartialEq, Message)]
struct SessionOptions {
    #[prost(map = "string, message", tag = "1")]
    options: HashMap<String, SessionOptionValue>,
}

#[derive(Clone, PartialEq, Message)]
struct SessionOptionValue {
    #[prost(string, optional, tag = "1")]
    text: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
struct CloseSessionResult {
    /// 1 is `CLOSED`.
    #[prost(int32, tag = "1")]
    status: i32,
}

/// Returns the body of the action's result, if it has one.
pub async fn run(
    service: &Service,
    client: &Client,
    seat: &Seat,
    action: Action,
) -> Result<Option<Vec<u8>>> {
    Ok(Some(match action.r#type.as_str() {
        "CreatePreparedStatement" => {
            let request: ActionCreatePreparedStatementRequest = unpack(&action.body)?;
            service.gate.check_size(&request.query)?;
            let prepared = service.gate.pass(prepare(client, request)).await?;
            prepared.as_any().encode_to_vec()
        }
        "ClosePreparedStatement" => {
            let request: ActionClosePreparedStatementRequest = unpack(&action.body)?;
            client.prepared.remove(&request.prepared_statement_handle);
            return Ok(None);
        }
        "BeginTransaction" => {
            let transaction_id = client.transaction.begin(&client.ctx).await?;
            ActionBeginTransactionResult { transaction_id }
                .as_any()
                .encode_to_vec()
        }
        "EndTransaction" => {
            let request = unpack(&action.body)?;
            client.transaction.end(&client.ctx, request).await?;
            return Ok(None);
        }
        "CancelFlightInfo" => {
            let request: CancelFlightInfoRequest = decode(&action.body)?;
            let outcome = cancel(service, &request.info.unwrap_or_default())?;
            CancelFlightInfoResult::new(outcome).encode_to_vec()
        }
        "CancelQuery" => {
            let request: ActionCancelQueryRequest = unpack(&action.body)?;
            let result = cancel(service, &decode(&request.info)?)?.into();
            ActionCancelQueryResult { result }.as_any().encode_to_vec()
        }
        "SetSessionOptions" => {
            set_options(client, decode(&action.body)?).await?;
            // A result without errors.
            Vec::new()
        }
        "GetSessionOptions" => options(client).await?.encode_to_vec(),
        "CloseSession" => {
            service.clients.close(client, seat);
            CloseSessionResult { status: 1 }.encode_to_vec()
        }
        other => return Err(unsupported(&format!("The action {other}"))),
    }))
}

pub fn decode<T: Message + Default>(bytes: &[u8]) -> Result<T> {
    T::decode(bytes).map_err(malformed)
}

pub fn unpack<T: ProstMessageExt>(bytes: &[u8]) -> Result<T> {
    let message = decode::<Any>(bytes)?.unpack().map_err(malformed)?;
    message.ok_or_else(|| malformed(format_args!("Expected {}", T::type_url())))
}

fn cancel(service: &Service, info: &FlightInfo) -> Result<CancelStatus> {
    let ticket = info
        .endpoint
        .iter()
        .find_map(|endpoint| endpoint.ticket.as_ref());
    let ticket = ticket.ok_or_else(|| malformed("There is no ticket to cancel"))?;
    Ok(match service.pending(ticket)?.cancel() {
        true => CancelStatus::Cancelled,
        false => CancelStatus::NotCancellable,
    })
}

async fn set_options(client: &Client, request: SessionOptions) -> Result<()> {
    let given = request.options;
    if let Some(key) = given.keys().find(|key| !OPTIONS.contains(&key.as_str())) {
        return Err(unsupported(&format!(
            "The session option {key}, unlike SET,"
        )));
    }
    for (key, value) in OPTIONS.iter().filter_map(|key| given.get_key_value(*key)) {
        let name = value.text.as_ref();
        let name = name.ok_or_else(|| malformed(format_args!("The {key} must be a string")))?;
        let sql = escape_variables(&format!("USE {key} {}", backticked(name)));
        client.ctx.delta_sql(&sql).await.map_err(status)?;
    }
    Ok(())
}

async fn options(client: &Client) -> Result<SessionOptions> {
    let sql = "SELECT current_catalog(), current_schema()";
    let values = texts::<2>(&client.ctx, sql, &[])
        .await?
        .into_iter()
        .flatten();
    let values = values.map(|text| SessionOptionValue { text: Some(text) });
    Ok(SessionOptions {
        options: OPTIONS.map(String::from).into_iter().zip(values).collect(),
    })
}
