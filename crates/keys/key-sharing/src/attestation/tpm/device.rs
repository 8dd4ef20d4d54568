//! The few commands that a launcher gives a TPM.

use std::io::{self, Read, Write};

use bb_bytes::vector;

use super::{
    ATTESTATION, ENDORSEMENT, FIRST_RESETTABLE, POINT_LEN, SHA256, point, replay, selection, sized,
};
use crate::attestation::{Attester, Challenge, Identity, Measurement, Quote, qualifier};

const CREATE_PRIMARY: u32 = 0x131;
const ACTIVATE_CREDENTIAL: u32 = 0x147;
const NV_READ: u32 = 0x14e;
const POLICY_SECRET: u32 = 0x151;
const QUOTE: u32 = 0x158;
const FLUSH_CONTEXT: u32 = 0x165;
const NV_READ_PUBLIC: u32 = 0x169;
const START_AUTH_SESSION: u32 = 0x176;
const PCR_READ: u32 = 0x17e;
const PCR_EXTEND: u32 = 0x182;

const NULL: u32 = 0x4000_0007;
const PASSWORD: u32 = 0x4000_0009;
const ENDORSEMENT_HIERARCHY: u32 = 0x4000_000b;
const ENDORSEMENT_CERTIFICATE: u32 = 0x01c0_000a;

/// Response codes that ask for the command to be sent again.
const TRY_AGAIN: [u32; 3] = [0x908, 0x90a, 0x922];
const HEADER_LEN: usize = 10;
const MAX_RESPONSE_LEN: usize = 4096;

/// A TPM's device, or a simulator's socket.
pub struct Tpm<T>(pub T);

/// A TPM that has measured a program into one of its PCRs.
pub struct Measured<T> {
    tpm: Tpm<T>,
    pcr: u8,
    log: Vec<Measurement>,
}

fn malformed() -> io::Error {
    io::Error::other("the TPM's answer is malformed")
}

impl<T: Read + Write + Send> Tpm<T> {
    /// Returns the public endorsement key, and the maker's certificate for it if there is one.
    pub fn endorsement(&mut self) -> io::Result<(Vec<u8>, Option<Vec<u8>>)> {
        let point = self.with_key(ENDORSEMENT, |_, _, point| Ok(point))?;
        Ok((point, self.certificate().ok()))
    }

    /// Extends `pcr` with `program`, unless that is already the last entry of `log`, the PCR's
    /// history. `record` is called first, to save the new log.
    pub fn measure(
        mut self,
        pcr: u8,
        mut log: Vec<Measurement>,
        program: Measurement,
        record: impl FnOnce(&[Measurement]) -> io::Result<()>,
    ) -> io::Result<Measured<T>> {
        if pcr >= FIRST_RESETTABLE {
            return Err(io::Error::other("that PCR can be reset; choose one below 16"));
        }
        let value = self.command(PCR_READ, &[], &[], &selection(pcr))?;
        // A start may have failed between the record and the measurement.
        let len = (log.len().saturating_sub(1)..=log.len())
            .find(|&len| value.ends_with(&replay(&log[..len])));
        log.truncate(len.ok_or_else(|| {
            io::Error::other(format!("something else has used the PCR {pcr}; choose another"))
        })?);
        if log.last() != Some(&program) {
            log.push(program);
            record(&log)?;
            let digests = [&[0, 0, 0, 1][..], &SHA256, &program].concat();
            self.command(PCR_EXTEND, &[pcr.into()], &[PASSWORD], &digests)?;
        }
        Ok(Measured { tpm: self, pcr, log })
    }

    fn certificate(&mut self) -> io::Result<Vec<u8>> {
        let public = self.command(NV_READ_PUBLIC, &[ENDORSEMENT_CERTIFICATE], &[], &[])?;
        let len = vector(&mut &public[..], 2)
            .and_then(<[u8]>::last_chunk)
            .map(|len| u16::from_be_bytes(*len));
        let (len, mut bytes) = (len.ok_or_else(malformed)?, Vec::new());
        for offset in (0..len).step_by(512) {
            let place = [(len - offset).min(512), offset].map(u16::to_be_bytes);
            let handles = [ENDORSEMENT_CERTIFICATE; 2];
            let part = self.command(NV_READ, &handles, &[PASSWORD], place.as_flattened())?;
            let data = part.get(4..).and_then(|mut rest| vector(&mut rest, 2));
            bytes.extend(data.ok_or_else(malformed)?);
        }
        Ok(bytes)
    }

    /// Derives a key, which is the same each time, and gives `work` its handle and its point.
    fn with_key<R>(
        &mut self,
        template: &[u8],
        work: impl FnOnce(&mut Self, u32, Vec<u8>) -> io::Result<R>,
    ) -> io::Result<R> {
        let public = sized(&[template, &point(&[0; POINT_LEN])].concat());
        let parameters = [&sized(&[0; 4]), &public[..], &[0; 6]].concat();
        let made =
            self.command(CREATE_PRIMARY, &[ENDORSEMENT_HIERARCHY], &[PASSWORD], &parameters)?;
        let point =
            made.get(8..).and_then(|mut rest| pair(vector(&mut rest, 2)?.strip_prefix(template)?));
        self.with_handle(&made, |tpm, handle| work(tpm, handle, point.ok_or_else(malformed)?))
    }

    fn with_handle<R>(
        &mut self,
        answer: &[u8],
        work: impl FnOnce(&mut Self, u32) -> io::Result<R>,
    ) -> io::Result<R> {
        let handle = answer.first_chunk().ok_or_else(malformed)?;
        let result = work(self, u32::from_be_bytes(*handle));
        self.command(FLUSH_CONTEXT, &[], &[], handle).and(result)
    }

    /// Decrypts the secret in a credential made for the endorsement and attestation keys.
    fn activate(&mut self, attestation: u32, credential: &[u8]) -> io::Result<Vec<u8>> {
        // No salt, a policy session, no cipher.
        let options =
            [&sized(&bb_manifest::random::<16>())[..], &[0, 0, 1, 0, 0x10], &SHA256].concat();
        self.with_key(ENDORSEMENT, |tpm, endorsement, _| {
            let session = tpm.command(START_AUTH_SESSION, &[NULL; 2], &[], &options)?;
            tpm.with_handle(&session, |tpm, session| {
                let handles = [ENDORSEMENT_HIERARCHY, session];
                tpm.command(POLICY_SECRET, &handles, &[PASSWORD], &[0; 10])?;
                let keys = [attestation, endorsement];
                let answer =
                    tpm.command(ACTIVATE_CREDENTIAL, &keys, &[PASSWORD, session], credential)?;
                let mut rest = answer.get(4..).ok_or_else(malformed)?;
                vector(&mut rest, 2).map(Vec::from).ok_or_else(malformed)
            })
        })
    }

    /// Runs a command, and returns the response's body. Sessions have no password, and stay open.
    fn command(
        &mut self,
        code: u32,
        handles: &[u32],
        sessions: &[u32],
        parameters: &[u8],
    ) -> io::Result<Vec<u8>> {
        let mut body =
            Vec::from_iter([code].iter().chain(handles).flat_map(|word| word.to_be_bytes()));
        if !sessions.is_empty() {
            body.extend((9 * sessions.len() as u32).to_be_bytes());
            for session in sessions {
                body.extend([&session.to_be_bytes()[..], &[0, 0, 1, 0, 0]].concat());
            }
        }
        let len = (6 + body.len() + parameters.len()) as u32;
        let tag = [0x80, 1 + u8::from(!sessions.is_empty())];
        let command = [&tag[..], &len.to_be_bytes(), &body, parameters].concat();
        for _ in 0..16 {
            self.0.write_all(&command)?;
            let (mut answer, mut len) = (vec![0; MAX_RESPONSE_LEN], 0);
            let word = |answer: &[u8], at: usize| {
                u32::from_be_bytes([0, 1, 2, 3].map(|nth| answer[at + nth]))
            };
            while len < HEADER_LEN || len < word(&answer, 2) as usize {
                len += Some(self.0.read(&mut answer[len..])?)
                    .filter(|&more| more > 0)
                    .ok_or_else(malformed)?;
            }
            match word(&answer, 6) {
                0 => return Ok(answer[HEADER_LEN..len].into()),
                fault if TRY_AGAIN.contains(&fault) => {}
                fault => {
                    return Err(io::Error::other(format!(
                        "the TPM's command {code:#x} has failed with {fault:#x}"
                    )));
                }
            }
        }
        Err(io::Error::other("the TPM stays busy"))
    }
}

/// Reads two `TPM2B` numbers, and pads each to 32 bytes.
fn pair(mut input: &[u8]) -> Option<Vec<u8>> {
    let mut next = || {
        let number = vector(&mut input, 2)?;
        Some([&vec![0; 32_usize.checked_sub(number.len())?], number].concat())
    };
    Some([next()?, next()?].concat())
}

impl<T: Read + Write + Send> Attester for Measured<T> {
    fn identity(&mut self) -> io::Result<Identity> {
        let [endorsement, attestation] =
            [ENDORSEMENT, ATTESTATION].map(|key| self.tpm.with_key(key, |_, _, point| Ok(point)));
        Ok(Identity::Tpm { endorsement: endorsement?, attestation: attestation? })
    }

    fn quote(&mut self, challenge: &Challenge, binding: &[u8]) -> io::Result<Quote> {
        let Challenge::Credential(credential) = challenge else {
            return Err(io::Error::other("the challenge is not for a TPM"));
        };
        let answer = self.tpm.with_key(ATTESTATION, |tpm, key, _| {
            let data = sized(&qualifier(&tpm.activate(key, credential)?, binding));
            // The key's own scheme.
            let parameters = [&data[..], &[0, 0x10], &selection(self.pcr)].concat();
            tpm.command(QUOTE, &[key], &[PASSWORD], &parameters)
        })?;
        let mut rest = answer.get(4..).unwrap_or_default();
        let parts = vector(&mut rest, 2).zip(rest.get(4..).and_then(pair));
        let (statement, signature) = parts.ok_or_else(malformed)?;
        Ok(Quote::Tpm { statement: statement.into(), signature, log: self.log.clone() })
    }
}
