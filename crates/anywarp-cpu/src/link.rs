//! Joins PTX modules into one, as a program built with relocatable device code needs.
//!
//! The vm takes declarations and definitions in any order, so the texts can follow one another once
//! three things are settled: one definition of each weak symbol stays, private names that clash are
//! changed, and source files are numbered anew. All that is malformed is left for the vm to refuse.

use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};

/// One module that holds all of `modules`.
pub(crate) fn link(modules: &[String]) -> String {
    if let [only] = modules {
        return only.clone();
    }
    let modules: Vec<_> = modules.iter().map(|text| items(text)).collect();
    let all = || modules.iter().flatten();
    let mut linked = String::new();
    for directive in [".version", ".target", ".address_size"] {
        let stated = all().filter(|item| item.directive == directive);
        let newest = stated.max_by_key(|item| item.rank());
        linked.extend(newest.map(|item| format!("{}\n", item.text.trim())));
    }

    let mut users = FxHashMap::<_, FxHashSet<usize>>::default();
    for (index, items) in modules.iter().enumerate() {
        for name in items.iter().filter_map(|item| item.name) {
            users.entry(name).or_default().insert(index);
        }
    }
    let is_strong = |item: &&Item| item.is_definition && item.directive == ".visible";
    let mut defined: FxHashSet<_> = all().filter(is_strong).map(|item| item.name).collect();

    let mut files_before = 0;
    for (index, items) in modules.iter().enumerate() {
        let private = items.iter().filter(|item| item.is_private());
        let private = private.filter_map(|item| item.name);
        let rewrite = Rewrite {
            clashes: private.filter(|name| users[name].len() > 1).collect(),
            index,
            files_before,
        };
        for item in items {
            match item.directive {
                ".version" | ".target" | ".address_size" | ".section" => continue,
                ".weak" | ".common" if item.is_definition && !defined.insert(item.name) => continue,
                ".file" => files_before = files_before.max(rewrite.files_before + item.rank().0),
                _ => {}
            }
            rewrite.append(item.text, &mut linked);
        }
        linked.push('\n');
    }
    linked
}

/// A directive, variable or function at the top level, with any comments before it.
#[derive(Default)]
struct Item<'a> {
    text: &'a str,
    /// Its first token, which for a symbol is its linkage, if it has any.
    directive: &'a str,
    /// The symbol that it declares.
    name: Option<&'a str>,
    is_definition: bool,
}

impl Item<'_> {
    fn is_private(&self) -> bool {
        !matches!(self.directive, ".extern" | ".visible" | ".weak" | ".common")
    }

    /// Orders the operands of directives: `8.7` after `8.0`, and `sm_90a` after `sm_90`.
    fn rank(&self) -> (u64, u64, usize) {
        let mut tokens = tokens(self.text).filter(|token| !is_blank(token));
        let operand = tokens.nth(1).unwrap_or_default();
        let digits = operand.split(|it: char| !it.is_ascii_digit());
        let mut numbers = digits.filter_map(|it| it.parse::<u32>().ok());
        let mut number = || numbers.next().map_or(0, u64::from);
        (number(), number(), operand.len())
    }
}

fn items(mut text: &str) -> Vec<Item<'_>> {
    let mut items = Vec::new();
    while !text.is_empty() {
        let item = first_item(text);
        text = &text[item.text.len()..];
        items.push(item);
    }
    items
}

fn first_item(text: &str) -> Item<'_> {
    let mut item = Item::default();
    let mut depth = 0_usize;
    let mut is_function = false;
    let mut has_initialiser = false;
    for token in tokens(text) {
        item.text = &text[..item.text.len() + token.len()];
        if item.directive.is_empty() && !is_blank(token) {
            item.directive = token;
        }
        // These have no terminator, so compilers give each a line.
        if matches!(
            item.directive,
            ".version" | ".target" | ".address_size" | ".file"
        ) {
            if token == "\n" {
                break;
            }
            continue;
        }
        match token {
            "(" | "{" => depth += 1,
            "}" if depth == 1 && !has_initialiser => {
                item.is_definition = true;
                break;
            }
            ")" | "}" => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            ".func" | ".entry" => is_function = true,
            "=" => has_initialiser = true,
            ";" => {
                item.is_definition = !is_function;
                break;
            }
            _ if is_name(token) && item.directive != ".alias" => _ = item.name.get_or_insert(token),
            _ => {}
        }
    }
    item
}

/// What changes in one module's text.
struct Rewrite<'a> {
    /// Its private names that another module also has.
    clashes: FxHashSet<&'a str>,
    index: usize,
    files_before: u64,
}

impl Rewrite<'_> {
    fn append(&self, text: &str, linked: &mut String) {
        let mut previous = "";
        for token in tokens(text) {
            let is_file = matches!(previous, ".file" | ".loc" | "inlined_at");
            let _ = match is_file.then(|| token.parse::<u32>()) {
                Some(Ok(file)) => write!(linked, "{}", self.files_before + u64::from(file)),
                _ if self.clashes.contains(token) => write!(linked, "{token}$in{}", self.index),
                _ => linked.write_str(token),
            };
            if !is_blank(token) {
                previous = token;
            }
        }
    }
}

/// Cuts all of `text` into words, strings, comments and single characters.
fn tokens(mut text: &str) -> impl Iterator<Item = &str> {
    let is_word = |it: char| it.is_ascii_alphanumeric() || matches!(it, '_' | '$' | '%' | '.');
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let len = match first {
            '/' if text.starts_with("//") => text.find('\n'),
            '/' if text.starts_with("/*") => text[2..].find("*/").map(|end| end + 4),
            '"' => text[1..].find('"').map(|end| end + 2),
            _ if is_word(first) => text.find(|it| !is_word(it)),
            _ => Some(first.len_utf8()),
        };
        let token;
        (token, text) = text.split_at(len.unwrap_or(text.len()));
        Some(token)
    })
}

fn is_blank(token: &str) -> bool {
    token.starts_with(char::is_whitespace) || token.starts_with("//") || token.starts_with("/*")
}

fn is_name(token: &str) -> bool {
    token.starts_with(|it: char| it.is_ascii_alphabetic() || matches!(it, '_' | '$' | '%'))
}

#[cfg(test)]
mod tests {
    use super::link;

    fn module(header: &str, linkage: &str, body: &str) -> String {
        format!(
            "// {{ a comment\n{header}\n.address_size 64\n\
             .global .b8 $str[2] = {{1, 2}};\n\
             {linkage} .func (.param .b32 out) shared() {{ .loc 1 7 1\n {body} ret; }}\n\
             .file 1 \"{body}\"\n.section .debug_str {{ .b8 0 }}"
        )
    }

    #[test]
    fn one_definition_of_each_symbol_stays() {
        let linked = link(&[
            module(".version 8.0\n.target sm_90", ".weak", "trap;"),
            module(".version 7.8\n.target sm_90a", ".visible", "exit;"),
            module(".version 7.0\n.target sm_80", ".weak", "brkpt;"),
        ]);
        anywarp_vm::Module::parse(linked.as_bytes()).unwrap();
        assert_eq!(linked.matches("shared()").count(), 1);
        for kept in [
            ".version 8.0",
            "sm_90a",
            ".loc 2 7 1\n exit;",
            ".file 2 \"exit;\"",
        ] {
            assert!(linked.contains(kept), "{kept} is not in {linked}");
        }
    }

    #[test]
    fn two_strong_definitions_are_refused() {
        let strong = module(".version 8.0\n.target sm_80", ".visible", "");
        let linked = link(&[strong.clone(), strong]);
        let error = anywarp_vm::Module::parse(linked.as_bytes()).err().unwrap();
        assert!(error.message.contains("`shared` is defined twice"));
    }
}
