//! The registry's records in one list, and each middlebox's snapshot of its clients in one hash.

use bb_devices::{FleetStore, NewRecords};

use crate::Fleet;

/// Middleboxes write their records and snapshots again once the store has let them go.
const LIFETIME: u64 = 24 * 60 * 60;

/// The records that one command reads or writes, so that none takes long.
const PAGE_LEN: usize = 1000;

/// How many of the list's records have been read, and the last of them as it is stored. Its random nonce
/// tells this list from one that has been made anew.
#[derive(Clone, Default)]
pub struct Cursor(usize, Option<Vec<u8>>);

impl FleetStore for Fleet {
    fn append_records(&self, records: &[String]) -> Option<()> {
        let name = self.name("devices", "records");
        records.chunks(PAGE_LEN).try_for_each(|page| {
            let sealed = Vec::from_iter(page.iter().map(|record| name.seal(record.as_bytes())));
            let mut commands = redis::pipe();
            commands.atomic().cmd("RPUSH").arg(name.as_str()).arg(&sealed);
            commands.cmd("EXPIRE").arg(name.as_str()).arg(LIFETIME).ignore();
            self.server.write::<u64>(&commands, sealed.iter().map(Vec::len).sum()).map(drop)
        })
    }

    fn new_records(&self) -> Option<NewRecords> {
        let (name, mut kept) = (self.name("devices", "records"), self.cursor.lock());
        let mut cursor = kept.clone();
        let mut new = NewRecords { replace_earlier: false, records: Vec::new() };
        loop {
            let known = usize::from(cursor.1.is_some());
            let (first, last) = (cursor.0 - known, cursor.0 + PAGE_LEN - 1);
            let page: Vec<Vec<u8>> = self
                .server
                .read(redis::pipe().cmd("LRANGE").arg(name.as_str()).arg(first).arg(last))?;
            if known > 0 && page.first() != cursor.1.as_ref() {
                (cursor, new) =
                    (Cursor::default(), NewRecords { replace_earlier: true, records: Vec::new() });
                continue;
            }
            let count = page.len() - known;
            cursor = Cursor(cursor.0 + count, page.last().cloned());
            let opened = page.into_iter().skip(known).filter_map(|sealed| name.open(sealed));
            new.records.extend(opened.map(|text| String::from_utf8_lossy(&text).into()));
            if count < PAGE_LEN {
                *kept = cursor;
                return Some(new);
            }
        }
    }

    fn put_snapshot(&self, middlebox: &str, snapshot: &[u8]) {
        let (name, mut commands) = (self.name("devices", "clients"), redis::pipe());
        commands.atomic().cmd("HSET").arg(name.as_str()).arg(middlebox).arg(name.seal(snapshot));
        commands.cmd("EXPIRE").arg(name.as_str()).arg(LIFETIME).ignore();
        self.server.write::<u64>(&commands, snapshot.len());
    }

    fn snapshots(&self) -> Option<Vec<Vec<u8>>> {
        let name = self.name("devices", "clients");
        let sealed: Vec<Vec<u8>> =
            self.server.read(redis::pipe().cmd("HVALS").arg(name.as_str()))?;
        Some(sealed.into_iter().filter_map(|sealed| Some(name.open(sealed)?.to_vec())).collect())
    }
}
