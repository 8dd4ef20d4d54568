//! Which protocol each direction carries, and whether the two agree.

use bb_manifest::{Direction, MessageKind, Notice};
use bb_rule::{Application, Protocol};

use crate::Gap;

/// The protocol that one direction started with, and the one that it carries at present.
#[derive(Clone, Copy, Default)]
pub struct ProtocolState {
    first: Option<Application>,
    pub current: Option<Application>,
}

impl ProtocolState {
    pub fn begin(&mut self, kind: MessageKind, opposite: Self) -> Option<Gap> {
        matches!(kind, MessageKind::Http1 | MessageKind::Http1To2)
            .then(|| self.enter(Application::Http1, opposite))
            .flatten()
    }

    pub fn notice(&mut self, direction: Direction, notice: Notice, opposite: Self) -> Option<Gap> {
        let carried = match notice {
            Notice::Http2 => Application::Http2,
            Notice::WebSocket => Application::WebSocket,
            Notice::NotHttp | Notice::Upgraded => Application::Other,
            Notice::PastRuleDepth => return Some(Gap::Bypass(Notice::PastDepth)),
            _ if notice.is_by_design() => return Some(Gap::Bypass(notice)),
            _ => return Some(Gap::Undecoded(notice)),
        };
        // A client can only ask to upgrade; the server's answer makes it so.
        let is_unagreed = self.first.is_some()
            && direction == Direction::ToServer
            && opposite.current != Some(carried);
        let gap = self
            .enter(carried, opposite)
            .or(is_unagreed.then_some(Gap::Undecoded(Notice::Upgraded)));
        gap.or((carried == Application::Other).then_some(Gap::Bypass(notice)))
    }

    /// Whether a rule for `protocol` applies to the raw stream.
    pub fn carries(&self, protocol: Protocol) -> bool {
        match protocol {
            Protocol::Any | Protocol::Ip | Protocol::TcpPacket | Protocol::Tls => true,
            Protocol::Http => self.first.is_some_and(|first| first != Application::Other),
            Protocol::Http1 => {
                self.first == Some(Application::Http1) && self.current != Some(Application::Http2)
            }
            Protocol::Http2 => self.current == Some(Application::Http2),
            Protocol::WebSocket => self.current == Some(Application::WebSocket),
        }
    }

    /// Whether the direction carries HTTP/2 or HTTP/3.
    pub fn is_http2(&self) -> bool {
        self.current == Some(Application::Http2)
    }

    /// Whether the direction is known to have started as another protocol than HTTP.
    pub fn is_other_protocol(&self) -> bool {
        self.first == Some(Application::Other)
    }

    /// Switches to `carried`. If the two directions start with different protocols, that is a gap:
    /// one party read the decoded bytes as something else.
    fn enter(&mut self, carried: Application, opposite: Self) -> Option<Gap> {
        let differs = self.first.is_none() && opposite.first.is_some_and(|first| first != carried);
        (self.first, self.current) = (self.first.or(Some(carried)), Some(carried));
        differs.then_some(Gap::Undecoded(Notice::NotHttp))
    }
}

/// Whether a rule for `protocol` applies to a message.
pub fn is_of(kind: MessageKind, protocol: Protocol) -> bool {
    use MessageKind::{Http1, Http1To2, Http2, Tls, WebSocket};
    matches!(
        (if protocol.is_any() { Protocol::Any } else { protocol }, kind),
        (Protocol::Any | Protocol::Http | Protocol::Http1 | Protocol::Http2, Http1To2)
            | (Protocol::Any, Http1 | Http2 | WebSocket)
            | (Protocol::Http, Http1 | Http2)
            | (Protocol::Http1, Http1)
            | (Protocol::Http2, Http2)
            | (Protocol::WebSocket, WebSocket)
            | (Protocol::Tls, Tls)
    )
}
