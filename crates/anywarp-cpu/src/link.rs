//! Joins PTX modules into one, as a program built with relocatable device code needs.
//!
//! The vm takes declarations and definitions in any order, so the texts can follow one another once
//! three things are settled: one definition of each weak symbol stays, private names that clash are
//! changed, and source files are numbered anew. All that is malformed is left for the vm to refuse.

use std::fmt::Write;

use anywarp_ptx_syntax::{Header, Lexer, TokenKind};
use rustc_hash::{FxHashMap, FxHashSet};

/// One module that holds all of `texts`.
pub(crate) fn link(texts: &[String]) -> String {
    if let [only] = texts {
        return only.clone();
    }
    let mut headers = Vec::new();
    let mut modules = Vec::new();
    for text in texts {
        let mut lexer = Lexer::new(text);
        let Ok(header) = Header::read(&mut lexer) else {
            // The vm will say what is wrong with it.
            return text.clone();
        };
        headers.push(header);
        modules.push(items(text, lexer));
    }
    let newest = headers.into_iter().reduce(|a, b| Header {
        version: a.version.max(b.version),
        target: a.target.max(b.target),
    });
    let mut linked = newest.map_or_else(String::new, |header| header.to_string());

    let mut modules_with_name = FxHashMap::<_, FxHashSet<usize>>::default();
    for (index, items) in modules.iter().enumerate() {
        for name in items.iter().filter_map(|item| item.name) {
            modules_with_name.entry(name).or_default().insert(index);
        }
    }
    let strong = modules.iter().flatten().filter(|item| item.is_strong());
    let mut defined: FxHashSet<_> = strong.map(|item| item.name).collect();

    let mut last_file = 0;
    for (index, items) in modules.iter().enumerate() {
        let private = items.iter().filter(|item| item.is_private());
        let private = private.filter_map(|item| item.name);
        let rewrite = Rewrite {
            clashes: private
                .filter(|name| modules_with_name[name].len() > 1)
                .collect(),
            index,
            files_before: last_file,
        };
        for item in items {
            match item.directive {
                ".section" => continue,
                ".weak" | ".common" if item.is_definition && !defined.insert(item.name) => continue,
                ".file" => last_file = last_file.max(rewrite.files_before + item.file_number()),
                _ => {}
            }
            rewrite.append(item.text, &mut linked);
        }
        linked.push('\n');
    }
    linked
}

/// Whether an input is the archive `libcudadevrt.a`, which some programs add to every link.
pub(crate) fn is_device_runtime(image: &[u8]) -> bool {
    const MEMBER: &[u8] = b"cuda_device_runtime.o";
    image.starts_with(b"!<arch>\n") && image.windows(MEMBER.len()).any(|bytes| bytes == MEMBER)
}

/// The module with our own copy of the device runtime, if it needs that.
pub(crate) fn with_device_runtime(text: &[u8]) -> Option<String> {
    const PREFIX: &str = "cudaCG";
    let text = str::from_utf8(text).ok().filter(|it| it.contains(PREFIX))?;
    let mut lexer = Lexer::new(text);
    Header::read(&mut lexer).ok()?;
    let mut items = items(text, lexer);
    items.retain(|item| item.name.is_some_and(|name| name.starts_with(PREFIX)));
    let is_needed = !items.is_empty() && items.iter().all(|item| !item.is_definition);
    // It goes last, so that the module's own lines keep their numbers.
    is_needed.then(|| [text, include_str!("device_runtime.ptx")].concat())
}

/// A directive, variable or function at the top level.
#[derive(Default)]
struct Item<'a> {
    /// All of it, with the comments and white space that follow.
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

    /// Whether it is a definition that overrides weak ones.
    fn is_strong(&self) -> bool {
        self.is_definition && self.directive == ".visible"
    }

    /// The 3 of `.file 3 "a.cu"`.
    fn file_number(&self) -> u64 {
        let operand = Lexer::new(self.text).nth(1);
        let number = operand.and_then(|token| token.text.parse::<u32>().ok());
        number.map_or(0, u64::from)
    }
}

/// The items that remain in `lexer`, which is reading `text`.
fn items<'a>(text: &'a str, mut lexer: Lexer<'a>) -> Vec<Item<'a>> {
    let mut items = Vec::new();
    while lexer.peek().kind != TokenKind::End {
        let start = lexer.peek().offset;
        let mut item = take_item(&mut lexer);
        item.text = &text[start..lexer.peek().offset];
        items.push(item);
    }
    items
}

/// Takes the tokens of one item, and works out all but its text.
fn take_item<'a>(lexer: &mut Lexer<'a>) -> Item<'a> {
    let mut item = Item {
        directive: lexer.peek().text,
        ..Item::default()
    };
    if matches!(item.directive, ".address_size" | ".file") {
        // These have no terminator, and so last until the next directive.
        lexer.advance();
        while !matches!(lexer.peek().kind, TokenKind::Directive | TokenKind::End) {
            lexer.advance();
        }
        return item;
    }
    let mut depth = 0_usize;
    let mut is_function = false;
    let mut has_initialiser = false;
    for token in lexer {
        match token.text {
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
            name if token.kind == TokenKind::Word && item.directive != ".alias" => {
                item.name.get_or_insert(name);
            }
            _ => {}
        }
    }
    item
}

/// What changes in one module's text.
struct Rewrite<'a> {
    /// Its private names that another module also has.
    clashes: FxHashSet<&'a str>,
    /// Its place among the modules, which makes those names unique.
    index: usize,
    /// What is added to the number of each of its source files.
    files_before: u64,
}

impl Rewrite<'_> {
    fn append(&self, text: &str, linked: &mut String) {
        let mut copied = 0;
        let mut previous = "";
        for token in Lexer::new(text) {
            linked.push_str(&text[copied..token.offset]);
            let word = token.text;
            let is_file = matches!(previous, ".file" | ".loc" | "inlined_at");
            let _ = match is_file.then(|| word.parse::<u32>()) {
                Some(Ok(file)) => write!(linked, "{}", self.files_before + u64::from(file)),
                _ if self.clashes.contains(word) => write!(linked, "{word}$in{}", self.index),
                _ => linked.write_str(word),
            };
            copied = token.span().end;
            previous = word;
        }
        linked.push_str(&text[copied..]);
    }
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
    fn layout_and_escaped_quotes_do_not_hide_a_symbol() {
        let text = r#".version 8.0 .target sm_80 .file 1 "a\"{" .weak.func f() { ret; }"#;
        let linked = link(&[text.to_owned(), text.to_owned()]);
        anywarp_vm::Module::parse(linked.as_bytes()).unwrap();
        assert_eq!(linked.matches("f()").count(), 1);
    }

    #[test]
    fn two_strong_definitions_are_refused() {
        let strong = module(".version 8.0\n.target sm_80", ".visible", "");
        let linked = link(&[strong.clone(), strong]);
        let error = anywarp_vm::Module::parse(linked.as_bytes()).err().unwrap();
        assert!(error.message.contains("`shared` is defined twice"));
    }
}
