//! What each known tool reads, writes and starts by itself.
//!
//! A row lists only what the tool cannot do without. Python shrugs off a `__pycache__` that it cannot
//! write, so that is not here.

use self::Sign::{Entry, Mention};
use self::Step::{
    Reads, ReadsIfThere, Starts, StartsExempt, Writes, WritesIfNamedIn, WritesIfThere,
};

pub(super) struct Tool {
    pub name: &'static str,
    /// A call that uses it.
    pub call: &'static str,
    /// Any one of these shows that a folder uses it.
    pub signs: &'static [Sign],
    pub steps: &'static [Step],
}

pub(super) enum Sign {
    /// The folder has one of these names.
    Entry(&'static str),
    /// This file holds this text.
    Mention(&'static str, &'static str),
}

/// Paths are separated by spaces and start at the tool's folder. A `*` stands for a name that varies.
pub(super) enum Step {
    Reads(&'static str),
    Writes(&'static str),
    /// Each path counts only if its first part exists.
    ReadsIfThere(&'static str),
    WritesIfThere(&'static str),
    /// Each path counts only if this file names its first part.
    WritesIfNamedIn(&'static str, &'static str),
    Starts(&'static [&'static str]),
    /// These matter only under `strictRules`.
    StartsExempt(&'static [&'static str]),
}

const PYTHON: Sign = Entry("pyproject.toml requirements.txt setup.py setup.cfg Pipfile");
const BUILD_DIRS: &str = "build/* dist/* out/* obj/*";

pub(super) const TOOLS: &[Tool] = &[
    Tool {
        name: "git",
        call: "git commit -m text",
        signs: &[Entry(".git")],
        steps: &[
            Reads(".git/HEAD .git/config"),
            Writes(".git/index .git/index.lock .git/objects/*/* .git/refs/heads/* .git/logs/HEAD"),
        ],
    },
    Tool {
        name: "git stash",
        call: "git stash",
        signs: &[Entry(".git")],
        steps: &[StartsExempt(&["git reset --hard -q --no-recurse-submodules"])],
    },
    Tool {
        name: "lint-staged",
        call: "git commit -m text",
        signs: &[
            Mention("package.json", "\"lint-staged\""),
            Entry(
                ".lintstagedrc .lintstagedrc.json .lintstagedrc.js .lintstagedrc.mjs .lintstagedrc.yaml
                .lintstagedrc.yml lint-staged.config.js lint-staged.config.mjs lint-staged.config.cjs",
            ),
        ],
        steps: &[Starts(&[
            "git reset --hard HEAD",
            "git stash create",
            "git stash apply --quiet --index 0",
            "git stash drop --quiet 0",
            "git apply -v --whitespace=nowarn PATCH",
        ])],
    },
    Tool {
        name: "pre-commit",
        call: "git commit -m text",
        signs: &[Entry(".pre-commit-config.yaml")],
        steps: &[Starts(&["git checkout -- .", "git apply --whitespace=nowarn PATCH", "python3 -S -c CODE"])],
    },
    Tool {
        name: "husky",
        call: "git commit -m text",
        signs: &[Entry(".husky")],
        steps: &[Starts(&["env sh .husky/_/pre-commit", "sh -e .husky/pre-commit"])],
    },
    Tool {
        name: "npm run",
        call: "npm run build",
        signs: &[Entry("package.json")],
        steps: &[
            Reads("package.json node_modules/*/package.json node_modules/.bin/*"),
            Starts(&["env node npm", "node npm", "sh -c SCRIPT"]),
        ],
    },
    Tool {
        name: "installing packages",
        call: "npm install",
        signs: &[Entry("package.json")],
        steps: &[
            Writes("node_modules/*/package.json"),
            WritesIfThere(
                "package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock bun.lockb",
            ),
        ],
    },
    Tool {
        name: "the build script",
        call: "npm run build",
        signs: &[Mention("package.json", "\"build\"")],
        steps: &[
            WritesIfThere(BUILD_DIRS),
            WritesIfNamedIn("package.json", BUILD_DIRS),
            WritesIfThere(".nuxt/* .output/* .svelte-kit/* .astro/* .angular/* .turbo/*"),
        ],
    },
    Tool {
        name: "vite",
        call: "npx vite",
        signs: &[Mention("package.json", "\"vite\"")],
        steps: &[Writes("dist/index.html dist/assets/*.js"), ReadsIfThere(".env .env.local")],
    },
    Tool {
        name: "Next.js",
        call: "npx next build",
        signs: &[Mention("package.json", "\"next\"")],
        steps: &[Writes(".next/*")],
    },
    Tool {
        name: "python -m venv",
        call: "python3 -m venv .venv",
        signs: &[PYTHON],
        steps: &[Starts(&["python3 -W ignore::DeprecationWarning -c CODE"])],
    },
    Tool {
        name: "the virtual environment",
        call: "python3 -m pytest",
        signs: &[PYTHON],
        steps: &[
            ReadsIfThere(".venv/pyvenv.cfg .venv/bin/python venv/pyvenv.cfg venv/bin/python"),
            WritesIfThere(".venv/lib/*/site-packages/*/*.py venv/lib/*/site-packages/*/*.py"),
        ],
    },
    Tool {
        name: "python-dotenv",
        call: "python3 app.py",
        signs: &[Mention("requirements.txt", "dotenv"), Mention("pyproject.toml", "dotenv")],
        steps: &[ReadsIfThere(".env")],
    },
    Tool {
        name: "uv",
        call: "uv sync",
        signs: &[Entry("uv.lock")],
        steps: &[Writes("uv.lock .venv/pyvenv.cfg"), Starts(&["python3 -I -B -c CODE"])],
    },
    Tool {
        name: "Poetry",
        call: "poetry install",
        signs: &[Entry("poetry.lock")],
        steps: &[Writes("poetry.lock"), Starts(&["python3 -I -W ignore -c CODE"])],
    },
    Tool {
        name: "cargo",
        call: "cargo build",
        signs: &[Entry("Cargo.toml")],
        steps: &[
            Reads("Cargo.toml"),
            WritesIfThere("Cargo.lock"),
            Writes("target/debug/deps/*.o target/debug/deps/*.d target/debug/build/*/output"),
            ReadsIfThere("vendor/*/Cargo.toml"),
            Starts(&["rustc --crate-name NAME", "cc -o PROGRAM"]),
        ],
    },
    Tool {
        name: "go",
        call: "go build",
        signs: &[Entry("go.mod")],
        steps: &[Reads("go.mod"), WritesIfThere("go.sum"), ReadsIfThere("vendor/modules.txt")],
    },
    Tool {
        name: "make",
        call: "make",
        signs: &[Entry("Makefile")],
        steps: &[
            WritesIfNamedIn("Makefile", BUILD_DIRS),
            Starts(&["/bin/sh -c RECIPE"]),
        ],
    },
    Tool {
        name: "make",
        call: "make",
        signs: &[Mention("Makefile", "$(CC)"), Mention("Makefile", "$(CXX)")],
        steps: &[Writes("*.o")],
    },
    Tool {
        name: "make clean",
        call: "make clean",
        signs: &[Mention("Makefile", "rm -rf ")],
        steps: &[StartsExempt(&["rm -rf build"])],
    },
    Tool {
        name: "configure",
        call: "./configure",
        signs: &[Entry("configure.ac configure.in")],
        steps: &[
            Writes("config.log config.status conftest.c conftest.o"),
            Starts(&[
                "/bin/sh ./configure",
                "/bin/sh -c SCRIPT",
                "/bin/bash -c SCRIPT",
                "/bin/bash ./config.status",
                "cat confdefs.h",
                "sed -n SCRIPT",
                "grep -v PATTERN conftest.err",
                "awk -f SCRIPT",
                "expr 1 + 1",
                "sort",
                "mkdir conf.dir",
                "ln -s conf.file conf",
                "ls -di .",
                "gcc -c conftest.c",
            ]),
            StartsExempt(&["rm -f conftest.o", "rm -rf conftest.dSYM", "chmod +x ./config.status"]),
        ],
    },
    Tool {
        name: "CMake",
        call: "cmake --build build",
        signs: &[Entry("CMakeLists.txt")],
        steps: &[Writes("build/CMakeCache.txt build/CMakeFiles/*/*.o")],
    },
    Tool {
        name: "Maven",
        call: "mvn package",
        signs: &[Entry("pom.xml")],
        steps: &[Writes("target/classes/*.class target/*.jar")],
    },
    Tool {
        name: "Gradle",
        call: "./gradlew build",
        signs: &[Entry("build.gradle build.gradle.kts")],
        steps: &[Writes("build/classes/*/*.class .gradle/*/*.lock")],
    },
    Tool {
        name: "Composer",
        call: "composer install",
        signs: &[Entry("composer.json")],
        steps: &[Writes("vendor/autoload.php"), WritesIfThere("composer.lock")],
    },
    Tool {
        name: "Bundler",
        call: "bundle install",
        signs: &[Entry("Gemfile.lock")],
        steps: &[Writes("Gemfile.lock")],
    },
];
