use std::sync::Arc;

use bb_manifest::Direction;

use crate::{Connection, Error, Mirror, Tap};

/// Copies a connection to a tap, and handles that tap's failure as its declaration says.
pub struct Mirroring {
    connection: Arc<Connection>,
    pub tap: Arc<dyn Tap>,
    /// `None` once the tap has been skipped.
    mirror: Option<Box<dyn Mirror>>,
}

impl Mirroring {
    pub fn new(connection: &Arc<Connection>, tap: &Arc<dyn Tap>) -> Self {
        let mirror = Some(tap.mirror(connection.log_context().flow));
        Self { connection: connection.clone(), tap: tap.clone(), mirror }
    }

    pub fn handle_bytes(
        &mut self,
        direction: Direction,
        bytes: &[u8],
        ends: bool,
    ) -> Result<(), Error> {
        if let Some(Err(cause)) =
            self.mirror.as_mut().map(|mirror| mirror.write(direction, bytes, ends))
        {
            self.connection.report_function_failure(
                self.tap.name(),
                self.tap.may_be_skipped(),
                &cause,
            )?;
            self.mirror = None;
        }
        Ok(())
    }
}
