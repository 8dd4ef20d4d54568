//! Tasks that move a port's frames to and from a socket.

use std::future::poll_fn;
use std::io;
use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bb_files::frames;
use bb_manifest::Direction;
use bb_net::{Transport, poll_read_chunk};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::memory::GRANULE;
use crate::wire::{Frame, TOO_LONG};
use crate::{Error, Port, Wire, limits};

/// A callback that sees all that the middlebox receives, after a link's decryption.
pub type Tap = Arc<dyn Fn(&[u8]) + Send + Sync>;

/// Small frames are joined into writes of about this size.
const WRITE_LEN: usize = 192 * 1024;

/// Moves the frames of a link.
pub fn framed(io: impl Transport, wire: Wire, tap: Option<Tap>) {
    tokio::spawn(async move {
        let (mut input, output) = tokio::io::split(io);
        let reading = async {
            let Err(error) = read_frames(&mut input, &wire, tap).await;
            wire.end(error);
            _ = tokio::io::copy(&mut input, &mut tokio::io::sink()).await;
        };
        let encode = |frame: &Frame, out: &mut Vec<u8>| {
            frame.encode(out);
            ControlFlow::Continue(())
        };
        run(&wire, reading, write(output, &wire, encode)).await;
    });
}

/// A port for a solo server, whose TLS bytes have no frames around them.
pub fn bare(io: impl Transport, tap: Option<Tap>) -> Port {
    let (port, wire) = Port::paused();
    tokio::spawn(async move {
        let (mut input, output) = tokio::io::split(io);
        let reading = async {
            if read_bytes(&mut input, &wire, tap).await.is_ok() {
                wire.deliver(Frame::Fin);
            }
            wire.deliver(Frame::Cut(Direction::ToClient));
        };
        let unwrap = |frame: &Frame, out: &mut Vec<u8>| {
            let Frame::Tls(bytes) = frame else { return ControlFlow::Break(()) };
            out.extend_from_slice(bytes);
            ControlFlow::Continue(())
        };
        run(&wire, reading, write(output, &wire, unwrap)).await;
    });
    port
}

/// Runs both halves until they end, or for a bounded time after the machine has gone.
async fn run(
    wire: &Wire,
    reading: impl Future<Output = ()>,
    writing: impl Future<Output = io::Result<()>>,
) {
    let mut reading = pin!(reading);
    let mut is_reading = true;
    let mut writing = pin!(async {
        if writing.await.is_err() {
            wire.break_output();
        }
    });
    let mut is_writing = true;
    let mut both = |cx: &mut Context<'_>| {
        is_reading = is_reading && reading.as_mut().poll(cx).is_pending();
        is_writing = is_writing && writing.as_mut().poll(cx).is_pending();
        (is_reading, is_writing)
    };
    let ready = |is_done: bool| if is_done { Poll::Ready(()) } else { Poll::Pending };
    poll_fn(|cx| ready(both(cx) == (false, false) || wire.poll_abandoned(cx).is_ready())).await;
    if timeout(limits::LINGER, poll_fn(|cx| ready(!both(cx).1))).await.is_ok() {
        _ = timeout(limits::DRAIN, poll_fn(|cx| ready(!both(cx).0))).await;
    }
}

async fn read_frames(
    input: &mut (impl AsyncRead + Unpin),
    wire: &Wire,
    tap: Option<Tap>,
) -> Result<std::convert::Infallible, Error> {
    loop {
        poll_fn(|cx| wire.poll_room(cx)).await;
        let len = input.read_u32().await.map_err(|_| Error::Cut)? as usize;
        if len > limits::MAX_FRAME_LEN {
            return Err(TOO_LONG);
        }
        let _room = wire.reserve(len).await?;
        let mut body = Vec::with_capacity(len);
        let mut rest = input.take(len as u64);
        while body.len() < len {
            rest.read_buf(&mut body).await.ok().filter(|&read| read > 0).ok_or(Error::Cut)?;
        }
        if let Some(tap) = &tap {
            tap(&frames::encode(&body));
        }
        let frame = Frame::decode(&body)?;
        // A list of reports takes many times its encoded size, which must not be held during a wait.
        let growth = frame.weight().saturating_sub(len);
        if growth < GRANULE {
            wire.deliver(frame);
        } else {
            drop(frame);
            let _more_room = wire.reserve(growth).await?;
            wire.deliver(Frame::decode(&body)?);
        }
    }
}

/// Delivers a solo server's bytes, up to their clean end.
async fn read_bytes(
    input: &mut (impl AsyncRead + Unpin),
    wire: &Wire,
    tap: Option<Tap>,
) -> Result<(), Error> {
    loop {
        poll_fn(|cx| wire.poll_room(cx)).await;
        let len = || wire.read_len().min(limits::MAX_TLS_LEN);
        let bytes =
            poll_fn(|cx| poll_read_chunk(input, cx, len())).await.map_err(|_| Error::Cut)?;
        if bytes.is_empty() {
            return Ok(());
        }
        if let Some(tap) = &tap {
            tap(&bytes);
        }
        // Room is reserved after the read, so that a silent server holds none.
        let _room = wire.reserve(bytes.len()).await?;
        wire.deliver(Frame::Tls(bytes));
    }
}

/// Writes frames until the machine has gone or `encode` breaks, and then half-closes.
async fn write(
    mut output: impl AsyncWrite + Unpin,
    wire: &Wire,
    encode: impl Fn(&Frame, &mut Vec<u8>) -> ControlFlow<()>,
) -> io::Result<()> {
    let mut flow = ControlFlow::Continue(());
    while flow.is_continue()
        && let Some(frame) = poll_fn(|cx| wire.poll_take(cx)).await
    {
        let mut bytes = Vec::with_capacity(
            frame.weight() + wire.backlog().min(WRITE_LEN + limits::MAX_TLS_LEN),
        );
        flow = encode(&frame, &mut bytes);
        while flow.is_continue()
            && bytes.len() < WRITE_LEN
            && let Poll::Ready(Some(frame)) =
                wire.poll_take(&mut Context::from_waker(Waker::noop()))
        {
            flow = encode(&frame, &mut bytes);
        }
        output.write_all(&bytes).await?;
        // TLS has its own copy, and a slow link may take long to flush that.
        drop(bytes);
        output.flush().await?;
        wire.confirm_written();
    }
    // Everything is written, so it is no loss if the peer has already closed.
    _ = output.shutdown().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::memory::MemoryBudget;

    #[tokio::test]
    async fn a_frame_is_not_read_before_there_is_room_for_its_stated_length() {
        let budget = MemoryBudget::default();
        let mut bytes = (limits::MAX_FRAME_LEN as u32).to_be_bytes().to_vec();
        bytes.resize(100, 0);
        let mut links = [1, 2].map(|client| {
            let (port, wire) = Port::paused();
            port.charge_to(&budget.open([client; 16]));
            let (silent, peer) = tokio::io::duplex(1);
            ((port, peer), wire, (&bytes[..]).chain(silent))
        });
        let mut reads = Vec::from_iter(
            links.iter_mut().map(|(_, wire, input)| Box::pin(read_frames(input, wire, None))),
        );
        assert!(reads.iter_mut().all(|read| read.now_or_never().is_none()));
        assert_eq!(budget.used(), limits::MAX_FRAME_LEN);
        drop(reads);
        assert_eq!(links.map(|(.., input)| input.get_ref().0.len()), [0, 96]);
        assert_eq!(budget.used(), 0);
    }

    #[tokio::test]
    async fn a_length_over_the_limit_is_a_protocol_error_and_a_partial_frame_is_a_cut() {
        for (len, expected) in [(limits::MAX_FRAME_LEN + 1, TOO_LONG), (9, Error::Cut)] {
            let (port, wire) = Port::new();
            let mut bytes = Vec::new();
            Frame::Credit(7).encode(&mut bytes);
            bytes.extend((len as u32).to_be_bytes());
            let Err(error) = read_frames(&mut &bytes[..], &wire, None).await;
            assert_eq!(port.try_recv().unwrap(), Some(Frame::Credit(7)));
            assert_eq!(error.to_string(), expected.to_string());
        }
    }
}
