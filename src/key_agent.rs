use std::fmt::{self, Write as _};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use zeroize::Zeroizing;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Registers session secrets with the local key agent, `bb-proxy agent`, which shares the derived keys
/// as its user allows. Each call blocks until the agent has accepted the secret.
///
/// A `KeyAgent` can serve as the key log of rustls:
///
/// ```
/// # fn with_agent(mut tls: blindbox::rustls::ClientConfig) {
/// tls.key_log = std::sync::Arc::new(blindbox::KeyAgent::at("/run/user/1000/blindbox/agent.sock"));
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct KeyAgent {
    socket: PathBuf,
}

/// One direction of an ESP tunnel. The algorithms have the names of Wireshark or of strongSwan.
#[derive(Clone, Copy)]
pub struct EspAssociation<'a> {
    /// The source and destination addresses.
    pub hosts: [std::net::IpAddr; 2],
    /// The security parameters index (SPI).
    pub index: u32,
    /// The cipher's name, such as `AES_GCM_16`, and its key with any salt.
    pub encryption: (&'a str, &'a [u8]),
    /// The MAC's name, such as `HMAC_SHA2_256_128`, and its key. `None` for an AEAD cipher.
    pub integrity: Option<(&'a str, &'a [u8])>,
}

impl KeyAgent {
    /// Refers to the agent that listens on `socket`. Each registration makes its own connection.
    pub fn at(socket: impl Into<PathBuf>) -> Self {
        Self { socket: socket.into() }
    }

    /// Registers a TLS secret, with its label in an `SSLKEYLOGFILE`.
    pub fn register_tls(&self, label: &str, client_random: &[u8], secret: &[u8]) -> io::Result<()> {
        self.send(format_args!("{} {} {}", label.escape_default(), Hex(client_random), Hex(secret)))
    }

    /// Registers the shared secret of an SSH key exchange with `host`, by the cookie of the client's `KEXINIT`.
    pub fn register_ssh(
        &self,
        cookie: &[u8; 16],
        shared_secret: &[u8],
        host: &str,
    ) -> io::Result<()> {
        let host = host.escape_default();
        self.send(format_args!("{} SHARED_SECRET {} {host}", Hex(cookie), Hex(shared_secret)))
    }

    /// Registers the keys of an ESP association.
    pub fn register_esp(&self, association: &EspAssociation<'_>) -> io::Result<()> {
        let EspAssociation {
            hosts: [source, destination],
            index,
            encryption: (cipher, key),
            integrity,
        } = *association;
        let version = if source.is_ipv4() { 4 } else { 6 };
        let (mac, mac_key) = integrity.unwrap_or(("NULL", &[]));
        let (cipher, key, mac, mac_key) =
            (cipher.escape_default(), Hex(key), mac.escape_default(), Hex(mac_key));
        self.send(format_args!(r#""IPv{version}","{source}","{destination}","{index}","{cipher}","0x{key}","{mac}","0x{mac_key}""#))
    }

    fn send(&self, line: fmt::Arguments<'_>) -> io::Result<()> {
        let mut text = Zeroizing::new(String::with_capacity(4096));
        writeln!(text, "{line}").map_err(io::Error::other)?;
        let mut socket = UnixStream::connect(&self.socket)?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        socket.write_all(text.as_bytes())?;
        match BufReader::new(socket).lines().next().ok_or(io::ErrorKind::UnexpectedEof)?? {
            reply if reply == "ok" => Ok(()),
            reply => Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                reply.trim_start_matches("error: "),
            )),
        }
    }
}

/// `KeyLog` cannot report a failure. The middlebox then treats the connection as one with no keys.
impl rustls::KeyLog for KeyAgent {
    fn log(&self, label: &str, client_random: &[u8], secret: &[u8]) {
        _ = self.register_tls(label, client_random, secret);
    }

    fn will_log(&self, label: &str) -> bool {
        !label.contains("EXPORTER")
    }
}

struct Hex<'a>(&'a [u8]);

impl fmt::Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
