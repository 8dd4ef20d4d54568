//! The options of a `shared-keys` line.

use std::path::Path;

use bb_files::words::{self, Setting, yes_or_no};

use crate::Files;

const MAX_FILE_LEN: u64 = 1 << 20;
const MAX_REWRITES: usize = 256;
const MAX_ADDRESS_LEN: usize = 2000;

/// What a `shared-keys` line does with a connection, besides running the rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sharing {
    /// Whether a connection that gets no working keys is blocked. By default it is, if the rules are enforced.
    pub blocks_unkeyed: Option<bool>,
    /// Whether a connection whose start was missed is inspected from where it is.
    pub takes_running: bool,
    /// Pairs of a text and its replacement, which has the same length.
    pub rewrites: Vec<[String; 2]>,
    /// What a blocked client is sent, in place of a reset.
    pub reply: Option<Reply>,
    /// Whether records may be rewritten under an AEAD cipher, which uses a nonce twice.
    pub reseals_aead: bool,
}

/// What takes the place of a blocked response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// A page that says the response was blocked.
    Page,
    /// A redirect to this address.
    Redirect(String),
}

impl Sharing {
    pub(crate) const KEYS: [&str; 5] = ["unkeyed", "running", "rewrite", "reply", "danger_reseal"];

    pub(crate) fn set(
        &mut self,
        setting: &Setting<'_>,
        folder: &Path,
        files: Files<'_>,
    ) -> Result<(), String> {
        let is_address = |text: &str| {
            ["http://", "https://"].iter().any(|scheme| text.starts_with(scheme))
                && text.len() <= MAX_ADDRESS_LEN
                && text.bytes().all(|byte| byte.is_ascii_graphic())
        };
        match (setting.key, setting.plain_value()?) {
            ("unkeyed", choice @ ("block" | "log")) => {
                self.blocks_unkeyed = Some(choice == "block")
            }
            ("unkeyed", _) => return Err("write block or log".into()),
            ("running", answer) => self.takes_running = yes_or_no(answer)?,
            ("rewrite", file) => self.rewrites = rewrites(&folder.join(file), files)?,
            ("reply", "page") => self.reply = Some(Reply::Page),
            ("reply", address) if is_address(address) => {
                self.reply = Some(Reply::Redirect(address.into()))
            }
            ("reply", _) => {
                return Err("write page, or an http:// or https:// address to redirect to".into());
            }
            (_, answer) => self.reseals_aead = yes_or_no(answer)?,
        }
        Ok(())
    }
}

fn rewrites(path: &Path, files: Files<'_>) -> Result<Vec<[String; 2]>, String> {
    let mut pairs = Vec::new();
    for (number, line) in (1..).zip(files(path, MAX_FILE_LEN)?.lines()) {
        let fault = |cause: &str| format!("{}:{number}: {cause}", path.display());
        match <[String; 2]>::try_from(words::split(line).map_err(fault)?) {
            _ if pairs.len() > MAX_REWRITES => break,
            Ok([old, new]) if !old.is_empty() && old.len() == new.len() => pairs.push([old, new]),
            Err(words) if words.is_empty() => {}
            _ => {
                let advice = "write two texts of as many bytes, like \"top secret\" \"**********\"";
                return Err(fault(advice));
            }
        }
    }
    (pairs.len() <= MAX_REWRITES)
        .then_some(pairs)
        .ok_or_else(|| format!("{} can have {MAX_REWRITES} pairs", path.display()))
}
