//! Loads the files of the attested mode, and implements `verify-quote`.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use bb_key_sharing::attestation::{Appraisal, Enclave};
use bb_manifest::{PublicKey, SecretKey, Signing, Timestamp};
use bb_tunnel::wire::Notice;
use bb_tunnel::{Publication, PublicationKey, Terms, limits};

use crate::settings::Attested;

#[derive(clap::Args)]
pub struct Verify {
    /// An SGX or TDX quote
    quote: PathBuf,

    /// Intel's collateral for the quote, in dcap-qvl's JSON
    #[arg(long, value_name = "FILE")]
    collateral: PathBuf,

    /// Also check the quote against this file of devices and measurements
    #[arg(long, value_name = "FILE")]
    attestation: Option<PathBuf>,

    /// Verify as of this time, such as 2025-06-25T00:00:00Z [default: now]
    #[arg(long, value_name = "TIME", value_parser = |text: &str| Timestamp::parse(text).ok_or("write it like 2025-06-25T00:00:00Z"))]
    at: Option<Timestamp>,
}

impl Attested {
    /// Loads the terms for admitting clients, if tunnels end here. `signer` signed the bundle.
    pub fn terms(&self, signer: &PublicKey<Signing>) -> Result<Option<Terms>> {
        let (Some(_), Some(url)) = (self.tunnel_listen, &self.functions_url) else {
            return Ok(None);
        };
        let is_web = |url: hyper::Uri| matches!(url.scheme_str(), Some("http" | "https"));
        ensure!(
            url.len() <= 1000 && url.parse().is_ok_and(is_web),
            "write functions_url like https://files.example/functions.published"
        );
        ensure!(self.attest_every.as_secs() >= 1, "attest_every must be a second or more");
        let appraisal = Appraisal::load(&self.attestation).map_err(anyhow::Error::msg)?;
        for device in appraisal.devices() {
            let own = &self.tunnel_address;
            let fits = |ip: &IpAddr| own.iter().any(|own| own.contains(ip) && own.addr() != *ip);
            let name = &device.name;
            ensure!(
                !device.addresses.is_empty() && device.addresses.iter().all(fits),
                "{}: give {name} an address= of its own within tunnel_address",
                self.attestation.display()
            );
        }
        let key = PublicationKey::secret(&SecretKey::load(&self.functions_key)?);
        let unusable = |cause| anyhow!("cannot use {}: {cause}", self.functions.display());
        let bytes = bb_files::read(&self.functions, limits::MAX_PUBLICATION_LEN as u64)?;
        let publication = Publication::open(&bytes, signer).map_err(unusable)?;
        bb_functions::Configuration::open(&publication, &key).map_err(unusable)?;
        let notice = Notice { version: publication.version, url: url.clone(), key };
        Ok(Some(Terms {
            appraisal,
            notice,
            deadlines: publication.deadlines,
            period: self.attest_every,
        }))
    }
}

pub fn verify(given: &Verify) -> Result<String> {
    let max_len = limits::MAX_ADMISSION_LEN as u64;
    let quote = bb_files::read(&given.quote, max_len)?;
    let collateral = bb_files::read_text(&given.collateral, max_len)?;
    let unusable = || format!("{} is refused", given.quote.display());
    let enclave = Enclave::verify(&quote, &collateral, given.at.unwrap_or_else(Timestamp::now))
        .with_context(unusable)?;
    if let Some(path) = &given.attestation {
        let appraisal = Appraisal::load(path).map_err(anyhow::Error::msg)?;
        appraisal.check_enclave(&enclave).with_context(unusable)?;
    }
    let platform = hex::encode(&enclave.platform);
    let measurement = hex::encode(enclave.measurement);
    let debug = if enclave.is_debug { "danger_accept debug\n" } else { "" };
    Ok(format!(
        "# It is genuine. These lines would allow it:\ndevice NAME ppid={platform}\nmeasurement {measurement}\ntcb_status {}\n{debug}",
        enclave.status
    ))
}
