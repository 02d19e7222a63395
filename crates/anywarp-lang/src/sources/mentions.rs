//! The paths and names that some tokens may use, found without parsing them.

use std::collections::BTreeSet;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::syntax::name_of;

/// This may hold too much, since a variable looks like a path, and fetching more does no harm.
#[derive(Clone, Default)]
pub(crate) struct Mentions {
    pub(super) paths: BTreeSet<Vec<String>>,
    /// What follows a `.` or a `::`, and so may be a member of an `impl`.
    pub(super) members: BTreeSet<String>,
}

impl Mentions {
    pub(crate) fn of(tokens: TokenStream) -> Self {
        let mut mentions = Self::default();
        mentions.scan(tokens, &[]);
        mentions
    }

    /// `prefix` stands before each path, as it does within the braces of `use a::{b, c}`.
    fn scan(&mut self, tokens: TokenStream, prefix: &[String]) {
        let mut path = Vec::new();
        let mut punctuation = String::new();
        for token in tokens {
            if let TokenTree::Punct(punct) = &token {
                punctuation.push(punct.as_char());
                continue;
            }
            if punctuation != "::" {
                self.add_path(&path);
                path = prefix.to_vec();
            }
            match token {
                TokenTree::Ident(ident) => {
                    let is_field = punctuation.ends_with('.') && !punctuation.ends_with("..");
                    if is_field || punctuation.ends_with("::") {
                        self.members.insert(name_of(&ident));
                    }
                    if !is_field {
                        path.push(name_of(&ident));
                    }
                }
                TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                    self.scan(group.stream(), &path);
                }
                TokenTree::Group(group) => self.scan(group.stream(), &[]),
                _ => {}
            }
            punctuation.clear();
        }
        self.add_path(&path);
    }

    fn add_path(&mut self, path: &[String]) {
        if !path.is_empty() && !self.paths.contains(path) {
            self.paths.insert(path.to_vec());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_joined_and_members_kept_apart() {
        let mentions = Mentions::of(quote::quote!(use a::{b, c::d};, x.len() + 0..N));
        let paths: Vec<_> = mentions.paths.iter().map(|path| path.join("::")).collect();
        assert_eq!(paths, ["N", "a", "a::b", "a::c::d", "use", "x"]);
        assert!(mentions.members.contains("len"));
    }
}
