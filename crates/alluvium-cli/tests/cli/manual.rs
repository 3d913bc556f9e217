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
