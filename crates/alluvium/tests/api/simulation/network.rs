//! A session's way to the bucket. A request travels, takes effect at one instant, and its reply
//! travels back; once sent, it goes on even if its sender gives up.

use std::fmt;
use std::future::{pending, ready};
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyMode, CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use rand::Rng;
use rand::seq::IndexedRandom;
use tokio::sync::{Notify, oneshot};

use super::bucket::Bucket;
use super::clock::{VirtualClock, dice};

/// In each tick, a session has one millisecond for its requests to arrive and one for its replies.
/// So the order of two sessions' requests never depends on the scheduler.
const TICK_MILLIS: u64 = 10;
const OUTAGE_MILLIS: u64 = 2_000;
/// The claim of a version is the request whose failures matter most.
const CLAIM_FAULT_FACTOR: f64 = 20.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fault {
    LostRequest,
    LostReply,
    /// The store's client repeats a request that had arrived.
    Repeated,
    /// The sender times out, and the request arrives later.
    Late,
    /// This request's reply is lost, and then for a while every request.
    Outage,
    CrashBefore,
    CrashAfter,
}

const FAULTS: [Fault; 7] = [
    Fault::LostRequest,
    Fault::LostReply,
    Fault::Repeated,
    Fault::Late,
    Fault::Outage,
    Fault::CrashBefore,
    Fault::CrashAfter,
];

#[derive(Debug)]
pub struct Network {
    seed: u64,
    session: u64,
    fault_rate: f64,
    clock: VirtualClock,
    health: Mutex<Health>,
    pub crash: Notify,
}

#[derive(Debug, Default, Clone, Copy)]
struct Health {
    last_fault: Option<u64>,
    outage_from: Option<u64>,
    crashed_at: Option<u64>,
}

impl Network {
    pub fn new(seed: u64, session: usize, fault_rate: f64, clock: VirtualClock) -> Self {
        let session = session as u64;
        assert!(2 * session < TICK_MILLIS);
        Self {
            seed,
            session,
            fault_rate,
            clock,
            health: Mutex::default(),
            crash: Notify::new(),
        }
    }

    pub fn had_fault_since(&self, time: u64) -> bool {
        self.health.lock().last_fault >= Some(time)
    }

    async fn carry<T>(
        &self,
        mut dice: impl Rng,
        fault_rate: f64,
        effect: impl Fn() -> Result<T>,
        reply: oneshot::Sender<Result<T>>,
    ) {
        let sent = self.clock.elapsed();
        let mut fault = FAULTS
            .choose(&mut dice)
            .copied()
            .filter(|_| dice.random_bool(fault_rate));
        let mut ticks = || {
            if dice.random_bool(0.02) {
                dice.random_range(10..200)
            } else {
                dice.random_range(1..4)
            }
        };
        let arrival = (sent / TICK_MILLIS + ticks()) * TICK_MILLIS + 2 * self.session;
        self.clock.wait_until(arrival).await;

        let health = *self.health.lock();
        if health.crashed_at.is_some_and(|crash| crash <= sent) {
            return;
        }
        if health
            .outage_from
            .is_some_and(|from| from < arrival && arrival < from + OUTAGE_MILLIS)
        {
            fault = Some(Fault::LostRequest);
        }
        self.suffer(fault);
        let timeout = || {
            Err(Error::Generic {
                store: "the simulated store",
                source: "timed out".into(),
            })
        };
        let result = match fault {
            None => effect(),
            Some(Fault::Repeated) => effect().and(effect()),
            Some(Fault::LostRequest | Fault::Late | Fault::CrashBefore) => timeout(),
            Some(Fault::LostReply | Fault::Outage | Fault::CrashAfter) => effect().and(timeout()),
        };
        let answered = arrival + ticks() * TICK_MILLIS;
        self.clock.wait_until(answered + 1).await;
        if self.health.lock().crashed_at.is_none() {
            _ = reply.send(result);
        }
        if fault == Some(Fault::Late) {
            self.clock
                .wait_until(answered + 5 * ticks() * TICK_MILLIS)
                .await;
            _ = effect();
        }
    }

    fn suffer(&self, fault: Option<Fault>) {
        let (mut health, now) = (self.health.lock(), self.clock.elapsed());
        match fault {
            None => return,
            Some(Fault::Outage) => health.outage_from = Some(now),
            Some(Fault::CrashBefore | Fault::CrashAfter) => {
                health.crashed_at.get_or_insert(now);
                self.crash.notify_one();
            }
            Some(_) => {}
        }
        health.last_fault = Some(now);
    }
}

/// The bucket as a store. Without a network it answers at once, and never fails.
#[derive(Debug, Clone)]
pub struct Connection {
    pub bucket: Arc<Bucket>,
    pub network: Option<Arc<Network>>,
}

impl Connection {
    fn request<T: Send + 'static>(
        &self,
        verb: &'static str,
        path: &Path,
        effect: impl Fn(&Bucket, &Path) -> Result<T> + Send + Sync + 'static,
    ) -> BoxFuture<'static, Result<T>> {
        let Some(network) = self.network.clone() else {
            return ready(effect(&self.bucket, path)).boxed();
        };
        // The rest of a name may be random.
        let version = path
            .filename()
            .and_then(|name| name.get(..20)?.parse::<u64>().ok());
        let dice = dice((
            network.seed,
            network.session,
            network.clock.elapsed(),
            verb,
            version,
            path.extension(),
        ));
        let is_claim = verb == "create" && path.extension() == Some("json");
        let fault_rate = network.fault_rate * if is_claim { CLAIM_FAULT_FACTOR } else { 1.0 };
        let (bucket, path, (reply, answer)) =
            (Arc::clone(&self.bucket), path.clone(), oneshot::channel());
        tokio::spawn(async move {
            network
                .carry(dice, fault_rate, || effect(&bucket, &path), reply)
                .await
        });
        async {
            match answer.await {
                Ok(result) => result,
                // A crashed session hears nothing more.
                Err(_) => pending().await,
            }
        }
        .boxed()
    }
}

#[async_trait]
impl ObjectStore for Connection {
    async fn put_opts(
        &self,
        path: &Path,
        data: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let verb = if options.mode == PutMode::Create {
            "create"
        } else {
            "put"
        };
        let (data, mode) = (Bytes::from(data), options.mode);
        self.request(verb, path, move |bucket, path| {
            bucket.put(path, data.clone(), &mode)
        })
        .await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        _: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        panic!("{path} is too small to need parts")
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.request("get", path, move |bucket, path| bucket.get(path, &options))
            .await
    }

    /// In batches, as S3 does.
    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let connection = self.clone();
        let delete = move |paths: Vec<Path>| {
            connection.request("delete", &Path::default(), move |bucket, _| {
                paths.iter().for_each(|path| bucket.delete(path));
                Ok(stream::iter(paths.clone()).map(Ok))
            })
        };
        paths
            .try_chunks(1000)
            .map_err(|error| error.1)
            .and_then(delete)
            .try_flatten()
            .boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let list = |bucket: &Bucket, prefix: &Path| Ok(stream::iter(bucket.list(prefix)).map(Ok));
        self.request("list", prefix.unwrap(), list)
            .try_flatten_stream()
            .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request("list", prefix.unwrap(), |bucket, prefix| {
            Ok(bucket.list_level(prefix))
        })
        .await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let mode = match options.mode {
            CopyMode::Overwrite => PutMode::Overwrite,
            CopyMode::Create => PutMode::Create,
        };
        let from = from.clone();
        self.request("copy", to, move |bucket, to| {
            bucket.put(to, bucket.read(&from)?.1, &mode).map(drop)
        })
        .await
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the simulated store")
    }
}
