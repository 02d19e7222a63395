//! The names of kernels and variables, for people to read.

/// A C++ name as its author wrote it. Any other is returned as it is.
pub fn readable(name: &str) -> String {
    /// The templates of a library such as CUB fill screens.
    const LONGEST: usize = 80;
    let options = cpp_demangle::DemangleOptions::new()
        .no_params()
        .no_return_type();
    let symbol = name
        .starts_with("_Z")
        .then(|| cpp_demangle::Symbol::new(name).ok());
    let Some(plain) = symbol
        .flatten()
        .and_then(|symbol| symbol.demangle(&options).ok())
    else {
        return name.to_owned();
    };
    let plain = without_abi_tags(&plain);
    // A function's own variable follows that function's whole signature.
    match (plain.rsplit_once("::"), plain.split_once('<')) {
        (Some((_, variable)), _) if name.starts_with("_ZZ") => variable.to_owned(),
        (_, Some((template, _))) if plain.len() > LONGEST => format!("{template}<...>"),
        _ => plain,
    }
}

/// numba tags each name with a hundred characters that encode its options.
fn without_abi_tags(name: &str) -> String {
    let mut parts = name.split("[abi:");
    let first = parts.next();
    let rest = parts.map(|part| part.split_once(']').map_or(part, |(_tag, after)| after));
    first.into_iter().chain(rest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abi_tags_are_left_out() {
        assert_eq!(readable("_ZN8__main__3addB2v1B4cw51Ei"), "__main__::add");
    }
}
