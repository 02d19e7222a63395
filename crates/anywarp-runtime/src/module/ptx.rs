//! The little that the runtime reads from PTX itself: what it needs, and what its kernels take.

use anywarp_device::CudaVersion;

type PtxVersion = (u32, u32);

/// The first CUDA, and so the first driver, to load each version of PTX: the release history in
/// the PTX ISA. From 13.0 on, PTX 9.n goes with CUDA 13.n.
const RELEASES: [(PtxVersion, (u32, u32), u32); 10] = [
    ((8, 0), (12, 0), 525),
    ((8, 1), (12, 1), 530),
    ((8, 2), (12, 2), 535),
    ((8, 3), (12, 3), 545),
    ((8, 4), (12, 4), 550),
    ((8, 5), (12, 5), 555),
    ((8, 6), (12, 7), 565),
    ((8, 7), (12, 8), 570),
    ((8, 8), (12, 9), 575),
    ((9, 0), (13, 0), 580),
];

/// One text, and what its header says.
#[derive(Clone, Copy, Debug)]
pub(super) struct Image<'a> {
    pub(super) text: &'a str,
    pub(super) sm: u32,
    version: PtxVersion,
    /// The `a` or `f` of a target that only its own architecture, or family, can run.
    suffix: &'a str,
}

impl<'a> Image<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        // Editors on Windows put a byte-order mark first, and the driver refuses it.
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
        let mut words = words(text);
        let version = words.find(|&word| word == ".version").and(words.next())?;
        let (major, minor) = version.split_once('.')?;
        let target = words.find(|&word| word == ".target");
        let target = target.and(words.take(4).find_map(|word| word.strip_prefix("sm_")))?;
        let digits = target.trim_end_matches(char::is_alphabetic);
        Some(Self {
            text,
            sm: digits.parse().ok()?,
            version: (major.parse().ok()?, minor.parse().ok()?),
            suffix: &target[digits.len()..],
        })
    }

    fn runs_on(&self, sm: u32) -> bool {
        match self.suffix {
            "" => self.sm <= sm,
            "f" => self.sm <= sm && self.sm / 10 == sm / 10,
            _ => self.sm == sm,
        }
    }

    /// The size of each parameter of a kernel, or `None` if its header is not in the usual form.
    ///
    /// The driver can tell this only from CUDA 12.4 on, and only by a call that fails after the
    /// last parameter, which compute-sanitizer reports as an error in the user's program.
    pub(super) fn parameter_sizes(&self, kernel: &str) -> Option<Vec<usize>> {
        let list = self
            .text
            .match_indices(".entry")
            .find_map(|(at, keyword)| {
                let line = self.text[..at].rsplit('\n').next()?;
                let rest = self.text[at + keyword.len()..].trim_start();
                let list = rest.strip_prefix(kernel)?.trim_start().strip_prefix('(')?;
                (!line.contains("//")).then_some(list)
            })?;
        let (list, _) = list
            .split_once(')')
            .filter(|(list, _)| !list.contains('/'))?;
        let declarations = list.split(',').filter(|text| !text.trim().is_empty());
        declarations.map(parameter_size).collect()
    }
}

/// Reads `.param .u64 p` or `.param .align 8 .b8 p[24]`.
fn parameter_size(declaration: &str) -> Option<usize> {
    let bits: usize = declaration
        .split(['.', ' ', '\t', '\n', '\r'])
        .find_map(|word| word.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok())?;
    let count: usize = match declaration.split_once('[') {
        Some((_, rest)) => rest.split_once(']')?.0.trim().parse().ok()?,
        None => 1,
    };
    count.checked_mul(bits / 8)
}

/// The words outside `//` comments.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let code = text.lines().filter_map(|line| line.split("//").next());
    code.flat_map(|line| line.split(','))
        .flat_map(str::split_whitespace)
}

/// The highest target that both the device and its driver accept, or why there is none.
pub(super) fn choose<'a>(
    texts: &[&'a str],
    sm: u32,
    cuda: CudaVersion,
) -> Result<Image<'a>, String> {
    let images: Option<Vec<_>> = texts.iter().map(|text| Image::parse(text)).collect();
    let mut images = images.ok_or("is not PTX: it does not start with .version and .target")?;
    images.sort_by_key(|image| (image.sm, image.suffix));
    let lowest = *images.first().ok_or("has no PTX")?;
    images.retain(|image| image.runs_on(sm));
    let newest = newest_ptx(cuda);
    if let Some(best) = images.iter().rfind(|image| image.version <= newest) {
        return Ok(*best);
    }
    let Some(oldest) = images.iter().min_by_key(|image| image.version) else {
        let Image {
            sm: needed, suffix, ..
        } = lowest;
        return Err(format!(
            "needs sm_{needed}{suffix}, but this device is sm_{sm}; compile it for sm_{sm} or lower"
        ));
    };
    let remedy = match RELEASES.iter().find(|(ptx, ..)| *ptx >= oldest.version) {
        Some((.., driver)) => format!("install driver {driver} or newer"),
        None => "install a newer driver".to_owned(),
    };
    let (needed, loaded) = (oldest.version, newest);
    Err(format!(
        "(sm_{}) needs PTX {}.{}, but this driver loads up to {}.{}; {remedy}",
        oldest.sm, needed.0, needed.1, loaded.0, loaded.1
    ))
}

fn newest_ptx(cuda: CudaVersion) -> PtxVersion {
    if cuda.major >= 13 {
        return (cuda.major - 4, cuda.minor);
    }
    let released = RELEASES
        .iter()
        .rfind(|(_, first, _)| *first <= (cuda.major, cuda.minor));
    released.map_or((7, 8), |(ptx, ..)| *ptx)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXTS: [&str; 4] = [
        ".version 8.7\n.target sm_100",
        "// .version 1.0\n.version 8.0\n.target sm_75,debug",
        ".version 8.0 .target sm_90a",
        "\u{feff}.version 8.0\r\n.target sm_86\r\n",
    ];

    fn pick(texts: &[&str], sm: u32, major: u32, minor: u32) -> Result<u32, String> {
        choose(texts, sm, CudaVersion { major, minor }).map(|image| image.sm)
    }

    #[test]
    fn takes_the_highest_target_that_card_and_driver_accept() {
        assert_eq!(pick(&TEXTS, 80, 12, 0), Ok(75));
        assert_eq!(pick(&TEXTS, 89, 12, 0), Ok(86));
        assert_eq!(pick(&TEXTS, 90, 13, 0), Ok(90));
        assert_eq!(pick(&TEXTS, 120, 12, 8), Ok(100));
        assert_eq!(pick(&TEXTS, 120, 12, 6), Ok(86));
    }

    #[test]
    fn says_what_is_needed_and_what_to_do() {
        assert_eq!(
            pick(&TEXTS, 70, 13, 0).unwrap_err(),
            "needs sm_75, but this device is sm_70; compile it for sm_70 or lower"
        );
        assert_eq!(
            pick(&TEXTS[..1], 100, 12, 4).unwrap_err(),
            "(sm_100) needs PTX 8.7, but this driver loads up to 8.4; install driver 570 or newer"
        );
    }

    #[test]
    fn reads_parameter_sizes() {
        let text = ".version 8.0 .target sm_80\n// .entry k(.param .u8 old)\n\
            .entry k2() {} .entry k (.param .u64 .ptr .global .align 4 p,\n\
            .param .align 8 .b8 s[24], .param.f32 f32x) {}";
        let image = Image::parse(text).unwrap();
        assert_eq!(image.parameter_sizes("k"), Some(vec![8, 24, 4]));
        assert_eq!(image.parameter_sizes("k2"), Some(vec![]));
        assert_eq!(image.parameter_sizes("k3"), None);
    }
}
