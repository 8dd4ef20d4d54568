//! Finds the texts in what a user names: a file, a folder or a tar archive, gzipped or not.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use bb_files::FileError;
use flate2::read::MultiGzDecoder;

use crate::limits;

const TAR_MAGIC_AT: usize = 257;

/// The names of the lists in a folder. They say nothing of a list, so its folder names its category.
pub const LIST_NAMES: [&str; 3] = ["domains", "urls", "hosts"];

const USAGE: &str = "usage";

/// A file that a rule names.
#[derive(Clone, Copy)]
pub enum Attachment {
    Script,
    /// A dataset, or a list of hashes.
    Data,
}

/// Gives the text of the [`Attachment`] with a name, if there is one.
pub type Attachments<'a> = &'a dyn Fn(&str, Attachment) -> Result<Option<String>, String>;

/// The texts under one path. Those of an archive are named as if it were a folder.
#[derive(Default)]
pub struct Source {
    pub rules: BTreeMap<PathBuf, String>,
    pub configs: BTreeMap<PathBuf, String>,
    /// Whether the texts were found in a folder or an archive.
    pub is_tree: bool,
    /// The files and links there that are not read.
    pub skipped: Vec<PathBuf>,
    /// An archive's other files, which its rules may name.
    packed: BTreeMap<PathBuf, Vec<u8>>,
    /// UT1's `usage` files, which say whether the lists beside them are for blocking.
    usages: BTreeMap<PathBuf, String>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let mut source = Self::default();
        let failed = |cause| FileError::new("read", path, cause);
        if path.is_dir() {
            source.is_tree = true;
            source.add_folder(path, limits::MAX_FOLDER_DEPTH)?;
        } else {
            let bytes = unzip(bb_files::read(path, limits::MAX_FILE_LEN)?).map_err(failed)?;
            if bytes.get(TAR_MAGIC_AT..).is_some_and(|rest| rest.starts_with(b"ustar")) {
                source.is_tree = true;
                source.add_archive(path, &bytes).map_err(failed)?;
            } else {
                source.rules.insert(path.into(), decode(&bytes).map_err(failed)?);
                let usage = path.with_file_name(USAGE);
                if LIST_NAMES.iter().any(|name| path.ends_with(name)) && usage.is_file() {
                    source.usages.insert(usage.clone(), read_text(&usage)?);
                }
            }
        }
        source.skipped.sort();
        if source.rules.is_empty() {
            let cause = "it holds no .rules file, and no list named domains, urls or hosts; name the files themselves";
            return Err(failed(io::Error::other(cause)));
        }
        Ok(source)
    }

    /// The text of the `usage` file beside `list`.
    pub fn usage_of(&self, list: &Path) -> Option<&str> {
        self.usages.get(&list.with_file_name(USAGE)).map(String::as_str)
    }

    /// The text of the file that a rule in `file` calls `name`, if there is one.
    pub fn attachment(
        &self,
        file: &Path,
        name: &str,
        kind: Attachment,
    ) -> Result<Option<String>, String> {
        // Rules are often downloaded, and must not read other files into a bundle or a message.
        let is_plain = |part: Component<'_>| matches!(part, Component::Normal(own) if !own.as_encoded_bytes().starts_with(b"."));
        let path = file.with_file_name(name);
        let is_below = Path::new(name).components().all(is_plain)
            && real_path(&path).starts_with(real_path(file.with_file_name(".")));
        let limit = match kind {
            Attachment::Script if is_below && name.ends_with(".lua") => limits::MAX_SCRIPT_LEN,
            Attachment::Script => {
                return Err(
                    "a script must be a .lua file in its rule file's folder, or below it".into()
                );
            }
            Attachment::Data if is_below => limits::MAX_FILE_LEN,
            Attachment::Data => {
                return Err(format!(
                    "put {name:?} in its rule file's folder or below it, and name it from there"
                ));
            }
        };
        let bytes = match self.packed.get(&path) {
            Some(bytes) => bytes.clone(),
            None if !path.exists() => return Ok(None),
            None => bb_files::read(&path, limit).map_err(|error| error.to_string())?,
        };
        decode(&bytes).map(Some).map_err(|cause| FileError::new("read", &path, cause).to_string())
    }

    /// Where a file of a folder or an archive belongs, if it is wanted.
    fn texts_for(&mut self, path: &Path) -> Option<&mut BTreeMap<PathBuf, String>> {
        match path.file_name()?.to_string_lossy().to_ascii_lowercase().as_str() {
            hidden if hidden.starts_with('.') => None,
            "classification.config" | "threshold.config" | "threshold.conf" => {
                Some(&mut self.configs)
            }
            USAGE => Some(&mut self.usages),
            name if name.ends_with(".rules")
                || LIST_NAMES.contains(&name.trim_end_matches(".txt")) =>
            {
                Some(&mut self.rules)
            }
            _ => None,
        }
    }

    fn add_folder(&mut self, folder: &Path, depth: usize) -> Result<(), FileError> {
        let failed = |cause| FileError::new("read", folder, cause);
        for entry in std::fs::read_dir(folder).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let path = entry.path();
            // UT1 has links between its folders, which would load a list twice.
            if entry.file_type().map_err(failed)?.is_dir() {
                if depth > 0 && !entry.file_name().as_encoded_bytes().starts_with(b".") {
                    self.add_folder(&path, depth - 1)?;
                } else {
                    self.skipped.push(path);
                }
            } else if let Some(texts) = self.texts_for(&path) {
                texts.insert(path.clone(), read_text(&path)?);
            } else if !is_script(&path) {
                self.skipped.push(path);
            }
        }
        Ok(())
    }

    fn add_archive(&mut self, archive: &Path, bytes: &[u8]) -> io::Result<()> {
        for entry in tar::Archive::new(bytes).entries()? {
            let mut entry = entry?;
            let inner = entry.path()?;
            let inner = inner.components().filter(|part| matches!(part, Component::Normal(_)));
            let path: PathBuf = archive.components().chain(inner).collect();
            let kind = entry.header().entry_type();
            let mut bytes = Vec::new();
            // A sparse entry can be far longer than its archive.
            if kind.is_file() {
                entry.read_to_end(&mut bytes)?;
            }
            if let Some(texts) = self.texts_for(&path).filter(|_| kind.is_file()) {
                let text = decode(&bytes).map_err(|cause| FileError::new("read", &path, cause))?;
                texts.insert(path, text);
            } else if !kind.is_dir() {
                self.packed.extend(kind.is_file().then(|| (path.clone(), bytes)));
                self.skipped.extend((!is_script(&path)).then_some(path));
            }
        }
        Ok(())
    }
}

fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "lua")
}

/// `path` with links and `..` resolved as far as it exists, so that two names of one file are equal.
/// That holds for a file in an archive too.
pub fn real_path(path: impl AsRef<Path>) -> PathBuf {
    let path = path.as_ref();
    let resolve =
        |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.into())
}

pub fn read_text(path: &Path) -> Result<String, FileError> {
    decode(&bb_files::read(path, limits::MAX_FILE_LEN)?)
        .map_err(|cause| FileError::new("read", path, cause))
}

fn unzip(bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return Ok(bytes);
    }
    let mut unzipped = Vec::new();
    let read =
        MultiGzDecoder::new(&bytes[..]).take(limits::MAX_FILE_LEN + 1).read_to_end(&mut unzipped);
    match read {
        Ok(len) if len as u64 <= limits::MAX_FILE_LEN => Ok(unzipped),
        Ok(_) => Err(io::Error::other(
            "it unpacks to over 1 GiB; unpack it, and name the files that you need",
        )),
        Err(_) => Err(io::Error::other("it is damaged or cut short; download it again")),
    }
}

fn decode(bytes: &[u8]) -> io::Result<String> {
    let text = bb_files::decode_text(bytes).map_err(|cause| match cause {
        bb_files::TextError::Binary => io::Error::other(
            "it is not text or a .tar.gz, or is UTF-16 with no byte-order mark; unpack it, or save it as UTF-8",
        ),
        cause => io::Error::other(cause),
    })?;
    if bb_files::holds_secret(&text) {
        return Err(io::Error::other(
            "it holds a secret key, not rules; name only the rules' files",
        ));
    }
    Ok(text)
}
