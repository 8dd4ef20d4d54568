//! Who may use a middlebox, and who does.
//!
//! The [`Registry`] has the invitations, and what has become of each. It is a journal of records in the
//! state folder, which the operator's commands and the running middlebox both append to, and which a
//! [`FleetStore`] carries to the other middleboxes. [`Presence`] has the clients that have connected.

mod journal;
mod listing;
mod names;
mod presence;
mod record;
mod registry;
mod store;

pub use listing::{ListedClient, list};
pub use names::Invitee;
pub use presence::{OpenConnection, Presence, Seen, Snapshot};
pub use record::{Entry, State};
pub use registry::{Refusal, Registry, id_of};
pub use store::{FleetStore, NewRecords};

#[cfg(test)]
mod tests;
