//! The values of `--allow-user`.

use bb_proxying::AllowedUsers;

/// Reads a user's name, a user id, or `*`.
pub fn parse(text: &str) -> Result<AllowedUsers, String> {
    if text == "*" {
        return Ok(AllowedUsers::Everyone);
    }
    let id = text.parse().ok().or_else(|| id_of(text));
    Ok(AllowedUsers::Only(vec![id.ok_or("this machine has no user of that name")?]))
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

#[cfg(target_os = "linux")]
fn id_of(name: &str) -> Option<u32> {
    Some(nix::unistd::User::from_name(name).ok()??.uid.as_raw())
}

#[cfg(not(target_os = "linux"))]
fn id_of(_: &str) -> Option<u32> {
    None
}
