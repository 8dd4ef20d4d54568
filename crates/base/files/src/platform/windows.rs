//! Sets who may read a file, by its access control list.

use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::path::Path;

use windows_permissions::constants::{SeObjectType, SecurityInformation};
use windows_permissions::utilities::current_process_sid;
use windows_permissions::{LocalBox, SecurityDescriptor, wrappers};

use crate::Access;

/// Lets a file be renamed while it is open, and not be read.
const FILE_SHARE_DELETE: u32 = 4;

pub fn create(path: &Path, access: Access) -> io::Result<File> {
    let file =
        File::options().write(true).create_new(true).share_mode(FILE_SHARE_DELETE).open(path)?;
    if access == Access::Private {
        make_private(path)?;
    }
    Ok(file)
}

pub fn append(path: &Path, access: Access) -> io::Result<File> {
    if let Err(error) = create(path, access)
        && error.kind() != io::ErrorKind::AlreadyExists
    {
        return Err(error);
    }
    // A file that is open only for appending cannot be locked.
    File::options().read(true).append(true).open(path)
}

pub fn create_private_dir(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    std::fs::create_dir_all(path)?;
    make_private(path)
}

/// Gives this user and the system all rights, and takes none from the folder above.
fn make_private(path: &Path) -> io::Result<()> {
    let user = current_process_sid()?;
    let descriptor: LocalBox<SecurityDescriptor> =
        format!("D:P(A;OICI;FA;;;{user})(A;OICI;FA;;;SY)").parse()?;
    let parts = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    let kind = SeObjectType::SE_FILE_OBJECT;
    wrappers::SetNamedSecurityInfo(path, kind, parts, None, None, descriptor.dacl(), None)
}
