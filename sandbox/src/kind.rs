//! The kinds of entry that the judge and the recorder tell apart.

/// The sort of a folder's entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A folder.
    Dir,
    /// A symbolic link.
    Link,
    /// Anything else.
    File,
}
