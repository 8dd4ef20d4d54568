//! zip, which Office's and OpenDocument's files are too, tar and gzip.

use bb_manifest::Unopened;
use flate2::bufread::MultiGzDecoder;
use zip::ZipArchive;
use zip::result::ZipError;

use super::{Extractor, Outcome};
use crate::Spool;

/// The name of the stream in which Office keeps an encrypted file, in UTF-16.
const ENCRYPTED_PACKAGE: &[u8] = b"E\0n\0c\0r\0y\0p\0t\0e\0d\0P\0a\0c\0k\0a\0g\0e\0";

impl Extractor {
    pub(super) fn zip(&mut self, data: &Spool) -> Outcome {
        let Ok(mut archive) = ZipArchive::new(data.reader()) else { return self.cut_zip(data) };
        for nth in 0..archive.len() {
            match archive.by_index(nth) {
                Ok(entry) => {
                    self.name(entry.name_raw());
                    self.inflate(entry)?;
                }
                Err(error) => self.note(Err(cause(&error)))?,
            }
        }
        Ok(())
    }

    /// Opens the entries of a zip whose index is missing, as it is after a cut.
    fn cut_zip(&mut self, data: &Spool) -> Outcome {
        let mut reader = data.reader();
        while let Ok(Some(entry)) = zip::read::read_zipfile_from_stream(&mut reader) {
            self.inflate(entry)?;
            // Dropping an entry reads it to its end, which must not go on for a second bomb.
            (self.inflation > 0).then_some(()).ok_or(Unopened::TooLarge)?;
        }
        Err(Unopened::Damaged)
    }

    pub(super) fn tar(&mut self, data: &Spool) -> Outcome {
        for entry in tar::Archive::new(data.reader()).entries_with_seek()? {
            let entry = entry?;
            self.name(&entry.path_bytes());
            self.inflate(entry)?;
        }
        Ok(())
    }

    pub(super) fn gzip(&mut self, data: &Spool) -> Outcome {
        self.inflate(MultiGzDecoder::new(data.reader()))
    }

    pub(super) fn compound(&mut self, data: &Spool) -> Outcome {
        self.strings(data)?;
        data.try_for_each(|part| match memchr::memmem::find(part, ENCRYPTED_PACKAGE) {
            Some(_) => Err(Unopened::Encrypted),
            None => Ok(()),
        })
    }

    fn name(&mut self, name: &[u8]) {
        self.text.push(name);
        self.text.end_value();
    }
}

fn cause(error: &ZipError) -> Unopened {
    match error {
        ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED) | ZipError::InvalidPassword => {
            Unopened::Encrypted
        }
        ZipError::UnsupportedArchive(why) if why.contains("AES") => Unopened::Encrypted,
        ZipError::UnsupportedArchive(_) | ZipError::CompressionMethodNotSupported(_) => {
            Unopened::UnknownFormat
        }
        _ => Unopened::Damaged,
    }
}
