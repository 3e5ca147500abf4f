//! Loading a vendor's library at run time, with errors instead of panics.

use std::ffi::{CStr, c_char};
use std::path::Path;

use libloading::Library;

use crate::model::{Obstacle, Reason};

/// Declares a table of C functions that is filled by `load`.
macro_rules! functions {
    ($table:ident {
        $(fn $name:ident($($argument:ty),* $(,)?) $(-> $result:ty)?;)*
        $(optional fn $newer:ident($($newer_argument:ty),* $(,)?) -> $newer_result:ty;)*
    }) => {
        #[allow(non_snake_case)]
        struct $table {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(#[allow(dead_code)] $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_result>,)*
        }

        impl $table {
            fn load(path: &std::path::Path) -> std::result::Result<Self, $crate::model::Obstacle> {
                let library = $crate::sys::library::open(path)?;
                Ok(Self {
                    // SAFETY: the declared signature is that of the vendor's header.
                    $($name: unsafe { $crate::sys::library::symbol(library, stringify!($name)) }?,)*
                    // SAFETY: as above.
                    $($newer: unsafe { $crate::sys::library::symbol(library, stringify!($newer)) }.ok(),)*
                })
            }
        }
    };
}
pub(super) use functions;

/// Never unloaded, so that its functions stay valid.
pub(super) fn open(path: &Path) -> Result<&'static Library, Obstacle> {
    // SAFETY: loading runs the library's initialisers. The operator chose it, and we are a worker.
    let library = unsafe { Library::new(path) };
    Ok(Box::leak(Box::new(library.map_err(|error| Reason::LibraryMissing.because(error))?)))
}

/// # Safety
/// `F` must be the function pointer type of the symbol.
pub(super) unsafe fn symbol<F: Copy>(library: &'static Library, name: &str) -> Result<F, Obstacle> {
    // SAFETY: the caller vouches for the type.
    let symbol = unsafe { library.get::<F>(name.as_bytes()) };
    symbol.map(|function| *function).map_err(|error| Reason::LibraryMissing.because(format_args!("too old: {error}")))
}

/// # Safety
/// `text` must be null or point to a NUL-terminated string.
pub(super) unsafe fn string(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: not null, and the caller vouches for the terminator.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}
