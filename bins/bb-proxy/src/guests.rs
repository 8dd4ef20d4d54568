//! The values of `--allow-user`.

use bb_proxying::Guests;

/// Reads a user's name, a user id, or `*`.
pub fn parse(text: &str) -> Result<Guests, String> {
    if text == "*" {
        return Ok(Guests::Everyone);
    }
    let id = text.parse().ok().or_else(|| id_of(text));
    Ok(Guests::Only(vec![id.ok_or("this machine has no user of that name")?]))
}

/// All the users that `values` name.
pub fn join(values: &[Guests]) -> Guests {
    let mut all = Vec::new();
    for value in values {
        match value {
            Guests::Only(ids) => all.extend(ids),
            Guests::Everyone => return Guests::Everyone,
        }
    }
    Guests::Only(all)
}

#[cfg(target_os = "linux")]
fn id_of(name: &str) -> Option<u32> {
    Some(nix::unistd::User::from_name(name).ok()??.uid.as_raw())
}

#[cfg(not(target_os = "linux"))]
fn id_of(_: &str) -> Option<u32> {
    None
}
