//! Connections to workers, from a coordinator or from another worker.

use std::collections::HashMap;
use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_distributed::grpc::{BoxCloneSyncChannel, create_worker_client};
use datafusion_distributed::{
    ChannelResolver, CoordinatorToWorkerMsg, ExecuteTaskRequest, GetWorkerInfoRequest,
    GetWorkerInfoResponse, MaybeEncoded, SetPlanRequest, WorkerChannel, WorkerToCoordinatorMsg,
};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tonic::codegen::http::{HeaderMap, HeaderValue, Request, header};
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint};
use tower::ServiceExt;
use url::{Position, Url};

use crate::codec::Envelope;
use crate::errors::{invalid_cluster, lost_worker, received};
use crate::worker::{MAX_WINDOW, VERSION, VERSION_HEADER};
use crate::{Cluster, Token};

const STREAM_WINDOW: u32 = 2 << 20;
/// The number of keep-alive pings that are sent within one timeout period.
const PINGS_PER_TIMEOUT: u32 = 4;

#[derive(Debug, Clone)]
pub(crate) struct Links {
    headers: HeaderMap,
    tls: Option<ClientTlsConfig>,
    timeout: Duration,
    /// One channel per worker. Each connects on first use, and reconnects after a failure.
    channels: Arc<Mutex<HashMap<Url, Channel>>>,
}

impl Links {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(VERSION_HEADER, HeaderValue::from_static(VERSION));
        if let Some(token) = &cluster.token {
            let token = Token::new(token).map_err(|error| invalid(error.message()))?;
            let mut value =
                HeaderValue::try_from(format!("Bearer {}", token.reveal())).map_err(invalid)?;
            value.set_sensitive(true);
            headers.insert(header::AUTHORIZATION, value);
        }
        if cluster.timeout.is_zero() {
            return Err(invalid("the timeout must be above 0"));
        }
        let trusting = |pem| ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem));
        Ok(Self {
            headers,
            tls: cluster.authority.as_ref().map(trusting),
            timeout: cluster.timeout,
            channels: Arc::default(),
        })
    }

    /// The URL of a worker at `HOST:PORT`.
    pub fn url_of(&self, address: &str) -> Result<Url> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let has_port =
            (address.rsplit_once(':')).is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let url = Url::parse(&format!("{scheme}://{address}")).ok();
        let url = url.filter(|_| has_port && !address.contains(['/', '@', '?', '#']));
        let url = url.ok_or_else(|| invalid(format!("the worker {address:?} is not HOST:PORT")))?;
        self.endpoint(&url).map(|_| url)
    }

    /// Fails unless the worker answers in time, and accepts our token and version.
    pub async fn probe(&self, url: &Url) -> Result<()> {
        let mut link = self.get_worker_client_for_url(url).await?;
        match tokio::time::timeout(self.timeout, link.get_worker_info(GetWorkerInfoRequest {}))
            .await
        {
            Ok(answer) => answer.map(drop),
            Err(_) => {
                let (worker, reason) = (name_of(url), format!("silent for {:?}", self.timeout));
                Err(lost_worker(&worker, reason).into())
            }
        }
    }

    fn endpoint(&self, url: &Url) -> Result<Endpoint> {
        let failure = |error: tonic::transport::Error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            invalid(format!("cannot connect to {}: {cause}", name_of(url)))
        };
        let endpoint = (Endpoint::try_from(url.to_string()).map_err(failure)?)
            .connect_timeout(self.timeout)
            .http2_keep_alive_interval(self.timeout / PINGS_PER_TIMEOUT)
            .keep_alive_timeout(self.timeout)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(MAX_WINDOW);
        match (self.tls.clone(), url.scheme()) {
            (None, "http") => Ok(endpoint),
            (Some(tls), "https") => endpoint.tls_config(tls).map_err(failure),
            _ => Err(invalid(format!(
                "cannot connect to {}: give --worker-ca to all workers and the coordinator, or to \
                 none",
                name_of(url)
            ))),
        }
    }

    fn channel(&self, url: &Url) -> Result<Channel> {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(url) {
            return Ok(channel.clone());
        }
        let channel = self.endpoint(url)?.connect_lazy();
        channels.insert(url.clone(), channel.clone());
        Ok(channel)
    }
}

fn invalid(reason: impl Display) -> DataFusionError {
    invalid_cluster(&reason).into()
}

fn name_of(url: &Url) -> String {
    let port = url.port_or_known_default().unwrap_or_default();
    format!("{}:{port}", &url[Position::BeforeHost..Position::AfterHost])
}

#[async_trait]
impl ChannelResolver for Links {
    async fn get_worker_client_for_url(&self, url: &Url) -> Result<Box<dyn WorkerChannel>> {
        let headers = self.headers.clone();
        let channel = self
            .channel(url)?
            .map_request(move |mut request: Request<_>| {
                request.headers_mut().extend(headers.clone());
                request
            });
        Ok(Box::new(Link {
            client: create_worker_client(BoxCloneSyncChannel::new(channel)),
            worker: name_of(url).into(),
        }))
    }
}

/// A client that sends plans in our encoding, and names its worker in errors.
struct Link {
    client: Box<dyn WorkerChannel>,
    worker: Arc<str>,
}

impl Link {
    fn naming(&self) -> impl Fn(DataFusionError) -> DataFusionError + use<> {
        let worker = Arc::clone(&self.worker);
        move |error| received(error, &worker)
    }
}

#[async_trait]
impl WorkerChannel for Link {
    async fn coordinator_channel(
        &mut self,
        headers: HeaderMap,
        mut request: SetPlanRequest,
        messages: BoxStream<'static, CoordinatorToWorkerMsg>,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<BoxStream<'static, Result<WorkerToCoordinatorMsg>>> {
        if let MaybeEncoded::Decoded(plan) = &request.plan {
            request.plan = MaybeEncoded::Encoded(Envelope::seal(plan)?);
        }
        let replies =
            (self.client).coordinator_channel(headers, request, messages, metrics, context);
        let replies = replies.await.map_err(self.naming())?;
        Ok(replies.map_err(self.naming()).boxed())
    }

    async fn execute_task(
        &mut self,
        headers: HeaderMap,
        request: ExecuteTaskRequest,
        metrics: ExecutionPlanMetricsSet,
        context: &Arc<TaskContext>,
    ) -> Result<Vec<BoxStream<'static, Result<RecordBatch>>>> {
        let mut streams = Vec::new();
        // Each partition gets its own request. If they shared one, a partition that nobody reads
        // would fill the buffer and stall the others.
        for partition in request.target_partition_start..request.target_partition_end {
            let one = ExecuteTaskRequest {
                target_partition_start: partition,
                target_partition_end: partition + 1,
                producer_head: request.producer_head.clone(),
                task_key: request.task_key,
            };
            let rows = (self.client).execute_task(headers.clone(), one, metrics.clone(), context);
            for rows in rows.await.map_err(self.naming())? {
                let mut rows = rows.map_err(self.naming()).peekable();
                // Poll once to send the request now: a worker drops a plan that has not started
                // within ten minutes.
                Pin::new(&mut rows).peek().now_or_never();
                streams.push(rows.boxed());
            }
        }
        Ok(streams)
    }

    async fn get_worker_info(
        &mut self,
        request: GetWorkerInfoRequest,
    ) -> Result<GetWorkerInfoResponse> {
        self.client
            .get_worker_info(request)
            .await
            .map_err(self.naming())
    }
}
