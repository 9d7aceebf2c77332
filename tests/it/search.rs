use crate::support::*;

fn project(world: &World) -> Cell {
    world.git_init();
    world.write(".gitignore", "built/\n");
    world.write("src/a.rs", "one\nneedle Needle\nthree\nfour\nfive\nneedle\n");
    world.write("src/deep/b.py", "needle\n");
    world.write(".hidden.rs", "needle\n");
    world.write("built/c.rs", "needle\n");
    world.write("binary", "\0needle\n");
    world.sh("mkfifo fifo; touch -d 2001-01-01 src/a.rs; touch -d 2002-01-01 .hidden.rs; touch -d 2003-01-01 built/c.rs");
    world.cell()
}

#[track_caller]
fn shown(world: &World, cell: &Cell, tool: &str, input: Value) -> String {
    cell.call(tool, input).ok().text().replace(&format!("{}/", world.work.display()), "")
}

as_both!(
    fn glob_lists_newest_first_with_hidden_and_ignored_files(world: &World) {
        let cell = project(world);
        let glob = |pattern: &str| shown(world, &cell, "Glob", json!({"pattern": pattern}));
        assert_eq!(glob("**/*.rs"), "built/c.rs\n.hidden.rs\nsrc/a.rs");
        assert_eq!(glob("*.{py,txt}"), "src/deep/b.py");
        assert_eq!(glob("src/*"), "src/a.rs");
        assert_eq!(glob(&format!("{}/src/*.rs", world.work.display())), "src/a.rs");
        assert_eq!(glob("./*.py"), "No files found.");
        cell.call("Glob", json!({"pattern": "["})).fails("Invalid pattern");

        world.sh("mkdir many; touch many/{1..150}");
        assert_has(glob("many/*"), "newest 100 of 150");
    }

    fn grep_obeys_gitignore_and_its_filters(world: &World) {
        let cell = project(world);
        let grep = |input| shown(world, &cell, "Grep", input);
        assert_eq!(grep(json!({"pattern": "needle"})), "src/deep/b.py\n.hidden.rs\nsrc/a.rs");
        assert_eq!(grep(json!({"pattern": "needle", "type": "py"})), "src/deep/b.py");
        assert_eq!(
            grep(json!({"pattern": "needle", "glob": "a.*", "output_mode": "count"})),
            "src/a.rs:2"
        );
        assert_eq!(grep(json!({"pattern": "needle", "glob": "./src/*.rs built/**"})), "src/a.rs");
        assert_eq!(
            grep(json!({"pattern": "needle", "glob": "a.{rs,c},*.py"})),
            "src/deep/b.py\nsrc/a.rs"
        );
        assert_eq!(grep(json!({"pattern": "repositoryformatversion"})), "No matches found.");
        cell.call("Grep", json!({"pattern": "("})).fails("Invalid pattern");
        cell.call("Grep", json!({"pattern": "a\\nb"})).fails("set multiline");
        cell.call("Grep", json!({"pattern": "a", "path": "missing"})).fails("does not exist");
    }

    #[needs(Ripgrep)]
    fn grep_shows_content_as_ripgrep_does(world: &World) {
        let cell = project(world);
        for (mut input, flags) in [
            (json!({"pattern": "needle"}), "-n needle"),
            (json!({"pattern": "needle", "-n": false, "-B": 1}), "-N -B1 needle"),
            (json!({"pattern": "needle", "-C": 1}), "-n -C1 needle"),
            (json!({"pattern": "NEEDLE", "-i": true, "-o": true}), "-nio NEEDLE"),
            (
                json!({"pattern": "three.four", "multiline": true}),
                "-nU --multiline-dotall three.four",
            ),
        ] {
            (input["output_mode"], input["path"]) = (json!("content"), json!("src"));
            assert_eq!(
                shown(world, &cell, "Grep", input),
                world.sh(&format!("rg --sort path {flags} src")).trim_end()
            );
        }
    }

    fn grep_pages_through_many_matches(world: &World) {
        world.sh("seq 1000 >a; seq 1000 >b");
        let input =
            json!({"pattern": ".", "output_mode": "content", "offset": 999, "head_limit": 2});
        let page = shown(world, &world.cell(), "Grep", input);
        assert!(
            page.starts_with("a:1000:1000\nb:1:1\n[toolcell]") && page.ends_with("offset 1001."),
            "{page}"
        );
    }
);
