//! Who is calling: authentication, and a session for each client.
//!
//! Every response names its session in a cookie and in a bearer token, so a client that echoes
//! either keeps the session when it reconnects. Any other client has that of its connection.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Instant;

use alluvium::DeltaSessionExt;
use alluvium::front_end::{Planned, fail_transaction};
use alluvium_cluster::Token;
use alluvium_error::err;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use bytes::Bytes;
use datafusion::common::ParamValues;
use datafusion::prelude::SessionContext;
use parking_lot::Mutex;
use tonic::metadata::MetadataMap;
use tonic::{Request, Response};
use uuid::Uuid;

use crate::connection::Seat;
use crate::prepared::Prepared;
use crate::results::Pending;
use crate::status::{Result, status};
use crate::transaction::{Presence, Transaction};

const COOKIE: &str = "alluvium_session=";
const KEY_PREFIX: &str = "session-";
/// Sessions without a connection are kept for their clients' return, the most recently used first.
const MAX_DETACHED: usize = 128;
/// Of a session's results that were not fetched, and of its prepared statements.
const MAX_HANDLES: usize = 256;

pub struct Client {
    pub ctx: SessionContext,
    pub results: Handles<Pending>,
    pub prepared: Handles<Prepared>,
    pub transaction: Transaction,
    presence: Mutex<Weak<Presence>>,
    id: Uuid,
    /// Names the session, and stands for the server's token. So unlike `id` it is in no ticket.
    key: Token,
    last_used: Mutex<Instant>,
}

impl Client {
    /// Binds a statement, which a request sent as part of `transaction`. Nothing runs yet.
    pub async fn plan(
        &self,
        sql: &str,
        values: Option<ParamValues>,
        transaction: Option<&Bytes>,
    ) -> Result<Planned> {
        let planned = Planned::new(&self.ctx, sql, values).await.map_err(status)?;
        (self.transaction).check(&self.ctx, transaction, planned.writes())?;
        Ok(planned)
    }

    /// Keeps the session's transaction alive for as long as the connection of `seat` is open.
    fn attend(self: &Arc<Self>, seat: &Seat) {
        let mut shared = self.presence.lock();
        let presence = shared
            .upgrade()
            .unwrap_or_else(|| Arc::new(Presence(Arc::downgrade(self))));
        *shared = Arc::downgrade(&presence);
        let mut attended = seat.1.lock();
        if !attended.iter().any(|other| Arc::ptr_eq(other, &presence)) {
            attended.retain(|other| other.0.strong_count() > 0);
            attended.push(presence);
        }
    }

    pub fn key(&self) -> String {
        self.key.reveal().to_owned()
    }

    pub fn respond<T>(&self, message: T) -> Response<T> {
        let (mut response, key) = (Response::new(message), self.key());
        for (name, value) in [
            ("authorization", format!("Bearer {key}")),
            ("set-cookie", format!("{COOKIE}{key}")),
        ] {
            if let Ok(value) = value.parse() {
                response.metadata_mut().insert(name, value);
            }
        }
        response
    }
}

/// What a session keeps for later calls. Past a bound, the least recently used is forgotten.
pub struct Handles<T> {
    session: Uuid,
    kept: Mutex<VecDeque<(Bytes, Arc<T>)>>,
}

impl<T> Handles<T> {
    fn new(session: Uuid) -> Self {
        let kept = Mutex::default();
        Self { session, kept }
    }

    pub fn insert(&self, value: T) -> Bytes {
        let handle = Bytes::from([self.session.into_bytes(), Uuid::new_v4().into_bytes()].concat());
        let mut kept = self.kept.lock();
        kept.truncate(MAX_HANDLES - 1);
        kept.push_front((handle.clone(), Arc::new(value)));
        handle
    }

    pub fn get(&self, handle: &[u8]) -> Option<Arc<T>> {
        let mut kept = self.kept.lock();
        let place = kept.iter().position(|(known, _)| known == handle)?;
        let (handle, value) = kept.remove(place)?;
        kept.push_front((handle, Arc::clone(&value)));
        Some(value)
    }

    pub fn remove(&self, handle: &[u8]) {
        self.kept.lock().retain(|(known, _)| known != handle);
    }
}

pub struct Clients {
    template: SessionContext,
    token: Option<Token>,
    sessions: Mutex<HashMap<Uuid, Arc<Client>>>,
}

impl Clients {
    pub fn new(template: SessionContext, token: Option<Token>) -> Self {
        Self {
            template,
            token,
            sessions: Mutex::default(),
        }
    }

    /// The session that a request names, if it names one; an error unless its credentials are right.
    pub fn authenticate(&self, headers: &MetadataMap) -> Result<Option<Arc<Client>>> {
        let credentials = credentials(headers);
        let mut keys = credentials
            .iter()
            .filter(|text| self.is_key(text))
            .peekable();
        if keys.peek().is_none() {
            return self.check_token(&credentials).map(|()| None);
        }
        // A new session in its place would run statements without the client's USE and SET.
        let client = keys.find_map(|key| self.with_key(key)).map(Some);
        client.ok_or_else(|| status(err!(SESSION_ENDED, "The session has ended; connect again")))
    }

    /// The session of a request, if its credentials are right.
    pub fn admit<T>(&self, request: &Request<T>) -> Result<Arc<Client>> {
        let named = self.authenticate(request.metadata())?;
        let mut seat = seat_of(request)?.0.lock();
        let client = named
            .or_else(|| seat.clone())
            .map_or_else(|| self.open(), Ok)?;
        *client.last_used.lock() = Instant::now();
        client.attend(seat_of(request)?);
        Ok(Arc::clone(seat.insert(client)))
    }

    /// A handshake always starts a session.
    pub fn greet<T>(&self, request: &Request<T>) -> Result<Arc<Client>> {
        self.check_token(&credentials(request.metadata()))?;
        Ok(Arc::clone(seat_of(request)?.0.lock().insert(self.open()?)))
    }

    pub fn close(&self, client: &Client, seat: &Seat) {
        fail_transaction(&client.ctx);
        self.sessions.lock().remove(&client.id);
        seat.0.lock().take();
    }

    /// The session that made a handle. Clients may fetch a ticket over another connection.
    pub fn owner(&self, handle: &[u8]) -> Option<Arc<Client>> {
        let id = Uuid::from_bytes(*handle.first_chunk()?);
        self.sessions.lock().get(&id).cloned()
    }

    fn is_key(&self, credential: &str) -> bool {
        credential.starts_with(KEY_PREFIX) && !self.is_token(credential)
    }

    fn is_token(&self, credential: &str) -> bool {
        let mut token = self.token.iter();
        token.any(|token| token.matches(credential))
    }

    fn check_token(&self, credentials: &[String]) -> Result<()> {
        if self.token.is_none() || credentials.iter().any(|text| self.is_token(text)) {
            return Ok(());
        }
        Err(status(err!(
            UNAUTHENTICATED,
            "Give the server's token, as a bearer token or as the password"
        )))
    }

    fn with_key(&self, key: &str) -> Option<Arc<Client>> {
        let (id, _) = key.strip_prefix(KEY_PREFIX)?.split_once('.')?;
        let client = self.sessions.lock().get(&id.parse().ok()?).cloned()?;
        client.key.matches(key).then_some(client)
    }

    fn open(&self) -> Result<Arc<Client>> {
        let id = Uuid::new_v4();
        let client = Arc::new(Client {
            ctx: self.template.new_delta_session().map_err(status)?,
            results: Handles::new(id),
            prepared: Handles::new(id),
            transaction: Transaction::new(id),
            presence: Mutex::default(),
            id,
            key: Token::new(format!("{KEY_PREFIX}{id}.{}", Uuid::new_v4())).map_err(status)?,
            last_used: Mutex::new(Instant::now()),
        });
        let mut sessions = self.sessions.lock();
        let detached = sessions
            .values()
            .filter(|client| Arc::strong_count(client) == 1);
        let mut detached: Vec<_> = detached.map(|c| (*c.last_used.lock(), c.id)).collect();
        detached.sort();
        for (_, id) in detached.iter().rev().skip(MAX_DETACHED) {
            sessions.remove(id);
        }
        sessions.insert(id, Arc::clone(&client));
        Ok(client)
    }
}

pub fn seat_of<T>(request: &Request<T>) -> Result<&Seat> {
    let seat = request.extensions().get();
    seat.ok_or_else(|| status(err!(INTERNAL_ERROR, "The request came over no connection")))
}

/// The bearer tokens, passwords and session cookies of a request.
fn credentials(headers: &MetadataMap) -> Vec<String> {
    let values = |name| (headers.get_all(name).iter()).filter_map(|value| value.to_str().ok());
    let authorizations = values("authorization").filter_map(|value| {
        let (scheme, text) = value.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("basic") {
            return Some(text.to_owned());
        }
        // Go's client leaves out the padding.
        let pair = BASE64_STANDARD_NO_PAD
            .decode(text.trim_end_matches('='))
            .ok()?;
        Some(str::from_utf8(&pair).ok()?.split_once(':')?.1.to_owned())
    });
    let cookies = values("cookie").flat_map(|line| line.split(';'));
    let keys = cookies.filter_map(|cookie| cookie.trim().strip_prefix(COOKIE));
    authorizations.chain(keys.map(str::to_owned)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clients() -> Clients {
        let ctx = SessionContext::new();
        alluvium::install(&ctx, alluvium::Options::new()).unwrap();
        Clients::new(ctx, Some(Token::new("s3cret").unwrap()))
    }

    fn request(seat: &Seat, name: &'static str, value: &str) -> Request<()> {
        let mut request = Request::new(());
        request.extensions_mut().insert(seat.clone());
        request.metadata_mut().insert(name, value.parse().unwrap());
        request
    }

    #[test]
    fn a_connection_needs_credentials_for_each_call() {
        let (clients, seat) = (clients(), Seat::default());
        let admit = |value| clients.admit(&request(&seat, "authorization", value));
        let first = admit("Bearer s3cret").unwrap();
        // me:s3cret
        assert_eq!(admit("Basic bWU6czNjcmV0").unwrap().id, first.id);
        let guessed = format!("Bearer {KEY_PREFIX}{}.{}", first.id, first.id);
        for wrong in ["Bearer s3cre", "Bearer ", "s3cret", "Basic !", &guessed] {
            assert!(admit(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_session_outlives_its_connection_until_many_others_did() {
        let clients = clients();
        let connect = |name, value: &str| clients.admit(&request(&Seat::default(), name, value));
        let seat = Seat::default();
        let seated = clients.admit(&request(&seat, "authorization", "Bearer s3cret"));
        let seated = format!("{COOKIE}{}", seated.unwrap().key());
        let key = connect("authorization", "Bearer s3cret").unwrap().key();
        let cookie = format!("other=1; {COOKIE}{key}");
        assert_eq!(connect("cookie", &cookie).unwrap().key(), key);

        for _ in 0..=MAX_DETACHED {
            connect("authorization", "Bearer s3cret").unwrap();
        }
        let ended = connect("cookie", &cookie).err().unwrap();
        assert!(ended.message().contains("SESSION_ENDED"));
        assert!(connect("cookie", &seated).is_ok());
    }

    #[tokio::test]
    async fn a_transaction_is_undone_when_its_last_connection_closes() {
        let (clients, first, second) = (clients(), Seat::default(), Seat::default());
        let client = clients.admit(&request(&first, "authorization", "Bearer s3cret"));
        let client = client.unwrap();
        let cookie = format!("{COOKIE}{}", client.key());
        clients.admit(&request(&second, "cookie", &cookie)).unwrap();
        client.transaction.begin(&client.ctx).await.unwrap();

        drop(first);
        assert!(client.plan("SELECT 1", None, None).await.is_ok());
        drop(second);
        let refused = client.plan("SELECT 1", None, None).await.err().unwrap();
        assert!(refused.message().contains("TRANSACTION_ABORTED"));
    }

    #[test]
    fn a_handle_in_use_is_kept() {
        let handles = Handles::new(Uuid::new_v4());
        let (used, unused) = (handles.insert(0), handles.insert(1));
        for value in 0..MAX_HANDLES {
            handles.insert(value);
            assert_eq!(handles.get(&used).as_deref(), Some(&0));
        }
        assert_eq!(handles.get(&unused), None);
    }
}
