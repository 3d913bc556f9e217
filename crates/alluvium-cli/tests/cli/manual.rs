//! The manual's examples run.

use crate::Sandbox;

#[test]
fn each_statement_has_an_example_that_runs() {
    let mut script = String::new();
    for section in include_str!("../../statements.md").split("\n## ").skip(1) {
        let (_, example) = section.split_once("```sql").expect(section);
        script += example.split("```").next().unwrap();
    }
    let outcome = Sandbox::new().run_with_input(&["--format", "json"], script.as_bytes());
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    assert_eq!(
        outcome.stdout.lines().count(),
        alluvium::split_script(&script).len()
    );
}

#[test]
fn completions_know_the_options() {
    let script = Sandbox::new().run(&["completions", "bash"]).succeeded();
    assert!(script.contains("--memory-limit") && script.contains("--allow-path"));
}

#[test]
fn the_sql_of_the_readme_runs() {
    let (_, rest) = include_str!("../../README.md")
        .split_once("```sql")
        .unwrap();
    let printed = Sandbox::new().output("csv", rest.split_once("```").unwrap().0);
    assert!(
        printed.ends_with("item,amount\npear,4\nplum,9\n"),
        "{printed}"
    );
}
