//! The shared-keys mode: its parsers, and its packet path.

use std::sync::LazyLock;
use std::time::Duration;

use bb_decrypt::{Decryptor, Segment};
use bb_key_sharing::{Entry, Message, Permission, Secrets, StrongSwanLog};
use bb_manifest::{Direction, Timestamp};

use super::{SEPARATOR, parts};
use crate::sharing::Wire;
use crate::{KEYWORD, Lab, contains};

/// Parses the first part as lines of key logs or permissions, and the last as a message.
pub fn keys(input: &[u8]) {
    let (parts, mut charon) = (parts(input), StrongSwanLog::default());
    for line in String::from_utf8_lossy(parts[0]).lines() {
        drop((Entry::read(line), charon.read(line)));
        if let Ok(Some(permission)) = Permission::read(line) {
            assert_eq!(Permission::read(&permission.to_string()), Ok(Some(permission)));
        }
    }
    drop(parts.last().map(|message| Message::decode(message)));
}

/// Decrypts a TLS or SSH session from a key log, followed by client and server turns.
pub fn session(input: &[u8]) {
    let (parts, mut secrets) = (parts(input), Secrets::default());
    for entry in String::from_utf8_lossy(parts[0]).lines().flat_map(Entry::read).flatten() {
        secrets.add(entry, Timestamp(0));
    }
    let Some(mut session) = parts.get(1).and_then(|first| Decryptor::starting_with(first)) else {
        return;
    };
    for (bytes, direction) in parts[1..].iter().zip(Direction::BOTH.into_iter().cycle()) {
        session.push(direction, bytes);
        for _ in 0..2 {
            while let Some(next) = session.poll().transpose() {
                let Ok(_) = next else { return };
            }
            if let Some(Ok(found)) = session.evidence().map(|evidence| secrets.answer(&evidence)) {
                _ = session.unlock(found.keys);
            }
        }
    }
}

/// Sends arbitrary plaintext TCP segments, and checks that the server never gets the keyword. Each
/// starts with a byte for its direction and kind, one for its flags and one for its offset.
pub fn segments(input: &[u8]) {
    static LAB: LazyLock<Lab> = LazyLock::new(Lab::default);
    let (mut wire, mut received) = (Wire::new(&LAB, "shared-keys").opened(), Vec::new());
    for part in parts(input) {
        let split = part.split_first_chunk().filter(|_| part.len() < 9999);
        let Some((&[kind, flags, place], payload)) = split else {
            continue;
        };
        let direction = Direction::BOTH[usize::from(kind & 1)];
        match kind >> 1 & 3 {
            0 => wire.send(direction, payload),
            // After a SYN, the receiver would be in another connection.
            1 => {
                let sequence = wire.next[direction].wrapping_add_signed((place as i8).into());
                wire.segment(direction, sequence, flags & !Segment::SYN, payload)
            }
            2 => wire.wait(Duration::from_millis(10 * u64::from(place))),
            _ => wire.passed[direction].clear(),
        }
        received.extend(wire.receive(Direction::ToServer));
    }
    assert!(!contains(&received, KEYWORD));
    LAB.events.take_text();
}

pub fn key_seeds() -> Vec<Vec<u8>> {
    let lines = [
        &format!("CLIENT_RANDOM {} {}", "1a".repeat(32), "2b".repeat(48)),
        &format!("{} SHARED_SECRET 0123 example.com", "3c".repeat(16)),
        r#""IPv4","*","192.0.2.1","0x1000","AES-CBC [RFC3602]","0x00112233445566778899aabbccddeeff","NULL","""#,
        "01[CHD] using AES_GCM_16 for encryption\n01[CHD] encryption initiator key => 2 bytes @ 0x1\n01[CHD] 0: AB CD ..",
        "01[CHD] SPI 0x1000, src 192.0.2.1 dst 192.0.2.2",
        r#"allow to="a and 2 of (b, c, d or e)" protocol=tls destination=*.example.com aead=no until=2030-01-01"#,
    ];
    let claim = Message::Claim(bb_decrypt::Subject([0; 16])).encode();
    vec![[lines.join("\n").as_bytes(), &claim].join(SEPARATOR)]
}

pub fn session_seeds() -> Vec<Vec<u8>> {
    let tls = crate::sharing::sites().map(|site| {
        let (lines, turns) = crate::sharing::handshake(&site);
        [&[lines.join("\n").into()], &turns[..]].concat().join(SEPARATOR)
    });
    let lists = "curve25519-sha256 ssh-ed25519 aes128-ctr aes128-ctr hmac-sha1 hmac-sha1 none none";
    let with_len = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
    let lists = Vec::from_iter(lists.split(' ').map(str::as_bytes).flat_map(with_len));
    let packet = |payload: &[u8]| {
        let padding = 4 + (payload.len() + 9).next_multiple_of(8) - payload.len() - 9;
        with_len(&[&[padding as u8], payload, &vec![0; padding]].concat())
    };
    let init = packet(&[&[20; 17][..], &lists].concat());
    let side = |step: &[u8]| {
        [&b"SSH-2.0-x\r\n"[..], &init, &packet(step), &packet(&[21]), &[7; 99]].concat()
    };
    let ssh = [
        format!("{} SHARED_SECRET 01", "14".repeat(16)).into(),
        side(&[30, 0, 0, 0, 0]),
        side(&[31, 0, 0, 0, 0, 0, 0, 0, 0]),
    ];
    [&tls[..], &[ssh.join(SEPARATOR)]].concat()
}

pub fn segment_seeds() -> Vec<Vec<u8>> {
    let parts: [&[u8]; 5] = [
        b"\0\0\0GET / HTTP/1.1\r\n\r\n",
        b"\x02\x10\x0aword",
        b"\x04\0\x50",
        b"\x01\0\0fine",
        b"\0\0\0forbidden-",
    ];
    vec![parts.join(SEPARATOR)]
}
