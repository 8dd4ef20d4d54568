use bb_bytes::{array, be_u16, vector};
use bb_manifest::{Direction, PerDirection};

use super::TLS_1_3;
use super::framing::{
    ALERT, CERTIFICATE, CHANGE_CIPHER_SPEC, CLIENT_HELLO, Framer, HANDSHAKE, MESSAGE_HEADER_LEN,
    RECORD_HEADER_LEN, SERVER_HELLO,
};
use crate::{DecryptError, Hash, limits};

const SERVER_NAME: u16 = 0;
const SUPPORTED_GROUPS: u16 = 10;
const POINT_FORMATS: u16 = 11;
const SIGNATURES: u16 = 13;
pub const PROTOCOLS: u16 = 16;
pub const EARLY_DATA: u16 = 42;
const SUPPORTED_VERSIONS: u16 = 43;
pub const TRANSPORT_PARAMETERS: u16 = 57;
const ENCRYPTED_HELLO: u16 = 0xfe0d;

/// Reads the handshake messages of one connection that travel in the clear.
#[derive(Default)]
pub struct Handshake {
    sides: PerDirection<Side>,
    version: Option<u16>,
}

#[derive(Default)]
struct Side {
    records: Framer,
    messages: Framer,
    len: usize,
    has_hello: bool,
    is_over: bool,
}

/// A handshake message.
#[derive(Clone, Debug)]
pub enum Message {
    /// A `ClientHello` or a `ServerHello`.
    Hello(Box<Hello>),
    /// A `Certificate`: the list, in which each certificate has a 3-byte length before it.
    Certificates(Vec<u8>),
    /// Any other message, by its type.
    Other(u8),
}

/// What either side's hello says.
#[derive(Clone, Debug, Default)]
pub struct Hello {
    /// Whether this is the server's hello.
    pub is_servers: bool,
    /// The version in the hello's fixed part, which TLS 1.3 leaves at 1.2.
    pub legacy_version: u16,
    /// The version that a server has chosen in an extension.
    pub chosen_version: Option<u16>,
    /// The hello's random bytes.
    pub random: [u8; 32],
    /// The cipher suites that a client offers, or the one that a server has chosen.
    pub suites: Vec<u16>,
    /// Whether a server has chosen compression.
    pub is_compressed: bool,
    /// The types of the hello's extensions, in order.
    pub extensions: Vec<u16>,
    /// The groups that a client offers.
    pub groups: Vec<u16>,
    /// The point formats that a client offers.
    pub point_formats: Vec<u8>,
    /// The name that a client asks for.
    pub server_name: Option<Vec<u8>>,
    /// The application protocols that a client offers, or the one that a server has chosen.
    pub protocols: Vec<Vec<u8>>,
    /// The versions that a client offers in an extension.
    pub versions: Vec<u16>,
    /// The signature algorithms that a client offers.
    pub signatures: Vec<u16>,
}

impl Message {
    /// Reads a whole message that travels in the clear.
    pub(crate) fn parse(message: &[u8]) -> Option<Self> {
        let (&[kind, ..], mut body) = message.split_first_chunk::<MESSAGE_HEADER_LEN>()?;
        Some(match kind {
            CLIENT_HELLO | SERVER_HELLO => {
                Self::Hello(Hello::parse(body, kind == SERVER_HELLO)?.into())
            }
            CERTIFICATE => Self::Certificates(vector(&mut body, 3)?.into()),
            other => Self::Other(other),
        })
    }

    /// Reads a whole message that TLS 1.3 encrypts, where each certificate has extensions.
    pub(crate) fn parse_sealed(message: &[u8]) -> Self {
        let certificates = || {
            let mut body =
                message.get(MESSAGE_HEADER_LEN..).filter(|_| message[0] == CERTIFICATE)?;
            vector(&mut body, 1)?;
            let (mut entries, mut list) = (vector(&mut body, 3)?, Vec::new());
            while !entries.is_empty() {
                let (entry, len) = (entries, vector(&mut entries, 3)?.len());
                list.extend(&entry[..3 + len]);
                vector(&mut entries, 2)?;
            }
            Some(Self::Certificates(list))
        };
        certificates().unwrap_or(Self::Other(message.first().copied().unwrap_or_default()))
    }

    /// The message's type on the wire.
    pub fn kind(&self) -> u8 {
        match self {
            Self::Hello(hello) if hello.is_servers => SERVER_HELLO,
            Self::Hello(_) => CLIENT_HELLO,
            Self::Certificates(_) => CERTIFICATE,
            Self::Other(kind) => *kind,
        }
    }
}

impl Handshake {
    /// The bytes that are held of unfinished records and messages.
    pub fn memory(&self) -> usize {
        let of_side = |side: &Side| side.records.memory() + side.messages.memory();
        Direction::BOTH.into_iter().map(|direction| of_side(&self.sides[direction])).sum()
    }

    /// Whether a stream that starts with this byte may be TLS.
    pub fn starts_with(byte: u8) -> bool {
        // A receiver ignores a warning alert before the hello.
        byte == HANDSHAKE || byte == ALERT
    }

    /// Appends to `messages` those that a direction's next bytes complete. After an error, that
    /// direction is over.
    pub fn read(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        messages: &mut Vec<Message>,
    ) -> Result<(), DecryptError> {
        if self.is_over(direction) {
            return Ok(());
        }
        self.sides[direction].records.push(bytes);
        let has_more = self.read_records(direction, messages);
        if has_more != Ok(true) {
            self.sides[direction] = Side { is_over: true, ..Side::default() };
        }
        has_more.map(drop)
    }

    /// Whether the rest of a direction is encrypted, or cannot be read.
    pub fn is_over(&self, direction: Direction) -> bool {
        self.sides[direction].is_over
    }

    /// The version that the server has chosen, or until then that of the client's hello.
    pub fn version(&self) -> Option<u16> {
        self.version
    }

    fn read_records(
        &mut self,
        direction: Direction,
        found: &mut Vec<Message>,
    ) -> Result<bool, DecryptError> {
        let Side { records, messages, len, has_hello, .. } = &mut self.sides[direction];
        while let Some(record) = records.record()? {
            *len += record.len();
            match record[0] {
                _ if *len > limits::MAX_HANDSHAKE_LEN => return Err(DecryptError::Malformed),
                HANDSHAKE => messages.push(&record[RECORD_HEADER_LEN..]),
                ALERT => {}
                _ if !*has_hello => return Err(DecryptError::Malformed),
                // In TLS 1.3 it means nothing, and a second hello may follow.
                CHANGE_CIPHER_SPEC if self.version == Some(TLS_1_3) => {}
                _ => return Ok(false),
            }
            while let Some(message) = messages.message()?.map(Message::parse) {
                if let Some(Message::Hello(hello)) = &message
                    && (hello.is_servers || self.version.is_none())
                {
                    self.version = hello.chosen_version.or(Some(hello.legacy_version));
                }
                *has_hello |= matches!(message, Some(Message::Hello(_)));
                found.push(message.ok_or(DecryptError::Malformed)?);
            }
        }
        Ok(true)
    }
}

impl Hello {
    /// Whether the hello may hide another (ECH). Browsers send a decoy where they have no key for that.
    pub fn has_encrypted_hello(&self) -> bool {
        self.extensions.contains(&ENCRYPTED_HELLO)
    }

    /// Whether the hello is a `HelloRetryRequest` (RFC 8446, section 4.1.3).
    pub fn is_retry(&self) -> bool {
        self.is_servers && self.random[..] == Hash::Sha256.of(&[b"HelloRetryRequest"])[..]
    }

    /// Whether the hello has QUIC's transport parameters.
    pub fn is_for_quic(&self) -> bool {
        self.extensions.contains(&TRANSPORT_PARAMETERS)
    }

    /// Whether data may follow the hello before the handshake ends.
    pub fn offers_early_data(&self) -> bool {
        self.extensions.contains(&EARLY_DATA)
    }

    fn parse(mut body: &[u8], is_servers: bool) -> Option<Self> {
        let shorts =
            |bytes: &[u8]| bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect();
        let mut hello = Self { is_servers, legacy_version: be_u16(&mut body)?, ..Self::default() };
        hello.random = array(&mut body)?;
        vector(&mut body, 1)?;
        hello.suites =
            shorts(if is_servers { body.split_off(..2)? } else { vector(&mut body, 2)? });
        let compression = if is_servers { body.split_off(..1)? } else { vector(&mut body, 1)? };
        hello.is_compressed = is_servers && compression != [0];
        let mut extensions = if body.is_empty() { body } else { vector(&mut body, 2)? };
        while !extensions.is_empty() {
            let (kind, mut data) = (be_u16(&mut extensions)?, vector(&mut extensions, 2)?);
            hello.extensions.push(kind);
            match (kind, is_servers) {
                (SERVER_NAME, false) => {
                    let mut names = vector(&mut data, 2)?.get(1..)?;
                    let earlier = hello.server_name.replace(vector(&mut names, 2)?.to_vec());
                    // Of two names, a server may take either.
                    (earlier.is_none() && names.is_empty()).then_some(())?;
                }
                (PROTOCOLS, _) => {
                    let mut list = vector(&mut data, 2).unwrap_or_default();
                    let names = std::iter::from_fn(|| vector(&mut list, 1));
                    hello.protocols = names.map(<[u8]>::to_vec).collect();
                }
                (SIGNATURES, false) => hello.signatures = shorts(vector(&mut data, 2)?),
                (SUPPORTED_VERSIONS, false) => hello.versions = shorts(vector(&mut data, 1)?),
                (SUPPORTED_GROUPS, false) => hello.groups = shorts(vector(&mut data, 2)?),
                (POINT_FORMATS, false) => hello.point_formats = vector(&mut data, 1)?.to_vec(),
                (SUPPORTED_VERSIONS, true) => hello.chosen_version = Some(be_u16(&mut data)?),
                _ => {}
            }
        }
        Some(hello)
    }
}
