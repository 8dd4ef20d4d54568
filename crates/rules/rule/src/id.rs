use std::fmt;
use std::str::FromStr;

/// A rule's group and number, written `SID` or `GID:SID`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct RuleId(pub u32, pub u32);

impl FromStr for RuleId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (gid, sid) = text.split_once(':').unwrap_or(("1", text));
        let numbers = gid.trim().parse().ok().zip(sid.trim().parse().ok());
        numbers.map(|(gid, sid)| Self(gid, sid)).ok_or("write a sid, such as 2019401 or 1:2019401")
    }
}

impl fmt::Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.0, self.1)
    }
}
