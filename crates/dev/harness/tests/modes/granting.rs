//! Who gets keys from an agent, and who does not.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use bb_decrypt::{Decryptor, Evidence, Keys};
use bb_driver::Site;
use bb_harness::sharing::{self, AUTHORITY, grantee};
use bb_key_sharing::{
    Access, Answer, AuthorityKey, Effect, Entry, Grant, Grantee, Granter, Message, Permission,
    Refusal,
};
use bb_manifest::{Direction, SecretKey, Timestamp};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const NOW: Timestamp = Timestamp(1_800_000_000);

fn middlebox(attributes: &[&str]) -> Grantee {
    grantee(&AUTHORITY, attributes, [NOW, NOW + DAY])
}

/// What an onlooker sees of a handshake with `localhost`, and the client's key log.
fn handshake(site: &Site) -> (Evidence, Vec<String>) {
    let ((lines, turns), mut session) = (sharing::handshake(site), Decryptor::Tls(Box::default()));
    for (bytes, direction) in turns.iter().zip(Direction::BOTH.repeat(2)) {
        session.push(direction, bytes);
        while session.poll().unwrap().is_some() {}
    }
    (session.evidence().unwrap(), lines)
}

fn agent(permission: &str, lines: &[String]) -> Granter<()> {
    let mut agent = Granter::new(Some(AUTHORITY.public()));
    let permission = Permission::read(&format!("allow {permission} until=2030-01-01"));
    agent.permissions.extend(permission.unwrap());
    for entry in lines.iter().filter_map(|line| Entry::read(line).unwrap()) {
        agent.add(entry, (Instant::now(), NOW));
    }
    agent
}

fn replies(agent: &mut Granter<()>, ask: &[u8], now: Timestamp) -> Vec<Vec<u8>> {
    if let Some(ask) = Message::decode(ask) {
        agent.handle_message((), ask, (Instant::now(), now));
    }
    let sent = |effect| if let Effect::Send((), message) = effect { Some(message) } else { None };
    std::iter::from_fn(|| agent.poll()).filter_map(sent).collect()
}

fn read(middlebox: &Grantee, reply: &[u8]) -> Option<Result<Grant, Refusal>> {
    match middlebox.handle_message(&Message::decode(reply)?, Ipv4Addr::LOCALHOST.into(), NOW)? {
        Answer::Granted(grant, _) => Some(Ok(*grant)),
        Answer::Refused(refusal) => Some(Err(refusal)),
    }
}

#[test]
fn one_message_of_one_size_serves_one_middlebox_or_ten() {
    let (evidence, lines) = handshake(&Site::default());
    let sizes = [1, 10].map(|count| {
        let mut agent = agent("to=ids", &lines);
        let all = Vec::from_iter((0..count).map(|_| middlebox(&["ids"])));
        let asks = Vec::from_iter(all.iter().map(|each| each.ask(evidence.clone())));
        let mut sent = Vec::from_iter(asks.iter().flat_map(|ask| replies(&mut agent, ask, NOW)));
        sent.dedup();
        assert!(sent.len() == 1 && all.iter().all(|each| read(each, &sent[0]).unwrap().is_ok()));
        assert!(read(&middlebox(&["other"]), &sent[0]).is_none());
        sent[0].len()
    });
    assert_eq!(sizes[0], sizes[1]);
}

#[test]
fn an_expired_or_foreign_certificate_gets_nothing_and_cannot_read_what_others_get() {
    let (evidence, lines) = handshake(&Site::default());
    let (later, foreign) = (NOW + 2 * DAY, AuthorityKey(SecretKey::generate()));
    let mut agent = agent("to=ids", &lines);
    let current = grantee(&AUTHORITY, &["ids"], [NOW, later + DAY]);
    let overheard = replies(&mut agent, &current.ask(evidence.clone()), later).remove(0);
    assert!(read(&current, &overheard).unwrap().is_ok());
    for (asker, refusal) in [
        (middlebox(&["ids"]), Refusal::Expired),
        (grantee(&foreign, &["ids"], [NOW, later + DAY]), Refusal::Foreign),
    ] {
        let ask = asker.ask(evidence.clone());
        let [reply] = &replies(&mut agent, &ask, later)[..] else { panic!() };
        assert_eq!(read(&asker, reply).unwrap().err(), Some(refusal));
        assert!(read(&asker, &overheard).is_none());
    }
}

#[test]
fn a_middlebox_cannot_rename_the_destination() {
    for site in sharing::sites() {
        let (Evidence::Tls(mut proof), lines) = handshake(&site) else { panic!() };
        let asker = middlebox(&["ids"]);
        let mut agent = agent("to=ids destination=allowed.x", &lines);
        let honest = replies(&mut agent, &asker.ask(Evidence::Tls(proof.clone())), NOW);
        assert_eq!(read(&asker, &honest[0]).unwrap().err(), Some(Refusal::NotPermitted));
        let at = proof.messages.windows(9).position(|window| window == b"localhost").unwrap();
        proof.messages[at..][..9].copy_from_slice(b"allowed.x");
        assert!(replies(&mut agent, &asker.ask(Evidence::Tls(proof)), NOW).is_empty());
    }
}

#[test]
fn an_ask_needs_its_signature_and_keys_open_for_their_own_session_alone() {
    let ((evidence, lines), asker) = (handshake(&Site::default()), middlebox(&["ids"]));
    let (mut agent, mut ask) = (agent("to=ids", &lines), asker.ask(evidence));
    let mut moved = replies(&mut agent, &ask, NOW).remove(0);
    // The subject follows the version and the kind.
    moved[2] ^= 1;
    assert!(Message::decode(&moved).is_some() && read(&asker, &moved).is_none());
    *ask.last_mut().unwrap() ^= 1;
    assert!(replies(&mut agent, &ask, NOW).is_empty());
}

#[test]
fn no_master_or_exporter_secret_is_shared() {
    for site in sharing::sites() {
        let ((evidence, lines), asker) = (handshake(&site), middlebox(&["ids"]));
        let reply = replies(&mut agent("to=ids", &lines), &asker.ask(evidence), NOW).remove(0);
        let given =
            hex::encode(postcard::to_stdvec(&read(&asker, &reply).unwrap().unwrap().keys).unwrap());
        for line in lines {
            let secret = line.rsplit(' ').next().unwrap();
            assert_eq!(given.contains(secret), line.contains("TRAFFIC"), "{line}");
        }
    }
}

#[test]
fn read_only_withholds_a_separate_mac_key() {
    use aws_lc_rs::hmac;
    let (key, mac_key) = ([1; 16], [2; 32]);
    let line = format!(
        r#""IPv4","*","*","0x1000","AES-CBC [RFC3602]","0x{}","HMAC-SHA-256-128 [RFC4868]","0x{}""#,
        hex::encode(key),
        hex::encode(mac_key)
    );
    // One block under a zero IV, whose padding must come out as at most 14 bytes.
    let packets = (0..=255).map(|byte| {
        let covered = [&[0, 0, 16, 0, 0, 0, 0, 1][..], &[0; 16], &[byte; 16]].concat();
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &mac_key), &covered);
        [&covered, &tag.as_ref()[..16]].concat()
    });
    let (asker, packets) = (middlebox(&["ids"]), Vec::from_iter(packets));
    for access in [Access::Read, Access::ReadWrite] {
        let mut agent = agent(&format!("to=ids access={access}"), std::slice::from_ref(&line));
        let reply = packets.iter().find_map(|packet| {
            replies(&mut agent, &asker.ask(Evidence::Esp(packet.clone())), NOW).pop()
        });
        let Some(Ok(Grant { keys: Keys::Esp(keys), .. })) = read(&asker, &reply.unwrap()) else {
            panic!()
        };
        assert_eq!(keys.mac_key.is_some(), access == Access::ReadWrite);
    }
}
