//! The two directives with which every module begins (PTX ISA 11.1).

use std::fmt;
use std::str::FromStr;

use crate::{Lexer, Target};

/// A module's `.version` and `.target`. It is displayed as those two lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// The version that the driver must know.
    pub version: PtxVersion,
    /// The architecture that the device must have.
    pub target: Target,
}

impl Header {
    /// The header for `target` that the most drivers load.
    pub fn oldest_for(target: Target) -> Self {
        Self {
            version: target.least_version(),
            target,
        }
    }

    /// Reads the start of a module. Only comments may come before the header.
    pub fn parse(text: &str) -> Result<Self, Expected> {
        Self::read(&mut Lexer::new(text))
    }

    /// Takes a header from `lexer`, or stops at the token that is wrong.
    pub fn read(lexer: &mut Lexer) -> Result<Self, Expected> {
        if !lexer.eat(".version") {
            return Err(Expected::PTX);
        }
        let version = lexer.peek().text.parse()?;
        lexer.advance();
        let target = Self::read_target(lexer)?;
        Ok(Self { version, target })
    }

    /// Takes a `.target` directive from `lexer`, or stops at the token that is wrong.
    pub fn read_target(lexer: &mut Lexer) -> Result<Target, Expected> {
        if !lexer.eat(".target") {
            return Err(Expected("`.target`"));
        }
        let mut target: Option<Target> = None;
        loop {
            match lexer.peek().text {
                "debug" | "texmode_unified" | "texmode_independent" => {}
                // ptxas takes this for the first GPUs, and computes in double precision all the same.
                "map_f64_to_f32" if target.is_none_or(|target| target.sm < 13) => {}
                name => target = Some(name.parse()?),
            }
            lexer.advance();
            if !lexer.eat(",") {
                return target.ok_or(Expected::TARGET);
            }
        }
    }
}

impl fmt::Display for Header {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, ".version {}\n.target {}", self.version, self.target)
    }
}

/// A version of the PTX instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PtxVersion {
    /// The 8 of 8.7.
    pub major: u32,
    /// The 7 of 8.7.
    pub minor: u32,
}

impl PtxVersion {
    /// The version `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self { major, minor }
    }
}

impl FromStr for PtxVersion {
    type Err = Expected;

    fn from_str(text: &str) -> Result<Self, Expected> {
        let parse = || {
            let (major, minor) = text.split_once('.')?;
            Some(Self::new(major.parse().ok()?, minor.parse().ok()?))
        };
        parse().ok_or(Expected::VERSION)
    }
}

impl fmt::Display for PtxVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// An error in a header: a description of what should have come next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expected(pub &'static str);

impl Expected {
    /// The text does not begin as PTX does.
    pub const PTX: Self = Self("PTX, which starts with `.version`");
    pub(crate) const VERSION: Self = Self("a version such as 8.0");
    pub(crate) const TARGET: Self = Self("a target such as sm_80");
}

impl fmt::Display for Expected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "expected {}", self.0)
    }
}

impl std::error::Error for Expected {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_spacing_and_options_do_not_matter() {
        for text in [
            ".version 8.0\n.target sm_90a\n",
            ".version\t8.0 .target compute_90a .address_size 64",
            "// .version 1.0\r\n.version 8.0\r\n.target debug,sm_90a\r\n",
            "/* .version 1.0\n.target sm_20 */ .version 8.0 .target sm_90a, texmode_unified",
        ] {
            let header = Header::parse(text).unwrap();
            assert_eq!(header.to_string(), ".version 8.0\n.target sm_90a\n");
        }
    }

    #[test]
    fn only_the_first_gpus_may_map_doubles() {
        assert!(Header::parse(".version 6.5 .target sm_10, map_f64_to_f32").is_ok());
        assert!(Header::parse(".version 6.5 .target sm_50, map_f64_to_f32").is_err());
    }

    #[test]
    fn an_error_stops_at_the_wrong_token() {
        for (text, expected, found) in [
            ("int main", Expected::PTX, "int"),
            (".version 8 .target sm_80", Expected::VERSION, "8"),
            (".version 8.0 .entry", Expected("`.target`"), ".entry"),
            (".version 8.0 .target gfx90a", Expected::TARGET, "gfx90a"),
            (".version 8.0 .target debug", Expected::TARGET, ""),
        ] {
            let mut lexer = Lexer::new(text);
            assert_eq!(Header::read(&mut lexer), Err(expected));
            assert_eq!(lexer.peek().text, found);
        }
    }
}
