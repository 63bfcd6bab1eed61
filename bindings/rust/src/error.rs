use std::{fmt, io};

/// Why a task was ended, or a call failed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The task allocated past the limit of its group or of an ancestor.
    OverBudget,
    /// The group has been removed.
    Removed,
    /// This text is not a size, or is too large.
    BadSize(String),
    /// [`Allocator`](crate::Allocator) is not the global allocator, so nothing would be counted.
    NotInstalled,
    /// Another error of the C library, such as a name that is taken.
    Os(io::Error),
}

impl Error {
    /// For a C call, which has just set `errno` unless it succeeded.
    #[inline]
    pub(crate) fn unless(succeeded: bool) -> Result<(), Error> {
        if succeeded {
            return Ok(());
        }
        let error = io::Error::last_os_error();
        Err(match error.kind() {
            io::ErrorKind::NotFound => Error::Removed,
            _ => Error::Os(error),
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Error::OverBudget => f.write_str("over its memory budget"),
            Error::Removed => f.write_str("the group has been removed"),
            Error::BadSize(text) => write!(f, "{text:?} is not a size, such as 512M, 80% or max"),
            Error::NotInstalled => f.write_str("cgmalloc::Allocator is not the global allocator"),
            Error::Os(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for Error {}
