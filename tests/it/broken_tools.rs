//! The warnings of a rule that will break one of the project's tools.

use crate::support::*;

const MARK: &str = "holds for processes too";
const GENERATED: &str = r#"add "toolcell": {"callOnly": ["generated"]} to trusted settings"#;

fn warnings_of(cell: &Cell) -> Vec<String> {
    let all = cell.opened["warnings"].as_array().unwrap().iter();
    all.map(|text| text.as_str().unwrap().to_owned()).filter(|text| text.contains(MARK)).collect()
}

/// What `explain` warns of.
fn warned(world: &World, flags: &[&str]) -> Vec<String> {
    let output =
        world.toolcell(&[&["explain"], flags, &["Bash", "true"]].concat()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = String::from_utf8(output.stderr).unwrap();
    text.lines().filter(|line| line.contains(MARK)).map(String::from).collect()
}

fn mixed_project(world: &World) {
    world.git_init();
    world.write(
        "apps/web/package.json",
        r#"{"scripts": {"build": "vite build"}, "devDependencies": {"vite": "6"}}"#,
    );
    world.write("Makefile", "build/a: a.o\n\t$(CC) a.o\nclean:\n\trm -rf build\n");
    world.sh("mkdir api; touch api/{pyproject.toml,uv.lock} apps/web/{.env,package-lock.json} Cargo.toml configure.ac");
}

in_both_isolations!(
    fn the_line_that_a_warning_gives_mends_the_tool(world: &World, host: Host) {
        world.git_init();
        let commit = "git commit -q --allow-empty -m text";
        for rule in ["Read(./.git/**)", "Edit(*.lock)", "Read(logs/**)", "Read(.git/config)"] {
            world.sh(commit);
            let settings = json!({"permissions": {"deny": [rule]}});
            let cell = host.cell(world, json!({"settings": settings}));
            let [warning] = &warnings_of(&cell)[..] else { panic!("{}", cell.opened) };
            assert_has(warning, &format!("{rule} {MARK}, and will break git"));
            cell.bash(commit).fails("");

            let line = warning.split_once(": add ").unwrap().1.split_once(" to trusted").unwrap().0;
            let mut mended: Value = serde_json::from_str(&format!("{{{line}}}")).unwrap();
            mended["permissions"] = settings["permissions"].clone();
            let cell = host.cell(world, json!({"settings": mended}));
            assert_eq!(warnings_of(&cell), [""; 0]);
            cell.sh(commit);
        }
    }
);

as_one!(
    User,
    fn a_rule_is_warned_of_only_where_the_project_has_the_tool(world: &World) {
        let cases = [
            ("Read(node_modules/**)", "npm run, which reads apps/web/node_modules/", true),
            ("Read(**/dist/**)", "vite", true),
            ("Read(/build/**)", "make", true),
            ("Read(./target/**)", "cargo", true),
            ("Read(**/*.log)", "configure, which writes config.log", true),
            ("Edit(package-lock.json)", "installing packages", true),
            ("Edit(uv.lock)", "uv", true),
            ("Bash(python*-c:*)", "python -m venv", false),
            ("Bash(sh -c *)", "make", false),
            ("Bash(env:*)", "npm run", false),
        ];
        let all: Vec<&str> = cases.iter().flat_map(|(rule, ..)| ["--deny", rule]).collect();
        assert_eq!(warned(world, &all), [""; 0]);
        mixed_project(world);
        for (rule, tool, is_generated) in cases {
            let [warning] = &warned(world, &["--deny", rule])[..] else { panic!("{rule}") };
            assert_has(warning, &format!("will break {tool}"));
            let own_entry = format!(r#"{{"callOnly": ["{rule}"]}}"#);
            assert_has(warning, if is_generated { GENERATED } else { &own_entry });
        }
        assert_eq!(warned(world, &[&all[..], &["--call-only", "generated"]].concat()).len(), 3);
        assert_has(&warned(world, &["--ask", "Edit(uv.lock)"])[0], "will interrupt uv");
    },
    fn no_warning_comes_where_an_exemption_fits_or_the_tool_is_meant(world: &World) {
        mixed_project(world);
        let exempt = ["Read(.env*)", "Bash(git reset --hard*)", "Bash(rm -rf *)", "Bash(chmod*)"];
        let exempt: Vec<&str> = exempt.into_iter().flat_map(|rule| ["--deny", rule]).collect();
        let others = [
            "--deny=Read(**/*.pem)", "--deny=Read(**/*token*)", "--deny=Read(__pycache__/**)",
            "--deny=Bash(npm *)", "--deny=Bash(cargo *)", "--ask=Read(./build/**)",
        ];
        assert_eq!(warned(world, &[&exempt[..], &others].concat()), [""; 0]);
        let strict = warned(world, &[&exempt[..], &["--strict-rules"]].concat());
        assert_eq!(strict.len(), 4, "{strict:?}");
        strict.iter().for_each(|warning| assert_has(warning, "do without strictRules"));
    },
    fn lint_staged_needs_its_reset_and_the_starting_policy_allows_that(world: &World) {
        mixed_project(world);
        world.write("package.json", r#"{"lint-staged": {"*.js": "eslint"}}"#);
        world.sh("mkdir .husky; touch .pre-commit-config.yaml");
        assert_has(
            &warned(world, &["--deny", "Bash(git reset --hard*)"])[0],
            "will break lint-staged, which starts `git reset --hard HEAD`",
        );
        assert!(world.toolcell(&["init"]).output().unwrap().status.success());
        assert!(world.toolcell(&["check", "--strict"]).output().unwrap().status.success());
    },
    fn check_gives_the_rules_line_and_heeds_the_other_files(world: &World) {
        mixed_project(world);
        let check = || {
            let output = world.toolcell(&["check", "--strict"]).output().unwrap();
            (output.status.success(), String::from_utf8(output.stdout).unwrap())
        };
        let settings = "{\"permissions\": {\"deny\": [\n\"Read(.env)\",\n\"Read(/target/**)\"]}}";
        world.write(".claude/settings.json", settings);
        let (has_passed, text) = check();
        assert!(!has_passed && text.ends_with("warnings: 1\n"), "{text}");
        assert_has(&text, ".claude/settings.json:3: warning: Read(/target/**) holds");
        assert_has(&text, GENERATED);
        world.write(".claude/settings.local.json", r#"{"toolcell": {"callOnly": ["generated"]}}"#);
        assert!(check().0);
        // A cell does not heed that file unless the project is trusted.
        assert_eq!((warned(world, &[]).len(), warned(world, &["--trust-project"]).len()), (1, 0));

        world.write(
            ".claude/settings.local.json",
            r#"{"sandbox": {"filesystem": {"denyWrite": ["build"]}}}"#,
        );
        assert_has(check().1, "callOnly does not reach the sandbox lists");
    },
    fn a_manifest_that_is_no_plain_file_holds_nothing_up(world: &World) {
        world.sh("mkfifo package.json; mkdir Makefile; ln -s . loop");
        assert_eq!(warned(world, &["--deny", "Read(dist/**)"]), [""; 0]);
    }
);
