//! A program's fat binary, which becomes a driver library when something in it is first used.

use std::ffi::{c_int, c_void};
use std::process;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anywarp_sys::fatbin::FatbinWrapper;
use anywarp_sys::{JitInput, Library, LinkState, Table};

use crate::{Result, fetch, session};

pub(crate) struct Binary {
    /// The address of the fat binary. Programs read it through their handle, which points here.
    image: usize,
    /// The address and size of each part to link instead, if there are any.
    parts: Vec<(usize, usize)>,
    /// The library, and the process that loaded it. A forked child must leave the driver alone.
    loaded: OnceLock<(Result<Library>, u32)>,
}

impl Binary {
    /// # Safety
    ///
    /// The wrapper must be a compiler's, and all that it names must outlive the result.
    pub(crate) unsafe fn new(wrapper: &FatbinWrapper) -> Self {
        let mut parts = Vec::new();
        if wrapper.version == FatbinWrapper::LINKED && !wrapper.parts.is_null() {
            // SAFETY: the list ends in null, and each part starts with its header.
            while let Some(part) = unsafe { (*wrapper.parts.add(parts.len())).as_ref() } {
                let bytes = part.total_bytes();
                parts.push((std::ptr::from_ref(part).expose_provenance(), bytes));
            }
        }
        Self {
            image: wrapper.image.expose_provenance(),
            parts,
            loaded: OnceLock::new(),
        }
    }

    /// What the program calls it, for as long as it does not move.
    pub(crate) fn handle(&self) -> usize {
        (&raw const self.image).expose_provenance()
    }

    pub(crate) fn library(&self, driver: &Table) -> Result<Library> {
        let load = || (self.load(driver), process::id());
        self.loaded.get_or_init(load).0
    }

    fn load(&self, driver: &Table) -> Result<Library> {
        watch_for_exit();
        if self.parts.is_empty() {
            // SAFETY: the image outlives us.
            return unsafe { load_image(driver, at(self.image)) };
        }
        // SAFETY: there are no options, and the linked image lives until the link is destroyed.
        unsafe {
            let link = fetch(|out| driver.link_create(0, null(), null_mut(), out))?;
            let library = self.link(driver, link);
            let library = library.and_then(|image| load_image(driver, image));
            driver.link_destroy(link)?;
            library
        }
    }

    fn link(&self, driver: &Table, link: LinkState) -> Result<*mut c_void> {
        let kind = JitInput::FATBINARY;
        let name = c"part".as_ptr();
        // SAFETY: each part outlives us and has the size stated, and there are no options.
        unsafe {
            for &(part, bytes) in &self.parts {
                driver.link_add_data(link, kind, at(part), bytes, name, 0, null(), null_mut())?;
            }
            fetch(|out| driver.link_complete(link, out, &mut 0))
        }
    }

    /// Unloads the library, which nothing may name any more. That waits for its kernels, so an
    /// exiting process leaves it loaded: one of them may never end.
    pub(crate) fn unload(&self) {
        if let Some(&(Ok(library), loader)) = self.loaded.get()
            && loader == process::id()
            && !IS_EXITING.load(Ordering::Relaxed)
            && let Ok(driver) = session::driver()
        {
            // SAFETY: the call takes no pointers. It is too late to tell anyone of a failure.
            let _ = unsafe { driver.library_unload(library) };
        }
    }
}

static IS_EXITING: AtomicBool = AtomicBool::new(false);

/// Exit handlers run in reverse, so this one precedes that of every binary registered so far.
fn watch_for_exit() {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> c_int;
    }
    extern "C" fn note_exit() {
        IS_EXITING.store(true, Ordering::Relaxed);
    }
    atexit(note_exit);
}

/// # Safety
///
/// `image` must be a module's image.
unsafe fn load_image(driver: &Table, image: *const c_void) -> Result<Library> {
    // SAFETY: the contract is the same, and there are no options.
    fetch(|out| unsafe {
        driver.library_load_data(out, image, null(), null_mut(), 0, null(), null_mut(), 0)
    })
}

fn at(address: usize) -> *const c_void {
    std::ptr::with_exposed_provenance(address)
}
