//! The little that the runtime reads from PTX itself: what it needs, and what its kernels take.

use crate::driver::CudaVersion;
use anywarp_ptx_syntax::{Header, Lexer, TokenKind, parameter_sizes, trim_padding};

/// One text, and what its header says.
#[derive(Clone, Copy, Debug)]
pub(super) struct Image<'a> {
    /// Its position among the module's texts.
    pub(super) index: usize,
    pub(super) text: &'a str,
    pub(super) header: Header,
}

impl<'a> Image<'a> {
    fn parse((index, text): (usize, &'a str)) -> Option<Self> {
        // The driver would refuse a byte-order mark.
        let text = trim_padding(text);
        let header = Header::parse(text).ok()?;
        Some(Self {
            index,
            text,
            header,
        })
    }

    /// The size of each parameter of a kernel, or `None` if its header is not in the usual form.
    ///
    /// The driver can tell this only from CUDA 12.4 on, and only by a call that fails after the
    /// last parameter, which compute-sanitizer reports as an error in the user's program.
    pub(super) fn parameter_sizes(&self, kernel: &str) -> Option<Vec<usize>> {
        parameter_sizes(&mut self.parameter_list(kernel)?)
    }

    /// The tokens that follow `.entry kernel(`.
    fn parameter_list(&self, kernel: &str) -> Option<Lexer<'a>> {
        let take_head = |lexer: &mut Lexer| {
            lexer.advance().text == ".entry" && lexer.eat(kernel) && lexer.eat("(")
        };
        // A search is many times faster than lexing a large module, but it sees into comments.
        let mut matches = self.text.match_indices(".entry").filter_map(|(start, _)| {
            let mut lexer = Lexer::new(&self.text[start..]);
            take_head(&mut lexer).then_some(lexer)
        });
        let first = matches.next()?;
        if matches.next().is_none() {
            return Some(first);
        }
        let mut lexer = Lexer::new(self.text);
        while lexer.peek().kind != TokenKind::End {
            if take_head(&mut lexer) {
                return Some(lexer);
            }
        }
        None
    }
}

/// The highest target that both the device and its driver accept, or why there is none.
pub(super) fn choose<'a>(
    texts: &[&'a str],
    sm: u32,
    cuda: CudaVersion,
) -> Result<Image<'a>, String> {
    let images: Option<Vec<_>> = texts
        .iter()
        .copied()
        .enumerate()
        .map(Image::parse)
        .collect();
    let mut images = images.ok_or("is not PTX: it does not start with .version and .target")?;
    images.sort_by_key(|image| image.header.target);
    let lowest = images.first().ok_or("has no PTX")?.header.target;
    images.retain(|image| image.header.target.runs_on(sm));
    let newest = cuda.newest_ptx();
    if let Some(best) = images.iter().rfind(|image| image.header.version <= newest) {
        return Ok(*best);
    }
    let headers = images.iter().map(|image| image.header);
    let Some(Header { version, target }) = headers.min_by_key(|header| header.version) else {
        return Err(format!(
            "needs {lowest}, but this device is sm_{sm}; give it code for sm_{sm}. \
             In a Rust kernel, put the newer builtins under `sm_at_least`; compile CUDA C++ for that target too"
        ));
    };
    let remedy = match version.first_driver() {
        Some(driver) => format!("install driver {driver} or newer"),
        None => "install a newer driver".to_owned(),
    };
    Err(format!(
        "({target}) needs PTX {version}, but this driver loads up to {newest}; {remedy}"
    ))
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
        choose(texts, sm, CudaVersion { major, minor }).map(|image| image.header.target.sm)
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
            "needs sm_75, but this device is sm_70; give it code for sm_70. \
             In a Rust kernel, put the newer builtins under `sm_at_least`; compile CUDA C++ for that target too"
        );
        assert_eq!(
            pick(&TEXTS[..1], 100, 12, 4).unwrap_err(),
            "(sm_100) needs PTX 8.7, but this driver loads up to 8.4; install driver 570 or newer"
        );
    }

    #[test]
    fn reads_parameter_sizes() {
        let text = ".version 8.0 .target sm_80\n// .entry k(.param .u8 old)\n\
            /* .entry k(.param .u8 older) */\n\
            .entry k2() {} .entry k (.param .u64 .ptr .global .align 4 p, // (in, out)\n\
            .param .align 8 .b8 s[24], .param.f32 f32x) {}";
        let image = Image::parse((0, text)).unwrap();
        assert_eq!(image.parameter_sizes("k"), Some(vec![8, 24, 4]));
        assert_eq!(image.parameter_sizes("k2"), Some(vec![]));
        assert_eq!(image.parameter_sizes("k3"), None);
    }
}
