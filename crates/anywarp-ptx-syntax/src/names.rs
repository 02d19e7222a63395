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
    // A function's own variable follows that function's whole signature.
    match (plain.rsplit_once("::"), plain.split_once('<')) {
        (Some((_, variable)), _) if name.starts_with("_ZZ") => variable.to_owned(),
        (_, Some((template, _))) if plain.len() > LONGEST => format!("{template}<...>"),
        _ => plain,
    }
}
