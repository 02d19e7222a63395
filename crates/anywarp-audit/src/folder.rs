//! The libraries that lie beside this one, and the files that each of them replaces.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::{fs, mem};

pub(crate) struct Folder {
    libraries: Vec<Library>,
}

struct Library {
    name: String,
    path: CString,
}

impl Folder {
    pub(crate) fn of_this_library() -> Option<Self> {
        // SAFETY: zeroes are a valid `Dl_info`. If `dladdr` succeeds, the file's name is a C string
        // that lasts as long as this library.
        let own_path = unsafe {
            let mut info: libc::Dl_info = mem::zeroed();
            let found = libc::dladdr(Self::of_this_library as *const c_void, &mut info);
            (found != 0).then(|| CStr::from_ptr(info.dli_fname))?
        };
        let entries = fs::read_dir(as_path(own_path).parent()?).ok()?;
        let libraries = entries.flatten().filter_map(|entry| {
            Some(Library {
                name: entry.file_name().into_string().ok()?,
                path: CString::new(entry.path().into_os_string().into_vec()).ok()?,
            })
        });
        Some(Self {
            libraries: libraries.collect(),
        })
    }

    /// The path of our library with exactly this name.
    pub(crate) fn named(&self, name: &[u8]) -> Option<&CStr> {
        self.find(|ours| ours.as_bytes() == name)
    }

    /// The path of our library that stands in for the file at `path`, which need not exist.
    pub(crate) fn replacement_for(&self, path: &CStr) -> Option<&CStr> {
        let path = as_path(path);
        let wanted = Identity::of_file(path)?;
        let ours = self.matching(wanted)?;
        // A toolkit's `libcudart.so` is a link, and only its target says which ABI is meant.
        if wanted.major.is_none()
            && let Ok(target) = fs::canonicalize(path)
            && let Some(versioned) = Identity::of_file(&target)
            && versioned.stem == wanted.stem
        {
            return self.matching(versioned);
        }
        Some(ours)
    }

    fn matching(&self, wanted: Identity<'_>) -> Option<&CStr> {
        self.find(|ours| Identity::of(ours) == Some(wanted))
    }

    fn find(&self, test: impl Fn(&str) -> bool) -> Option<&CStr> {
        let library = self.libraries.iter().find(|library| test(&library.name))?;
        Some(&library.path)
    }
}

/// What a file's name says about the library in it.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Identity<'a> {
    stem: &'a str,
    /// The version of its ABI.
    major: Option<&'a str>,
}

impl<'a> Identity<'a> {
    fn of_file(path: &'a Path) -> Option<Self> {
        Self::of(path.file_name()?.to_str()?)
    }

    fn of(name: &'a str) -> Option<Self> {
        let (stem, version) = name.rsplit_once(".so")?;
        let major = match version {
            "" => None,
            _ => version.strip_prefix('.')?.split('.').next(),
        };
        // A wheel that bundles a library adds a hash of it to its name.
        let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|it| it.is_ascii_hexdigit());
        let stem = match stem.rsplit_once(['-', '.']) {
            Some((stem, suffix)) if is_hash(suffix) => stem,
            _ => stem,
        };
        Some(Self { stem, major })
    }
}

fn as_path(path: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(path.to_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_known_under_each_of_its_names() {
        let runtime = Identity::of("libcudart.so.12");
        for same in [
            "libcudart.so.12.8.90",
            "libcudart-9335f6a2.so.12",
            "libcudart.41118559.so.12.4.127",
        ] {
            assert_eq!(Identity::of(same), runtime, "{same}");
        }
        for other in [
            "libcudart.so",
            "libcudart.so.11.0",
            "libcudart.so.120",
            "libcudart-helpers.so.12",
            "libcudart.sources",
        ] {
            assert_ne!(Identity::of(other), runtime, "{other}");
        }
    }
}
