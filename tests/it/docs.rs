use std::fs;

#[test]
fn every_test_that_the_threat_model_names_exists() {
    let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it")).unwrap();
    let sources: String =
        files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect();
    let (promises, _) =
        include_str!("../../docs/threat-model.md").split_once("## What a cell can lack").unwrap();
    let last_cells = promises.lines().filter_map(|row| row.strip_suffix(" |")?.rsplit('|').next());
    let names: Vec<&str> = last_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    assert!(names.len() > 20);
    for name in names {
        assert!(sources.contains(&format!("fn {name}(")), "there is no test {name}");
    }
}
