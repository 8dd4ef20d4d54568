//! The values of `--allow-user`.

use bb_proxying::AllowedUsers;

use crate::platform;

/// Reads a user's name, a user id, or `*`.
pub fn parse(text: &str) -> Result<AllowedUsers, String> {
    if text == "*" {
        return Ok(AllowedUsers::Everyone);
    }
    Ok(AllowedUsers::Only(vec![platform::user_id(text)?]))
}

/// All the users that `values` name.
pub fn join(values: &[AllowedUsers]) -> AllowedUsers {
    let mut all = Vec::new();
    for value in values {
        match value {
            AllowedUsers::Only(ids) => all.extend(ids),
            AllowedUsers::Everyone => return AllowedUsers::Everyone,
        }
    }
    AllowedUsers::Only(all)
}
