//! Only on Linux do two processes share a return port.

use super::{Issuer, Returns};
use crate::body::{Request, Response};

pub fn listen(_: &Returns) -> std::io::Result<()> {
    Ok(())
}

pub async fn forward(_: Issuer, _: Request) -> Option<Response> {
    None
}
