//! The verifier's policy: which devices are enrolled, and which programs they may run.

use std::net::IpAddr;
use std::path::Path;

use bb_files::words::{self, Setting, unknown};
use bb_manifest::Timestamp;
use x509_parser::pem::Pem;

use super::tpm::verifier;
use super::{Challenge, Enclave, Identity, Measurement, Quote, Rejection, qualifier};

const MAX_FILE_LEN: u64 = 256 << 20;

const LIKE_ADDRESSES: &str = "write it like 10.200.0.2 or 10.200.0.2,fd00::2";

/// The TCB statuses that dcap-qvl does not reject by itself.
const STATUSES: [&str; 8] = [
    "UpToDate",
    "SWHardeningNeeded",
    "ConfigurationNeeded",
    "ConfigurationAndSWHardeningNeeded",
    "OutOfDate",
    "OutOfDateConfigurationNeeded",
    "TDRelaunchAdvised",
    "TDRelaunchAdvisedConfigurationNeeded",
];

/// The enrolled devices and allowed measurements, from a file. The default rejects everything.
#[derive(Default)]
pub struct Appraisal {
    devices: Vec<Device>,
    measurements: Vec<Measurement>,
    /// The TCB statuses that are accepted besides `UpToDate`.
    statuses: Vec<String>,
    makers: Vec<Pem>,
    accepts_simulated: bool,
    accepts_debug: bool,
}

/// An enrolled device.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    /// The device's name in the log.
    pub name: String,
    /// The device's addresses inside a tunnel.
    pub addresses: Vec<IpAddr>,
    /// Whether the device is an enclave platform, or a TPM certified by a trusted maker.
    pub is_hardware: bool,
    /// A TPM's public endorsement key, or an enclave platform's `PPID`.
    key: Vec<u8>,
    is_enclave: bool,
}

/// A challenge that awaits its quote.
#[derive(Clone)]
pub struct Pending {
    nonce: [u8; 32],
    identity: Identity,
}

/// What a quote has proved.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attested {
    /// The device that the program runs on.
    pub device: Device,
    /// The measurements of all programs launched on the device, ending with the running one.
    pub measurements: Vec<Measurement>,
}

impl Device {
    /// Whether the device is an SGX or TDX platform.
    pub fn is_enclave(&self) -> bool {
        self.is_enclave
    }

    /// Describes the device's root of trust, for display.
    pub fn root_of_trust(&self) -> &'static str {
        match (self.is_enclave, self.is_hardware) {
            (true, _) => "Intel's SGX or TDX",
            (_, true) => "a TPM that its maker has certified",
            _ => "a simulated or uncertified TPM",
        }
    }
}

impl Appraisal {
    /// Reads an appraisal file. An error names the line.
    pub fn load(path: &Path) -> Result<Self, String> {
        let text = bb_files::read_text(path, MAX_FILE_LEN).map_err(|cause| cause.to_string())?;
        Self::read(&text, &path.with_file_name(""))
            .map_err(|cause| format!("{}:{cause}", path.display()))
    }

    /// Parses the text of an appraisal file. Paths in it are relative to `folder`.
    pub fn read(text: &str, folder: &Path) -> Result<Self, String> {
        let mut appraisal = Self::default();
        let mut taken = std::collections::HashSet::new();
        for (number, line) in (1..).zip(text.lines()) {
            let known = appraisal.devices.len();
            let fault = |cause: &str| format!("{number}: {cause}");
            appraisal
                .statement(&words::split(line).map_err(fault)?, folder)
                .map_err(|cause| fault(&cause))?;
            let mut identifiers = appraisal.devices[known..].iter().flat_map(|new| {
                let addresses = new.addresses.iter().map(IpAddr::to_string);
                [new.name.clone(), hex::encode(&new.key)].into_iter().chain(addresses)
            });
            if let Some(twice) = identifiers.find(|identifier| !taken.insert(identifier.clone())) {
                return Err(fault(&format!("another device has {twice} already")));
            }
        }
        Ok(appraisal)
    }

    /// The enrolled devices.
    pub fn devices(&self) -> &[Device] {
        &self.devices
    }

    /// Makes a challenge for an enrolled device, and the state that [`Self::verify`] needs.
    pub fn challenge(&self, identity: Identity) -> Result<(Challenge, Pending), Rejection> {
        let nonce = bb_manifest::random();
        let challenge = match &identity {
            Identity::Enclave if self.devices.iter().any(Device::is_enclave) => {
                Challenge::Nonce(nonce)
            }
            Identity::Enclave => return Err(Rejection::NotEnrolled),
            Identity::Tpm { endorsement, attestation } => {
                self.device(endorsement, false)?;
                let credential = verifier::credential(endorsement, attestation, &nonce);
                let invalid = || Rejection::Invalid("its keys are not on P-256".into());
                Challenge::Credential(credential.ok_or_else(invalid)?)
            }
        };
        Ok((challenge, Pending { nonce, identity }))
    }

    /// Checks that `quote` answers the challenge, carries `binding`, and shows an allowed program.
    pub fn verify(
        &self,
        pending: Pending,
        quote: &Quote,
        binding: &[u8],
        now: Timestamp,
    ) -> Result<Attested, Rejection> {
        let qualifier = qualifier(&pending.nonce, binding);
        let attested = match (&pending.identity, quote) {
            (
                Identity::Tpm { endorsement, attestation },
                Quote::Tpm { statement, signature, log },
            ) => {
                verifier::check_quote(attestation, [statement, signature], log, &qualifier)?;
                Attested {
                    device: self.device(endorsement, false)?.clone(),
                    measurements: log.clone(),
                }
            }
            (Identity::Enclave, Quote::Dcap(quote, collateral)) => {
                let enclave = Enclave::verify(quote, collateral, now)?;
                enclave.data.starts_with(&qualifier).then_some(()).ok_or(Rejection::Unbound)?;
                self.check_enclave(&enclave)?
            }
            _ => return Err(Rejection::Invalid("it is of another kind than its device".into())),
        };
        self.check(&attested).map(|()| attested)
    }

    /// Checks a verified enclave's device, measurement, status and mode, but not its report data.
    pub fn check_enclave(&self, enclave: &Enclave) -> Result<Attested, Rejection> {
        if enclave.is_debug && !self.accepts_debug {
            return Err(Rejection::Debug);
        } else if enclave.status != STATUSES[0] && !self.statuses.contains(&enclave.status) {
            return Err(Rejection::Status(enclave.status.clone()));
        }
        let attested = Attested {
            device: self.device(&enclave.platform, true)?.clone(),
            measurements: vec![enclave.measurement],
        };
        self.check(&attested).map(|()| attested)
    }

    /// Checks that an earlier attestation is still allowed. Every measurement in the log must be,
    /// since an earlier program could have kept its access to the TPM.
    pub fn check(&self, Attested { device, measurements }: &Attested) -> Result<(), Rejection> {
        if self.device(&device.key, device.is_enclave)? != device {
            return Err(Rejection::NotEnrolled);
        }
        let unknown = measurements.iter().find(|each| !self.measurements.contains(each));
        unknown.map_or(Ok(()), |other| Err(Rejection::Measurement(*other)))
    }

    fn device(&self, key: &[u8], is_enclave: bool) -> Result<&Device, Rejection> {
        let device =
            self.devices.iter().find(|device| device.key == key && device.is_enclave == is_enclave);
        Some(device.ok_or(Rejection::NotEnrolled)?)
            .filter(|device| device.is_hardware || self.accepts_simulated)
            .ok_or(Rejection::Simulated)
    }

    fn statement(&mut self, words: &[String], folder: &Path) -> Result<(), String> {
        match &Vec::from_iter(words.iter().map(String::as_str))[..] {
            [] => {}
            ["device", name, ..] => self.add_device(name, &words[2..])?,
            ["measurement", digits] => {
                self.measurements.push(bytes(digits, 32)?.try_into().unwrap_or_default())
            }
            ["tcb_status", status] if STATUSES.contains(status) => {
                self.statuses.push((*status).into())
            }
            ["tcb_status", other] => return Err(unknown("status", other, &STATUSES)),
            ["tpm_ca", file] => {
                let text = bb_files::read_text(&folder.join(file), MAX_FILE_LEN)
                    .map_err(|cause| cause.to_string())?;
                let blocks = Pem::iter_from_buffer(text.as_bytes()).flatten();
                let found = Vec::from_iter(blocks.filter(|pem| pem.parse_x509().is_ok()));
                if found.is_empty() {
                    return Err("it has no certificate in PEM".into());
                }
                self.makers.extend(found);
            }
            ["danger_accept", "simulated"] => self.accepts_simulated = true,
            ["danger_accept", "debug"] => self.accepts_debug = true,
            ["danger_accept", ..] => {
                return Err("write `danger_accept simulated` or `danger_accept debug`".into());
            }
            [known @ ("device" | "measurement" | "tcb_status" | "tpm_ca"), ..] => {
                return Err(format!("`{known}` takes one word after it"));
            }
            [other, ..] => {
                let known = ["device", "measurement", "tcb_status", "tpm_ca", "danger_accept"];
                return Err(unknown("statement", other, &known));
            }
        }
        Ok(())
    }

    fn add_device(&mut self, name: &str, settings: &[String]) -> Result<(), String> {
        let mut device = Device { name: words::name(name)?, ..Device::default() };
        let mut certificate = Vec::new();
        Setting::each(settings, &["tpm", "certificate", "ppid", "address"], |setting| {
            match (setting.key, setting.plain_value()?) {
                ("tpm", digits) => (device.key, device.is_enclave) = (bytes(digits, 64)?, false),
                ("ppid", digits) => (device.key, device.is_enclave) = (bytes(digits, 16)?, true),
                ("certificate", digits) => certificate = bytes(digits, digits.len() / 2)?,
                (_, list) => {
                    device.addresses = words::list(list, str::parse).or(Err(LIKE_ADDRESSES))?
                }
            }
            Ok(())
        })?;
        if device.key.is_empty() {
            return Err("give its tpm= or its ppid=; `bb-launch identity` prints the line".into());
        }
        device.is_hardware = device.is_enclave || self.is_certified(&device.key, &certificate);
        self.devices.push(device);
        Ok(())
    }

    /// Whether a trusted maker has certified `point`. Certificates from swtpm do not count.
    fn is_certified(&self, point: &[u8], certificate: &[u8]) -> bool {
        let Ok((_, certificate)) = x509_parser::parse_x509_certificate(certificate) else {
            return false;
        };
        let has_signed = |maker: &Pem| {
            let maker = maker.parse_x509();
            maker.is_ok_and(|maker| certificate.verify_signature(Some(maker.public_key())).is_ok())
        };
        certificate.public_key().subject_public_key.data.strip_prefix(&[4]) == Some(point)
            && !certificate.issuer().to_string().contains("swtpm")
            && self.makers.iter().any(has_signed)
    }
}

fn bytes(digits: &str, len: usize) -> Result<Vec<u8>, String> {
    let bytes = hex::decode(digits).ok().filter(|bytes| bytes.len() == len);
    bytes.ok_or_else(|| format!("write {} hexadecimal digits", 2 * len))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, CertifiedIssuer, DnType, KeyPair};

    use super::*;

    #[test]
    fn only_a_trusted_makers_certificate_for_its_own_key_makes_a_tpm_hardware() {
        let maker = |name: &str| {
            let mut parameters = CertificateParams::default();
            parameters.distinguished_name.push(DnType::CommonName, name);
            CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
        };
        let [trusted, simulator, other] = ["maker", "swtpm-localca", "maker"].map(maker);
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("ca"), trusted.pem() + &simulator.pem()).unwrap();
        let [key, stranger] =
            [(); 2].map(|()| KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap());
        for (certified, issuer, is_hardware) in [
            (&key, &trusted, true),
            (&stranger, &trusted, false),
            (&key, &simulator, false),
            (&key, &other, false),
        ] {
            let signed = CertificateParams::default().signed_by(certified, issuer).unwrap();
            let certificate = hex::encode(signed.der());
            let point = &key.public_key_raw()[1..];
            let text =
                format!("tpm_ca ca\ndevice a tpm={} certificate={certificate}", hex::encode(point));
            let identity = Identity::Tpm { endorsement: point.into(), attestation: point.into() };
            let refusal = Appraisal::read(&text, folder.path()).unwrap().challenge(identity).err();
            assert_eq!(refusal, (!is_hardware).then_some(Rejection::Simulated));
        }
    }

    #[test]
    fn an_enclave_needs_its_measurement_its_status_and_no_debugging() {
        let text = format!("device a ppid={}\nmeasurement {}", "01".repeat(16), "02".repeat(32));
        let check_enclave = |measurement, status: &str, is_debug| {
            let enclave = Enclave {
                measurement: [measurement; 32],
                platform: vec![1; 16],
                is_debug,
                status: status.into(),
                data: [0; 64],
            };
            Appraisal::read(&text, "".as_ref()).unwrap().check_enclave(&enclave).err()
        };
        assert_eq!(check_enclave(2, "UpToDate", false), None);
        assert_eq!(check_enclave(3, "UpToDate", false), Some(Rejection::Measurement([3; 32])));
        let outdated = Rejection::Status("OutOfDate".into());
        assert_eq!(check_enclave(2, "OutOfDate", false), Some(outdated));
        assert_eq!(check_enclave(2, "UpToDate", true), Some(Rejection::Debug));
    }
}
