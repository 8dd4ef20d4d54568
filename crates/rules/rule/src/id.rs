use std::fmt;
use std::str::FromStr;

use bb_manifest::Category;

/// The group of the rules made from lists of domains and URLs. No public rule set uses it.
pub const CATEGORIES_GID: u32 = 902;

/// How many sids each category has. The last digit tells its rules apart.
const SIDS_PER_CATEGORY: u32 = 10;

/// A rule's group and number, written `SID` or `GID:SID`. All the rules of a category share one id, which
/// is written `category:NAME`, or as that of any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct RuleId(pub u32, pub u32);

impl RuleId {
    /// The id by which settings name the rule with this group and number.
    pub fn new(gid: u32, sid: u32) -> Self {
        Self(gid, if gid == CATEGORIES_GID { sid - sid % SIDS_PER_CATEGORY } else { sid })
    }

    /// The id of a category. It depends only on the name, and its sids fit a signed 32-bit number.
    pub fn of_category(category: Category) -> Self {
        let hash = blake3::derive_key("blindbox v2 category", category.as_str().as_bytes());
        let number = u32::from_be_bytes(std::array::from_fn(|at| hash[at]));
        Self(CATEGORIES_GID, number % 200_000_000 * SIDS_PER_CATEGORY)
    }
}

impl FromStr for RuleId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (gid, sid) = text.split_once(':').unwrap_or(("1", text));
        if gid == "category" {
            return Ok(Self::of_category(sid.into()));
        }
        let numbers = gid.trim().parse().ok().zip(sid.trim().parse().ok());
        let id = numbers.map(|(gid, sid)| Self::new(gid, sid));
        id.ok_or("write a sid, such as 2019401 or 1:2019401, or category:NAME")
    }
}

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}
