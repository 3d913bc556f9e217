//! Huge, deep and random input.

use alluvium_error::class;
use alluvium_sql::{MAX_DEPTH, Statement, parse_statement};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::{parsed, refused};

/// A statement is the first part, the second repeated, the third, and the fourth repeated.
const SHAPES: &[[&str; 4]] = &[
    ["SELECT ", "(", "1", ")"],
    ["SELECT ", "f(", "1", ")"],
    ["SELECT ", "struct(", "1", " AS a)"],
    ["SELECT ", "(1, ", "1", " AS a)"],
    ["SELECT ", "f(1) OVER (ORDER BY ", "1", ")"],
    ["SELECT ", "f(1) FILTER (WHERE ", "1", ")"],
    ["SELECT ", "NOT ", "a", ""],
    ["SELECT ", "x -> ", "a", ""],
    ["SELECT ", "a[", "1", "]"],
    ["SELECT ", "a IN (", "1", ")"],
    ["SELECT ", "a LIKE ALL (", "1", ")"],
    ["SELECT ", "a OR b AND (", "1", ")"],
    ["SELECT ", "CASE WHEN ", "a", " THEN 1 END"],
    ["SELECT ", "CAST(", "1", " AS INT)"],
    ["SELECT a::", "STRUCT<a: ", "INT", ">"],
    ["SELECT ", "(SELECT ", "1", ")"],
    ["SELECT ", "(", "1", " + 1 + 1 + 1)"],
    ["SELECT ", "", "1", " + 1"],
    ["SELECT ", "", "1", " || 1 - 1"],
    ["SELECT ", "", "1", " << 1"],
    ["SELECT ", "", "a", "::INT"],
    ["SELECT ", "", "a", ":b::INT[0]"],
    ["SELECT ", "", "a", " IS NULL"],
    ["SELECT 1", " GROUP BY CUBE((SELECT 1", "", "))"],
    ["", "(", "SELECT 1", ")"],
    ["", "VALUES (", "1", ")"],
    ["", "SELECT * FROM (", "TABLE t", ")"],
    ["", "SELECT * FROM f((", "TABLE t", "))"],
    ["", "SELECT * FROM t JOIN u ON (", "TABLE t", ")"],
    ["", "WITH c AS (", "TABLE t", ") TABLE c"],
    ["SELECT * FROM ", "(", "t", ")"],
    ["SELECT * FROM ", "t JOIN (", "t", ")"],
    ["SELECT * FROM ", "", "t", " JOIN t"],
    ["", "", "SELECT 1", " UNION SELECT 1 UNION ALL SELECT 1"],
    ["", "", "SELECT 1", " EXCEPT SELECT 1"],
    ["", "", "SELECT 1", " INTERSECT SELECT 1"],
];

fn repeated([head, before, middle, after]: [&str; 4], times: usize) -> String {
    format!(
        "{head}{}{middle}{}",
        before.repeat(times),
        after.repeat(times)
    )
}

/// Runs on the smallest stack that threads commonly get.
fn on_small_stack(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(2 << 20).spawn(test);
    thread.unwrap().join().unwrap();
}

fn use_in_every_way(statement: Statement) {
    assert!(statement.clone() == statement);
    statement.walk(&mut crate::TableFactors(&mut |_| {}));
    let Statement::Query(query) = statement else {
        panic!("not a query");
    };
    assert!(!query.to_string().is_empty());
}

#[test]
fn the_deepest_tree_of_each_shape_fits_a_small_stack() {
    on_small_stack(|| {
        let counts: Vec<_> = (0..=MAX_DEPTH).collect();
        for &shape in SHAPES {
            let accepted =
                counts.partition_point(|&n| parse_statement(&repeated(shape, n)).is_ok());
            assert!(accepted > MAX_DEPTH / 20, "{shape:?}: {accepted}");
            use_in_every_way(parsed(&repeated(shape, accepted - 1)));
            for times in [accepted, 5_000] {
                assert_eq!(
                    refused(&repeated(shape, times)).class(),
                    class::FAILED_TO_PARSE_TOO_COMPLEX
                );
            }
        }
    });
}

/// With backtracking, each of these would double in time with each level.
#[test]
fn a_fault_deep_inside_is_found_at_once() {
    for &[head, before, _, after] in SHAPES {
        let error = refused(&repeated([head, before, " #", after], 14));
        assert_eq!(error.class().name(), "PARSE_SYNTAX_ERROR");
    }
}

#[test]
fn long_lists_and_runs_stay_shallow() {
    on_small_stack(|| {
        for (head, item, tail, times) in [
            ("VALUES (0, 'a')", ", (1, 'b')", "", 100_000),
            ("SELECT a IN (0", ", 1", ")", 100_000),
            ("SELECT a = 0", " OR a = 1 AND b", "", 10_000),
            ("SELECT a", " || b", "", 10_000),
            ("SELECT 0", " UNION ALL SELECT 1", "", 2_000),
        ] {
            use_in_every_way(parsed(&format!("{head}{}{tail}", item.repeat(times))));
        }
    });
}

const WORDS: &str = "SELECT FROM WHERE ( ) , . * a 1 'é' INTERVAL DAY TO - AS VALUES : :: [ ] < > \
    STRUCT CASE WHEN /*+ */ @ v1 IN JOIN SET = TIME ZONE INSERT INTO CREATE TABLE WITH ` ' \\ ;";

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_words_give_a_statement_or_a_caret(
        head in prop::sample::select(&["", "SELECT ", "SELECT * FROM "][..]),
        words in prop::collection::vec(prop::sample::select(Vec::from_iter(WORDS.split(' '))), 0..9),
    ) {
        if let Err(error) = parse_statement(&format!("{head}{}", words.join(" "))) {
            prop_assert!(error.to_string().ends_with('^'));
        }
    }
}
