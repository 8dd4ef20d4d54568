//! Valid inputs, from which a fuzzer finds its way into each parser.

use bb_driver::Hop;
use bb_https::Mode;
use bb_https::wire::Frame;
use bb_manifest::{Direction, Privacy};

use super::{CHECKSUM_LEN, SEPARATOR, with_checksum};
use crate::sharing::tcp_packet;
use crate::{KEYWORD, Lab, MODES, RULES, frame_body, record};

pub const REQUEST: &str = "POST /a/../b%20c?d=e HTTP/1.1\r\nHost: example.com\r\nCookie: k=v\r\n\
    Transfer-Encoding: chunked\r\n\r\n5;x=y\r\nhello\r\n0\r\nTrailer: z\r\n\r\n";
pub const RESPONSE: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: 5\r\n\r\nworld";

/// "hi", in each coding.
const CODED: [(&str, &[u8]); 4] = [
    ("gzip", b"\x1f\x8b\x08\0\0\0\0\0\0\x03\xcb\xc8\x04\0\xac\x2a\x93\xd8\x02\0\0\0"),
    ("deflate", b"\x78\x9c\xcb\xc8\x04\0\x01\x3b\0\xd2"),
    ("br", b"\x8b\0\x80hi\x03"),
    ("zstd", b"\x28\xb5\x2f\xfd\x20\x02\x11\0\0hi"),
];

/// Every frame of a connection that is prepared, used and blocked.
fn conversation(lab: &Lab, mode: Mode) -> Vec<(Hop, Frame)> {
    let mut connection = lab.connect(mode);
    let seen = record(&mut connection, |hop, frame| Some((hop, frame.clone())));
    connection.client.send(REQUEST);
    connection.run().server.send(KEYWORD);
    connection.run();
    seen.take()
}

pub fn frames() -> Vec<Vec<u8>> {
    let lab = Lab::screened(RULES, Privacy::ProbableCause);
    let frames = MODES.into_iter().flat_map(|mode| conversation(&lab, mode));
    frames.map(|(_, frame)| frame_body(&frame)).filter(|body| body.len() < 4096).collect()
}

pub fn handshakes() -> Vec<Vec<u8>> {
    let frames = conversation(&Lab::default(), Mode::Paired);
    let first = |wanted| {
        frames.iter().find_map(|(hop, frame)| match frame {
            Frame::Tls(bytes) if *hop == wanted => Some(&bytes[..]),
            _ => None,
        })
    };
    vec![[Hop::FromClient, Hop::FromServer].map(|hop| first(hop).unwrap()).join(SEPARATOR)]
}

pub fn bundles() -> Vec<Vec<u8>> {
    let unsealed = |lab: Lab| {
        let bytes = lab.bundle.to_bytes();
        let seed = bytes[..bytes.len() - CHECKSUM_LEN].to_vec();
        assert!(with_checksum(&seed) == bytes, "no input would get past the checksum");
        seed
    };
    [Lab::classic(RULES), Lab::screened(RULES, Privacy::ProbableCause)].map(unsealed).into()
}

pub fn captures() -> Vec<Vec<u8>> {
    let packet = |flags, sequence, payload: &[u8]| {
        let ip = tcp_packet(Direction::ToServer, sequence, 0, flags, payload);
        [&[0; 12][..], &[8, 0], &ip].concat()
    };
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let mut old = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, 1]);
    let mut new = words(&[0x0a0d_0d0a, 28, 0x1a2b_3c4d, 1, !0, !0, 28, 1, 20, 1, 65535, 20]);
    let packets = [packet(2, 0, b""), packet(16, 5, b"/ HTTP/1.1\r\n\r\n"), packet(16, 1, b"GET ")];
    for mut packet in packets {
        let len = packet.len() as u32;
        old.extend([words(&[1, 0, len, len]), packet.clone()].concat());
        packet.resize(packet.len().next_multiple_of(4), 0);
        let block_len = 32 + packet.len() as u32;
        let header = words(&[6, block_len, 0, 0, 1, len, len]);
        new.extend([header, packet, words(&[block_len])].concat());
    }
    vec![old, new]
}

pub fn exchanges() -> Vec<Vec<u8>> {
    let exchange = |turns: &[&[u8]]| [&[200][..], &turns.join(SEPARATOR)].concat();
    let upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n";
    let mut seeds = vec![
        exchange(&[REQUEST.as_bytes(), RESPONSE.as_bytes()]),
        exchange(&[
            format!("GET / HTTP/1.1\r\n{upgrade}").as_bytes(),
            format!("HTTP/1.1 101 Switching\r\n{upgrade}").as_bytes(),
            b"\x81\x82\0\0\0\0hi",
            b"\xc1\x04\xca\xc8\x04\0",
        ]),
        exchange(&[
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\0\x06\x01\x04\0\0\0\x01\x83\x87\x84\x41\x01a\0\0\x02\0\x01\0\0\0\x01hi",
            b"\0\0\0\x04\0\0\0\0\0\0\0\x01\x01\x04\0\0\0\x01\x88\0\0\x02\0\x01\0\0\0\x01hi",
        ]),
    ];
    for (coding, body) in CODED {
        let head = format!("HTTP/1.1 200 OK\r\nContent-Encoding: {coding}\r\n\r\n");
        seeds.push(exchange(&[REQUEST.as_bytes(), &[head.as_bytes(), body].concat()]));
    }
    seeds
}

pub fn rules() -> Vec<Vec<u8>> {
    let options = [
        r#"flow:established,to_server; http.uri; content:"/b c"; nocase; depth:9; content:!"x"; distance:0; within:5; bsize:<99;"#,
        r#"content:"POST"; http_method; content:"|68 65|llo"; http_client_body; fast_pattern; pcre:"/^h(e|a)l+o$/Pi"; urilen:1<>99;"#,
        r#"file.data; content:"wor"; byte_test:1,>,3,0,relative; byte_jump:1,0,relative,string,dec; isdataat:!1,relative;"#,
        r#"content:"Host"; byte_extract:1,0,size,relative; content:"com"; within:size; base64_decode:relative; base64_data; content:"a";"#,
        r#"http.header; to_lowercase; content:"cookie"; flowbits:set,a; xbits:isnotset,b,track ip_src; threshold:type both,track by_src,count 2,seconds 9;"#,
    ];
    let rule = |options| {
        format!(
            "alert http [$HOME_NET,!10.0.0.0/8] 1024: -> any [80,443] (msg:\"m\"; {options} metadata:k v; sid:7; rev:1;)"
        )
    };
    let filters = "\n~~\n1:8, 9\ngroup:other*\n~~\nmetadata: k v\n~~\nmulti:re:wor;7";
    options.map(|options| (rule(options) + filters).into_bytes()).into()
}

pub fn patches() -> Vec<Vec<u8>> {
    (0..6).flat_map(|choice| [vec![choice], vec![choice, choice, 0, 0, 9, 1]]).collect()
}

pub fn operations() -> Vec<Vec<u8>> {
    let send =
        |side, text: &str| [&[side, text.len() as u8, 0], text.as_bytes(), &[16, 0, 0]].concat();
    let script =
        [send(0, REQUEST), send(1, RESPONSE), vec![4, 9, 0, 16, 0, 0, 2, 9, 0, 8, 0, 0]].concat();
    (0..6).map(|choice| [&[choice], &script[..]].concat()).collect()
}

pub fn classifiers() -> Vec<Vec<u8>> {
    let policy = "labels labels\nfunction a proxy [::1]:3128 timeout=1s on_failure=skip changes_content=yes\n\
        function b icap icap://c.example/scan\nfunction t tap 't t'\nchain c a b t\n\
        pass client!=10.0.0.0/8 server=::1 port=1-2,3 interface=e via=link protocol=silent\n\
        metadata list=list alpn=h2,none ech=yes ja4=t13 tap=t rules=no # note\n\
        split chain=c after=alert:1:2,label:v,function:a for=1h\nblock name=*.a.example:1,none label=v\nblind";
    let labels =
        "v sizes=c500-600,s90 \"subject=CN=a, b\" issuer=c ja3=00112233445566778899aabbccddeeff";
    vec![[policy, labels, "0.0.0.0 b.example\n"].map(str::as_bytes).join(SEPARATOR)]
}

pub fn icap_replies() -> Vec<Vec<u8>> {
    let reply = |kind: &str, head: &str| {
        let sections = format!("Encapsulated: {kind}-hdr=0, {kind}-body={}", head.len());
        format!("ICAP/1.0 200 OK\r\n{sections}\r\n\r\n{head}2; x\r\nhi\r\n1\r\n!\r\n0\r\n\r\n")
            .into_bytes()
    };
    vec![
        reply("req", "POST http://a/ HTTP/1.1\r\nB: c\r\n\r\n"),
        reply("res", "HTTP/1.1 403 No\r\n\r\n"),
    ]
}
