use std::fs;

use crate::support::*;

as_one!(
    User,
    fn every_test_that_the_threat_model_names_exists(_world: &World) {
        let files = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it")).unwrap();
        let sources: String =
            files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok()).collect();
        let (promises, _) = include_str!("../../docs/threat-model.md")
            .split_once("## What a cell can lack")
            .unwrap();
        let last_cells =
            promises.lines().filter_map(|row| row.strip_suffix(" |")?.rsplit('|').next());
        let names: Vec<&str> =
            last_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
        assert!(names.len() > 20);
        // The suite has a harness of its own, which would never find such a test.
        assert!(!sources.contains(concat!("#[", "test]")), "declare it with as_both! or as_one!");
        for name in names {
            assert!(sources.contains(&format!("fn {name}(")), "there is no test {name}");
        }
    }
);

fn schema(world: &World) -> Vec<Value> {
    let document: Value =
        serde_json::from_slice(&world.toolcell(&["schema"]).output().unwrap().stdout).unwrap();
    document["methods"].as_array().unwrap().clone()
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

as_one!(
    User,
    fn the_protocols_page_and_the_schema_agree(world: &World) {
        let page = include_str!("../../docs/protocol.md");
        let (methods, server) = (schema(world), world.server());
        let section = |title: &str| {
            page.split("\n## ").find(|section| section.starts_with(title)).unwrap_or_default()
        };
        for method in &methods {
            let name = method["name"].as_str().unwrap();
            let row = page
                .lines()
                .find(|row| row.starts_with(&format!("| `{name}`")))
                .unwrap_or_default();
            let text = format!("{row}{}", section(&format!("`{name}`")));
            let text = if text.contains("job's status") || name.starts_with("job/") {
                text + section("Methods")
            } else {
                text
            };
            let params = method["params"]
                .as_array()
                .unwrap()
                .iter()
                .map(|param| param["name"].as_str().unwrap());
            let results = method["result"]["schema"]["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .map(|(field, _)| field.as_str());
            for field in params.clone().chain(results) {
                assert!(
                    quoted(&text).any(|word| word == field)
                        || text.contains(&format!("\"{field}\":")),
                    "{name}: {field} is not in the docs"
                );
            }
            if method["x-sender"] == "client" {
                let table = section("`cell/open`")
                    .lines()
                    .filter(|row| name == "cell/open" && row.starts_with("| `"))
                    .filter_map(|row| row.split('|').nth(1));
                for documented in table.chain(row.split('|').nth(2)).flat_map(quoted) {
                    assert!(
                        params.clone().any(|param| param == documented),
                        "{name} has no {documented}"
                    );
                }
                assert_ne!(
                    server.response(server.send(name, json!({})))["error"]["data"]["kind"],
                    "unknown_method"
                );
            }
        }
        for documented in section("Methods")
            .lines()
            .filter(|row| row.starts_with("| `"))
            .filter_map(|row| quoted(row).next())
        {
            assert!(
                methods.iter().any(|method| method["name"] == documented),
                "there is no {documented}"
            );
        }
    }
);

as_one!(
    User,
    fn each_command_has_one_description_in_its_help_and_its_manual_page(world: &World) {
        let toolcell = world.installed_binary();
        let all = world.sh(&format!("{toolcell} man pages; {toolcell} --help"));
        let commands = all.lines().skip_while(|line| *line != "Commands:").skip(1);
        let commands = commands.map_while(|line| line.trim().split_once(' '));
        let commands: Vec<_> = commands.filter(|(name, _)| *name != "help").collect();
        assert!(commands.len() > 10, "{all}");
        for (name, description) in commands {
            let own = world.sh(&format!("{toolcell} {name} --help"));
            assert_eq!(own.lines().next(), Some(description.trim()));
            let start: String = description
                .trim()
                .chars()
                .take_while(|&it| it.is_alphabetic() || it == ' ')
                .collect();
            assert_has(world.read(format!("pages/toolcell-{name}.1")), &start);
        }
    },
    fn bash_completes_subcommands_and_flags(world: &World) {
        let complete = "COMP_WORDS=(toolcell run --allow-d); COMP_CWORD=2; _toolcell toolcell --allow-d run; echo $COMPREPLY";
        assert_eq!(
            world.sh(&format!(
                "source <({} completions bash); {complete}",
                world.installed_binary()
            )),
            "--allow-domain\n"
        );
    }
);
