//! Estimates the bytes that a bundle's tags add to traffic.

use std::io::{self, Write};

use bb_fields::{Decoded, Decoder};
use bb_manifest::{Coverage, Direction, Field, Manifest, Step};
use bb_ruleset::Bundle;
use bb_tokenizer::{Tokenizer, Tokens};

const REQUEST: &str = "GET /articles/2026/a-long-story.html?from=front-page HTTP/1.1\r\n\
    Host: www.example.com\r\nConnection: keep-alive\r\nUpgrade-Insecure-Requests: 1\r\n\
    User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
    Chrome/140.0.0.0 Safari/537.36\r\n\
    Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n\
    Sec-Fetch-Site: same-origin\r\nSec-Fetch-Mode: navigate\r\nSec-Fetch-Dest: document\r\n\
    Referer: https://www.example.com/\r\nAccept-Encoding: gzip, deflate, br, zstd\r\n\
    Accept-Language: en-US,en;q=0.9\r\nCookie: session=0123456789abcdef0123456789abcdef\r\n\r\n";

const BODY_LEN: usize = 16_000;

/// From so many bytes of a preparation, or of tags for each byte of a body, secret rules are dear.
const DEAR_PREPARATION: f64 = 1e6;
const DEAR_TAGS: f64 = 1.0;

/// Prints the size of the tags for a sample request and body. Asks add to that.
pub fn print(manifest: &Manifest, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "Overhead    about {:.1} bytes for each byte of a response, {:.1} of an upload, and {:.1} kB for a browser's request",
        per_body_byte(manifest, Direction::ToClient),
        per_body_byte(manifest, Direction::ToServer),
        tag_bytes(manifest, Direction::ToServer, REQUEST) as f64 / 1e3,
    )
}

/// Prints what making the secret rules public would save, if that is much.
pub fn print_saving(bundle: &Bundle, out: &mut impl Write) -> io::Result<()> {
    let (manifest, preparation) = (bundle.manifest(), bundle.preparation_bytes() as f64);
    let response = per_body_byte(manifest, Direction::ToClient);
    let upload = per_body_byte(manifest, Direction::ToServer);
    if preparation < DEAR_PREPARATION && response.max(upload) < DEAR_TAGS {
        return Ok(());
    }
    writeln!(
        out,
        "Note        if users may read the secret rules, --public-rules or --public-keywords would save {:.1} MB of each preparation, {response:.1} bytes of tags for each byte of a response, and {upload:.1} of an upload",
        preparation / 1e6
    )
}

fn per_body_byte(manifest: &Manifest, direction: Direction) -> f64 {
    let start = match direction {
        Direction::ToServer => "POST / HTTP/1.1",
        Direction::ToClient => "HTTP/1.1 200 OK",
    };
    let message = |len| format!("{start}\r\nContent-Length: {len:05}\r\n\r\n{}", "x".repeat(len));
    let [full, empty] = [BODY_LEN, 0].map(|len| tag_bytes(manifest, direction, &message(len)));
    full.saturating_sub(empty) as f64 / BODY_LEN as f64
}

fn tag_bytes(manifest: &Manifest, direction: Direction, message: &str) -> usize {
    let (mut decoded, mut tokens, mut bytes) = (Decoded::default(), Tokens::default(), 0);
    let coverage = Coverage::new(manifest, 443);
    let mut decoder =
        Decoder::new(manifest.depth).marking_copies().with_files(|field| coverage.shows(field));
    _ = decoder.decode(direction, message.as_bytes(), &mut decoded);
    for (step, text) in decoded.iter() {
        let Step::Piece(piece) = step else { continue };
        let field = Field { direction, buffer: piece.buffer };
        for (_, lane) in coverage.lanes_of(field).filter(|_| piece.offset == 0) {
            let is_tagged = lane.tagged_in_raw(direction, &piece).is_some();
            Tokenizer::new(lane.shape, lane.fold).cut_piece(text, &piece, is_tagged, &mut tokens);
            bytes += tokens.bitmap.len() + tokens.texts.len() * lane.bytes_per_token();
        }
    }
    bytes
}
