//! Shows an unlinked client a page, where the gateway can give it one: in plain HTTP, or in split TLS.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bb_classifier::Protocol;
use bb_https::limits::SETUP_TIMEOUT;
use bb_inspector::Error;
use bb_net::Transport;
use bb_net::edge_hyphens::Renaming;
use bb_page::Page;
use bb_web::{rewrite, tls};
use hyper::StatusCode;
use hyper::service::service_fn;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::accepted::Accepted;
use crate::caller::Caller;

/// Returns `error`, after a page that explains it, if it is a block or a refusal by the upstream proxy.
pub async fn explain(accepted: &Accepted, caller: Caller, error: Error) -> Error {
    let Some(decision) = accepted.connection.decision() else { return error };
    let target = &decision.facts.target;
    let page = match error {
        Error::Blocked(block) => accepted.connection.block_page(block),
        Error::Upstream(_) => {
            let cause = format!("The request to {target} failed: {error}.");
            Page::of_gateway(StatusCode::BAD_GATEWAY, "The site could not be loaded", cause)
        }
        _ => return error,
    };
    let (client, deployment) = (caller.into_stream(), accepted.gateway.deployment());
    let showing = async {
        match (decision.facts.protocol, &deployment.splitter) {
            (Protocol::Http, _) => show(client, page).await,
            (Protocol::Tls, Some(splitter)) if decision.is_for_split() => {
                let config = splitter.authority.server_for(target.host());
                let mut config = Arc::unwrap_or_clone(config.map_err(io::Error::other)?);
                config.alpn_protocols = tls::served_protocols(true);
                let acceptor = TlsAcceptor::from(Arc::new(config));
                show(acceptor.accept(Renaming::new(client, target)).await?, page).await;
            }
            _ => {}
        }
        io::Result::Ok(())
    };
    _ = timeout(SETUP_TIMEOUT, Box::pin(showing)).await;
    error
}

/// Answers the client's first request with `page`. The connection then ends, so that a new request is
/// judged anew.
pub async fn show(client: impl Transport, page: Page) {
    let answered = tokio::sync::Notify::new();
    let service = service_fn(|request: hyper::Request<_>| {
        answered.notify_one();
        std::future::ready(Ok::<_, Infallible>(
            page.to_response(rewrite::wants_html(request.headers())),
        ))
    });
    let server = bb_web::http::server();
    let mut serving =
        std::pin::pin!(server.serve_connection(bb_web::http::client_io(client), service));
    tokio::select! {
        _ = &mut serving => return,
        () = answered.notified() => serving.as_mut().graceful_shutdown(),
    }
    _ = serving.await;
}
