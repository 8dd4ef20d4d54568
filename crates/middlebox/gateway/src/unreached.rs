//! Tells an unlinked client why the upstream proxy did not lead to its server.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bb_classifier::{Protocol, Treatment};
use bb_https::limits::SETUP_TIMEOUT;
use bb_inspector::Error;
use bb_net::edge_hyphens::Renaming;
use bb_page::Page;
use bb_web::{rewrite, tls};
use hyper::StatusCode;
use hyper::service::service_fn;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::accepted::Decided;
use crate::caller::Caller;

/// Returns `error`, after a page if the gateway can give this client one: in plain HTTP, or in split TLS.
pub async fn explain(decided: &Decided<'_>, caller: Caller, error: Error) -> Error {
    if matches!(error, Error::Upstream(_)) {
        let cause = format!("The request to {} failed: {error}.", decided.decision.facts.target);
        let page = Page::of_gateway(StatusCode::BAD_GATEWAY, "The site could not be loaded", cause);
        _ = timeout(SETUP_TIMEOUT, Box::pin(show(decided, caller, page))).await;
    }
    error
}

async fn show(decided: &Decided<'_>, caller: Caller, page: Page) -> io::Result<()> {
    let (facts, mut client) = (&decided.decision.facts, caller.into_stream());
    match (facts.protocol, decided.decision.line.treatment, &decided.deployment.splitter) {
        (Protocol::Http, ..) => {
            client.write_all(&page.to_http()).await?;
            client.shutdown().await
        }
        (Protocol::Tls, Treatment::Split, Some(splitter)) => {
            let config = splitter.authority.server_for(facts.target.host());
            let mut config = Arc::unwrap_or_clone(config.map_err(io::Error::other)?);
            config.alpn_protocols = tls::served_protocols(true);
            let acceptor = TlsAcceptor::from(Arc::new(config));
            let client = acceptor.accept(Renaming::new(client, &facts.target)).await?;
            let service = service_fn(move |request: hyper::Request<_>| {
                let response = page.to_response(rewrite::wants_html(request.headers()));
                std::future::ready(Ok::<_, Infallible>(response))
            });
            let server = bb_web::http::server();
            let served = server.serve_connection(bb_web::http::client_io(client), service).await;
            served.map_err(io::Error::other)
        }
        _ => Ok(()),
    }
}
