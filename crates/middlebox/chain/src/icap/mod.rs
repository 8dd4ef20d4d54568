//! An ICAP client (RFC 3507), with preview and 204. Each message has a connection of its own.

mod reply;
mod shared;

use std::io;

use bb_address::Target;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

pub use reply::{Adapted, Reply};
pub(crate) use shared::{SHARED_HEADER, SharedValues};

use crate::limits::MAX_HELD;

#[derive(Clone, Copy)]
pub(crate) struct Service<'a> {
    pub address: &'a Target,
    pub path: &'a str,
}

/// A service's answer to `OPTIONS`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub supports_reqmod: bool,
    pub supports_respmod: bool,
    pub preview: Option<usize>,
}

impl Service<'_> {
    pub async fn options(self) -> io::Result<Options> {
        let (mut reader, mut writer) = self.connect().await?;
        let request = self.head("OPTIONS") + "Encapsulated: null-body=0\r\n\r\n";
        writer.write_all(request.as_bytes()).await?;
        let reply = Reply::read(&mut reader).await?;
        let methods = reply.header("methods").unwrap_or_default().to_ascii_uppercase();
        let preview = reply.header("preview").and_then(|len| len.parse().ok());
        let options = Options {
            supports_reqmod: methods.contains("REQMOD"),
            supports_respmod: methods.contains("RESPMOD"),
            preview: preview.filter(|&len| len <= MAX_HELD),
        };
        match reply.status {
            200 if options.supports_reqmod || options.supports_respmod => Ok(options),
            200 => Err(io::Error::other("it offers neither REQMOD nor RESPMOD")),
            status => {
                Err(io::Error::other(format!("it answered OPTIONS with {status}; check its path")))
            }
        }
    }

    pub fn head(self, method: &str) -> String {
        let Self { address, path } = self;
        format!(
            "{method} icap://{address}{path} ICAP/1.0\r\nHost: {address}\r\nConnection: close\r\n"
        )
    }

    pub async fn connect(self) -> io::Result<(BufReader<OwnedReadHalf>, OwnedWriteHalf)> {
        let (reader, writer) = bb_net::dial(&self.address.to_string()).await?.into_split();
        Ok((BufReader::with_capacity(64 << 10, reader), writer))
    }
}
