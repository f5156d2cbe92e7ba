//! Each rule fails when it should, and only then, on small made-up crates.

use std::collections::BTreeSet;

use crate::rules;
use crate::source::Source;

fn source(files: &[(&str, &str)]) -> Source {
    Source::read(&|wanted| files.iter().find(|(file, _)| *file == wanted).map(|file| file.1.into()))
}

fn lines(faults: BTreeSet<String>) -> String {
    Vec::from_iter(faults).join("\n")
}

/// The faults of a crate with two layers, whose lower one has a file with this text.
fn layering(text: &str) -> String {
    let files = [
        ("lib.rs", "mod low; mod high; pub use low::Low; pub use other::Foreign;"),
        ("low/mod.rs", "mod file; pub struct Low;"),
        ("low/file.rs", text),
        ("high.rs", "use crate::low::Low; pub struct High(super::low::Low);"),
    ];
    lines(rules::layering(&source(&files), &["low", "high"]))
}

#[test]
fn a_file_may_name_its_own_layer_lower_ones_and_other_crates() {
    let text = r#"
        //! [`High`](crate::High)
        use {super::Low, crate::low::file, std::high::High};
        pub(in crate::low) const TEXT: &str = "crate::high::High";
        mod inner { use super::super::*; }"#;
    assert_eq!(layering(text), "");
}

#[test]
fn an_import_from_a_higher_layer_is_found_however_it_is_written() {
    for text in [
        "use crate::high::High;",
        "use crate::{low::Low, high::{self as upper}};",
        "pub use crate::high::*;",
        "use super::super::high::High;",
        "fn f() { use crate::high; }",
        "fn f(_: Vec<crate::high::High>) {}",
        "fn f() { assert!(matches!(1, crate::high::ONE)); }",
        "mod inner { fn f() { super::super::super::high::run() } }",
        r#"#[cfg(any(test, feature = "testing"))] mod inner { use crate::high::High; }"#,
    ] {
        assert!(layering(text).ends_with("from a higher layer"), "{text}");
    }
}

#[test]
fn an_import_through_the_crate_root_is_found() {
    for text in
        ["use crate::Low;", "use crate::*;", "use super::super::Foreign;", "type T = crate::Low;"]
    {
        assert!(layering(text).ends_with("through the crate root"), "{text}");
    }
}

#[test]
fn test_modules_may_import_anything() {
    assert_eq!(layering("#[cfg(test)] mod tests { use crate::{Low, high::High}; }"), "");
    assert_eq!(layering("#[cfg(all(test, unix))] mod in_a_file_that_is_not_read;"), "");
}

#[test]
fn a_folder_or_file_that_is_in_no_layer_is_found() {
    let files = [("lib.rs", "mod a; mod b; mod c;"), ("a.rs", ""), ("b.rs", ""), ("c/mod.rs", "")];
    assert_eq!(
        lines(rules::layering(&source(&files), &["a"])),
        "b is in no layer\nc is in no layer"
    );
}

/// The faults of a crate whose `Wide` has `impl` blocks in three files, and which has this file too.
fn spread_types(text: &str) -> String {
    lines(rules::spread_types(&source(&[
        ("lib.rs", "mod a; mod b; mod c; mod d; pub use a::Wide;"),
        ("a.rs", "pub struct Wide; impl Wide {} impl Drop for Wide {}"),
        ("b.rs", "use crate::a::Wide; impl Wide {}"),
        ("c.rs", "impl Clone for crate::Wide {}"),
        ("d.rs", text),
    ])))
}

#[test]
fn a_fourth_file_of_a_type_is_found_whatever_it_calls_the_type() {
    for text in [
        "use crate::Wide; impl Wide {}",
        "use super::*; impl<T> From<T> for Wide {}",
        "use crate::a::Wide as Other; impl Other {}",
        "use crate::a; impl IntoIterator for &a::Wide {}",
        "type Other = crate::Wide; impl Other {}",
    ] {
        let fault = r#"a::Wide has impl blocks in {"a.rs", "b.rs", "c.rs", "d.rs"}"#;
        assert_eq!(spread_types(text), fault, "{text}");
    }
}

#[test]
fn another_type_of_the_same_name_and_a_test_module_do_not_count() {
    for text in [
        "use super::*; struct Wide; impl Wide {}",
        "use other::Wide; impl Trait for Wide {}",
        "#[cfg(test)] mod tests { impl crate::Wide {} }",
    ] {
        assert_eq!(spread_types(text), "", "{text}");
    }
}

/// The faults of a crate in which `c` imports `b`, and `b` imports `a`, which has this text.
fn circles(text: &str) -> String {
    let root = "mod a; mod b; mod c; pub use {c::{C, run}, other::Foreign}; fn main() { a::f() }";
    lines(rules::circles(&source(&[
        ("main.rs", root),
        ("a.rs", text),
        ("b.rs", "use crate::a::f;"),
        ("c.rs", "pub struct C(super::b::B); pub fn run() {}"),
    ])))
}

#[test]
fn a_circle_is_found_even_through_the_crate_root() {
    assert_eq!(circles("use crate::Foreign; #[cfg(test)] mod tests { use crate::C; }"), "");
    assert_eq!(
        circles("use crate::b::B;"),
        "a.rs imports b, which needs a\nb.rs imports a, which needs b"
    );
    for text in ["use crate::C;", "fn f() { crate::run() }"] {
        assert!(circles(text).starts_with("a.rs imports c, which needs a"), "{text}");
    }
    assert!(circles("use crate::main;").starts_with("a.rs imports the crate root"));
}
