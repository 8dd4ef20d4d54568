//! `dataset`, `datarep`, and the keywords on the hashes of files.

use bb_rule::{Dataset, SetOperation, Transform};

use super::{Context, Problem, bytes, syntax};

pub const KEYWORDS: [&str; 2] = ["dataset", "datarep"];

pub fn parse(keyword: &str, value: &str, context: &Context<'_>) -> Result<Dataset, Problem> {
    let arguments = syntax::arguments(value);
    let (operation, name, reputation, options) = match (keyword, &arguments[..]) {
        ("dataset", &[operation, name, ref options @ ..]) => (operation, name, None, options),
        ("datarep", &[name, comparison, score, ref options @ ..]) => {
            ("isset", name, Some(bytes::bounds(keyword, &format!("{comparison}{score}"))?), options)
        }
        _ => {
            return Err(format!(
                "`{keyword}` needs more, as in `dataset:isset,NAME` or `datarep:NAME,>,100`"
            )
            .into());
        }
    };
    let operation = match operation {
        "isset" => SetOperation::IsSet,
        "isnotset" => SetOperation::IsNotSet,
        "set" => SetOperation::Set,
        "unset" => SetOperation::Unset,
        _ => return Err("`dataset` starts with `isset`, `isnotset`, `set` or `unset`".into()),
    };
    let members = context.datasets.members(name, options, reputation, context)?;
    let changes = matches!(operation, SetOperation::Set | SetOperation::Unset);
    Ok(Dataset { name: name.into(), members, operation, changes })
}

/// The hash that a keyword such as `filemd5` takes of a file.
pub fn file_hash(keyword: &str) -> Option<Transform> {
    match keyword {
        "filemd5" => Some(Transform::ToMd5),
        "filesha1" => Some(Transform::ToSha1),
        "filesha256" => Some(Transform::ToSha256),
        _ => None,
    }
}

/// The list of such a keyword.
pub fn hashes(keyword: &str, value: &str, context: &Context<'_>) -> Result<Dataset, Problem> {
    let file = value.trim_matches(['!', ' ', '"']);
    let operation = if value.starts_with('!') { "isnotset" } else { "isset" };
    let kind = keyword.trim_start_matches("file");
    parse("dataset", &format!("{operation},{keyword} {file},type {kind},load {file}"), context)
}
