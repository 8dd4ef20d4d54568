//! Sets who may read a file, by its mode.

use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::Access;

pub fn create(path: &Path, access: Access) -> io::Result<File> {
    let file = File::options().write(true).create_new(true).mode(mode(access)).open(path)?;
    // The umask may have taken away what others need.
    if access != Access::Private {
        file.set_permissions(Permissions::from_mode(mode(access)))?;
    }
    Ok(file)
}

pub fn append(path: &Path, access: Access) -> io::Result<File> {
    File::options().create(true).append(true).mode(mode(access)).open(path)
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).recursive(true).create(path)
}

fn mode(access: Access) -> u32 {
    match access {
        Access::Private => 0o600,
        Access::Group => 0o640,
        Access::Public => 0o644,
    }
}
