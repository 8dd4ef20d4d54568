use bb_manifest::Timestamp;
use dcap_qvl::verify::QuoteVerifier;

use super::{Measurement, Rejection, sha256};

/// The contents of a verified SGX or TDX quote.
#[derive(Debug)]
#[non_exhaustive]
pub struct Enclave {
    /// SGX's `MRENCLAVE`, or the SHA-256 hash of TDX's `MRTD` and four `RTMR`s.
    pub measurement: Measurement,
    /// The platform's `PPID`.
    pub platform: Vec<u8>,
    /// Whether the enclave is in debug mode, in which its host can read its memory.
    pub is_debug: bool,
    /// The platform's TCB status, such as `UpToDate`.
    pub status: String,
    /// The report data, which the enclave chooses.
    pub data: [u8; 64],
}

impl Enclave {
    /// Verifies a quote against Intel's root, with collateral in JSON. It applies no policy.
    pub fn verify(quote: &[u8], collateral: &str, now: Timestamp) -> Result<Self, Rejection> {
        let invalid = |cause: String| {
            Rejection::Invalid(cause.chars().take(200).flat_map(char::escape_debug).collect())
        };
        let collateral = serde_json::from_str(collateral)
            .map_err(|cause| invalid(format!("its collateral cannot be read: {cause}")))?;
        let verified =
            QuoteVerifier::new_prod().allow_debug(true).verify(quote, &collateral, now.0);
        let verified = verified.map_err(|cause| invalid(format!("{cause:#}")))?;
        let (measurement, is_debug, data) =
            match (verified.report.as_sgx(), verified.report.as_td10()) {
                (Some(sgx), _) => (sgx.mr_enclave, sgx.attributes[0] & 2 != 0, sgx.report_data),
                (_, Some(td)) => (
                    sha256(&[&td.mr_td, &td.rt_mr0, &td.rt_mr1, &td.rt_mr2, &td.rt_mr3]),
                    td.td_attributes[0] & 1 != 0,
                    td.report_data,
                ),
                _ => return Err(invalid("it is of another kind".into())),
            };
        Ok(Self { measurement, platform: verified.ppid, is_debug, status: verified.status, data })
    }
}
