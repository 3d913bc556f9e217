//! `docs/errors.md` agrees with the table of classes. `ALLUVIUM_REWRITE=1` writes its list anew.

use std::fmt::Write;

use alluvium_error::Class;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/errors.md");
const HEADER: &str = "| class | kind | SQLSTATE | try again |\n| --- | --- | --- | --- |\n";

/// The page up to its list, and the list.
fn page() -> (String, String) {
    let text = std::fs::read_to_string(PAGE).unwrap();
    let (prose, list) = text.split_once(HEADER).expect("a list of all classes");
    (prose.to_owned(), list.to_owned())
}

#[test]
fn the_list_has_every_class() {
    let mut list = String::new();
    for class in Class::all() {
        let (kind, state) = (class.kind(), class.sqlstate());
        let again = if class.is_retryable() { "yes" } else { "" };
        writeln!(list, "| `{class}` | {kind:?} | {state} | {again} |").unwrap();
    }
    let (prose, written) = page();
    match std::env::var_os("ALLUVIUM_REWRITE") {
        Some(_) => std::fs::write(PAGE, [&prose, HEADER, &list].concat()).unwrap(),
        None => assert!(written == list, "run this test with ALLUVIUM_REWRITE=1"),
    }
}

#[test]
fn the_advice_is_about_classes_that_exist() {
    let (prose, _) = page();
    let rows = prose.lines().filter(|line| line.starts_with("| `"));
    let first_cells = rows.filter_map(|row| row.split('|').nth(1));
    let names = Vec::from_iter(first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    assert!(names.contains(&"DIVIDE_BY_ZERO"));
    for name in names {
        let is_meant = |class: Class| match name.strip_suffix('*') {
            Some(start) => class.name().starts_with(start),
            None => class.name() == name,
        };
        assert!(Class::all().any(is_meant), "there is no class {name}");
    }
}
