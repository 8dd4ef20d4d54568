//! Metrics, clients and health checks over HTTP.

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bb_fleet::Fleet;
use bb_gateway::Gateway;
use bb_net::ConnectionLimiter;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::time::timeout;

use crate::linux::Services;

const MAX_CONNECTIONS: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const MAX_PER_PEER: NonZeroUsize = NonZeroUsize::new(16).unwrap();
const TIMEOUT: Duration = Duration::from_secs(5);

const TEXT: &str = "text/plain; charset=utf-8";
const PATHS: &str = "there are /metrics, /clients, /healthz and /readyz\n";
const METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(
    listener: TcpListener,
    gateway: Gateway,
    fleet: Option<Arc<Fleet>>,
    services: Services,
) {
    let service = service_fn(move |request: Request<_>| {
        let response = respond(request.uri().path(), &gateway, fleet.as_deref(), &services);
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let answer = move |socket, _| {
        let exchange = http1::Builder::new()
            .keep_alive(false)
            .serve_connection(TokioIo::new(socket), service.clone());
        async { _ = timeout(TIMEOUT, exchange).await }
    };
    ConnectionLimiter::new(MAX_CONNECTIONS, MAX_PER_PEER).run(listener, answer).await;
}

fn respond(
    path: &str,
    gateway: &Gateway,
    fleet: Option<&Fleet>,
    services: &Services,
) -> Response<Full<Bytes>> {
    let (status, kind, body) = match path {
        "/metrics" => {
            let metrics = gateway.metrics();
            if let Some(fleet) = fleet {
                metrics.set_store_is_up(fleet.is_up());
            }
            (StatusCode::OK, METRICS, metrics.to_text())
        }
        "/clients" => {
            let attested = services.clients().as_array().cloned().unwrap_or_default();
            let clients = tokio::task::block_in_place(|| gateway.clients());
            let all =
                Value::from_iter(attested.into_iter().chain(clients.iter().map(|own| json!(own))));
            (StatusCode::OK, "application/json", format!("{all:#}\n"))
        }
        "/healthz" => (StatusCode::OK, TEXT, "alive\n".into()),
        "/readyz" => match gateway.unreadiness() {
            None => (StatusCode::OK, TEXT, "ready\n".into()),
            Some(why) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("not ready: {why}\n")),
        },
        _ => (StatusCode::NOT_FOUND, TEXT, PATHS.into()),
    };
    let mut response = Response::new(body.into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
