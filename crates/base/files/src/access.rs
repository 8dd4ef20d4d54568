/// Who may read a new file. On Windows, a file that is not private takes its folder's permissions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Only the file's owner.
    Private,
    /// The file's owner and group.
    Group,
    /// Everyone.
    Public,
}
