//! Names go into logs, metrics and terminals, so each is checked or made plain where it comes in.

const MAX_NAME_LEN: usize = 128;
const MAX_CLAIMED_LEN: usize = 64;

/// A person to invite, and the group that the device is to be in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invitee {
    pub(crate) user: String,
    pub(crate) group: String,
}

impl Invitee {
    /// Checks both names, without the spaces around them.
    pub fn new(user: &str, group: &str) -> Result<Self, String> {
        Ok(Self { user: checked("user", user)?, group: checked_group(group)? })
    }

    /// The person's name.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The group's name.
    pub fn group(&self) -> &str {
        &self.group
    }
}

pub fn checked_group(name: &str) -> Result<String, String> {
    match name.contains(',') {
        true => Err(format!("the group {name:?} has a comma; a device is in one group")),
        false => checked("group", name),
    }
}

fn checked(kind: &str, name: &str) -> Result<String, String> {
    // A spreadsheet's cell may have a no-break space, which no one could type into a policy.
    let name = Vec::from_iter(name.split_whitespace()).join(" ");
    if name.is_empty() {
        Err(format!("the {kind} is missing"))
    } else if name.eq_ignore_ascii_case("none") {
        Err(format!("a {kind} cannot be called none, which stands for clients with no identity"))
    } else if name.chars().count() > MAX_NAME_LEN || name.contains(char::is_control) {
        Err(format!("a {kind} can have {MAX_NAME_LEN} characters, and no control character"))
    } else {
        Ok(name)
    }
}

/// A client's own word for its name or its release, with `-` for all but ASCII letters, digits and `._+`.
pub fn claimed(text: &str) -> String {
    let plain = |letter: char| {
        if letter.is_ascii_alphanumeric() || "._+".contains(letter) { letter } else { '-' }
    };
    text.chars().take(MAX_CLAIMED_LEN).map(plain).collect()
}
