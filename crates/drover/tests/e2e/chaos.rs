//! The short chaos run, and the page that names the test of each promise.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::harness::{Running, lacks_hosts, lacks_program, source, source_text};

#[test]
fn no_promise_is_broken_in_a_round_of_every_fault() {
    if lacks_hosts() || lacks_program("python3") {
        return;
    }
    let mut chaos = Command::new(source("tests/chaos/run"));
    chaos.args(["--seed=1", "--quick", env!("CARGO_BIN_EXE_drover")]);
    let report = Running::start(chaos).wait_for(Duration::from_secs(900)).succeeded();
    assert!(report.ends_with("\n0 problems"), "{report}");
}

fn rust_in(directory: &Path) -> String {
    let text_of = |path: &Path| match path.extension() {
        Some(extension) if extension == "rs" => std::fs::read_to_string(path).unwrap(),
        _ if path.is_dir() && !path.ends_with("target") => rust_in(path),
        _ => String::new(),
    };
    directory.read_dir().unwrap().map(|entry| text_of(&entry.unwrap().path())).collect()
}

#[test]
fn each_promise_on_the_page_of_failures_names_tests_that_exist() {
    let page = source_text("docs/failures.md");
    let code: String = rust_in(&source("crates")).split_whitespace().collect();
    let tables = page.split("\n\n").filter(|table| table.contains("| Shown by |"));
    let rows: Vec<&str> = tables.flat_map(|table| table.lines().skip(2)).collect();
    assert!(!rows.is_empty());
    for row in rows {
        let cell = row.rsplit('|').nth(1).unwrap();
        let names: Vec<&str> = cell.split('`').skip(1).step_by(2).collect();
        assert!(!names.is_empty(), "no test is named in {row}");
        for name in names {
            assert!(code.contains(&format!("#[test]fn{name}()")), "there is no test {name}");
        }
    }
}
