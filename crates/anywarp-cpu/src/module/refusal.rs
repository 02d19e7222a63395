//! Refuses the launch of a kernel that the vm cannot run. The rest of its module still can.

use anywarp_sys::Status;
use anywarp_sys::journal::Finding;
use anywarp_vm::{KernelRefusal, Target};

use super::FunctionState;
use crate::journal::{UNSUPPORTED, finding_at};
use crate::{Result, Settings, tell};

impl FunctionState {
    /// Fails if the kernel cannot run, and says why the first time.
    pub(crate) fn check_is_supported(&self, settings: &Settings) -> Result {
        let module = self.instance.module();
        let Some(KernelRefusal { error, location }) = module.refusal(self.index) else {
            return Ok(());
        };
        let kernel = &self.info().name;
        let demangled = anywarp_vm::readable(kernel);
        let message = format!("kernel `{demangled}` cannot run: {}", error.message);
        let help = format!("help: {}", remedy(module.target()));
        let source = location.source.as_ref().and_then(|it| it.text.as_ref());
        let text = source.unwrap_or(&location.ptx_text);
        let report =
            format!("anywarp: {UNSUPPORTED}: {message}\n  at {location}\n    | {text}\n  {help}");
        let finding = Finding {
            kind: UNSUPPORTED,
            message: &message,
            kernel: Some(kernel),
            demangled_kernel: Some(&demangled),
            notes: std::slice::from_ref(&help),
            report: Some(&report),
            ..finding_at(&location)
        };
        let recorded = finding.record(settings.suppressions);
        if recorded.is_new && !recorded.is_suppressed {
            tell(report);
        }
        // As from a driver that compiles each kernel at its first launch.
        Err(Status::INVALID_PTX)
    }
}

fn remedy(target: Target) -> String {
    let older = match target.sm {
        ..90 => return "leave this launch out; the module's other kernels can run".to_owned(),
        90..100 => 80,
        100.. => 90,
    };
    format!(
        "this is code for {target}. If the program has a path for older GPUs, run it with \
         ANYWARP_CPU_ARCH=sm_{older}, and build it with -arch=sm_{older} if it is compiled ahead \
         of time"
    )
}
