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

const fn tool(
    name: &'static str,
    call: &'static str,
    signs: &'static [Sign],
    steps: &'static [Step],
) -> Tool {
    Tool { name, call, signs, steps }
}

#[rustfmt::skip]
pub(super) const TOOLS: &[Tool] = &[
    tool("git", "git commit -m text", &[Entry(".git")], &[
        Reads(".git/HEAD .git/config"),
        Writes(".git/index .git/index.lock .git/objects/*/* .git/refs/heads/* .git/logs/HEAD"),
    ]),
    tool("git stash", "git stash", &[Entry(".git")], &[StartsExempt(&["git reset --hard -q --no-recurse-submodules"])]),
    tool("lint-staged", "git commit -m text", &[
        Mention("package.json", "\"lint-staged\""),
        Entry(
            ".lintstagedrc .lintstagedrc.json .lintstagedrc.js .lintstagedrc.mjs .lintstagedrc.yaml
            .lintstagedrc.yml lint-staged.config.js lint-staged.config.mjs lint-staged.config.cjs",
        ),
    ], &[Starts(&[
        "git reset --hard HEAD",
        "git stash create",
        "git stash apply --quiet --index 0",
        "git stash drop --quiet 0",
        "git apply -v --whitespace=nowarn PATCH",
    ])]),
    tool("pre-commit", "git commit -m text", &[Entry(".pre-commit-config.yaml")], &[
        Starts(&["git checkout -- .", "git apply --whitespace=nowarn PATCH", "python3 -S -c CODE"]),
    ]),
    tool("husky", "git commit -m text", &[Entry(".husky")], &[
        Starts(&["env sh .husky/_/pre-commit", "sh -e .husky/pre-commit"]),
    ]),
    tool("npm run", "npm run build", &[Entry("package.json")], &[
        Reads("package.json node_modules/*/package.json node_modules/.bin/*"),
        Starts(&["env node npm", "node npm", "sh -c SCRIPT"]),
    ]),
    tool("installing packages", "npm install", &[Entry("package.json")], &[
        Writes("node_modules/*/package.json"),
        WritesIfThere("package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml bun.lock bun.lockb"),
    ]),
    tool("the build script", "npm run build", &[Mention("package.json", "\"build\"")], &[
        WritesIfThere(BUILD_DIRS),
        WritesIfNamedIn("package.json", BUILD_DIRS),
        WritesIfThere(".nuxt/* .output/* .svelte-kit/* .astro/* .angular/* .turbo/*"),
    ]),
    tool("vite", "npx vite", &[Mention("package.json", "\"vite\"")], &[
        Writes("dist/index.html dist/assets/*.js"), ReadsIfThere(".env .env.local"),
    ]),
    tool("Next.js", "npx next build", &[Mention("package.json", "\"next\"")], &[Writes(".next/*")]),
    tool("python -m venv", "python3 -m venv .venv", &[PYTHON], &[
        Starts(&["python3 -W ignore::DeprecationWarning -c CODE"]),
    ]),
    tool("the virtual environment", "python3 -m pytest", &[PYTHON], &[
        ReadsIfThere(".venv/pyvenv.cfg .venv/bin/python venv/pyvenv.cfg venv/bin/python"),
        WritesIfThere(".venv/lib/*/site-packages/*/*.py venv/lib/*/site-packages/*/*.py"),
    ]),
    tool("python-dotenv", "python3 app.py", &[Mention("requirements.txt", "dotenv"), Mention("pyproject.toml", "dotenv")], &[
        ReadsIfThere(".env"),
    ]),
    tool("uv", "uv sync", &[Entry("uv.lock")], &[Writes("uv.lock .venv/pyvenv.cfg"), Starts(&["python3 -I -B -c CODE"])]),
    tool("Poetry", "poetry install", &[Entry("poetry.lock")], &[
        Writes("poetry.lock"), Starts(&["python3 -I -W ignore -c CODE"]),
    ]),
    tool("cargo", "cargo build", &[Entry("Cargo.toml")], &[
        Reads("Cargo.toml"),
        WritesIfThere("Cargo.lock"),
        Writes("target/debug/deps/*.o target/debug/deps/*.d target/debug/build/*/output"),
        ReadsIfThere("vendor/*/Cargo.toml"),
        Starts(&["rustc --crate-name NAME", "cc -o PROGRAM"]),
    ]),
    tool("go", "go build", &[Entry("go.mod")], &[
        Reads("go.mod"), WritesIfThere("go.sum"), ReadsIfThere("vendor/modules.txt"),
    ]),
    tool("make", "make", &[Entry("Makefile")], &[
        WritesIfNamedIn("Makefile", BUILD_DIRS),
        Starts(&["/bin/sh -c RECIPE"]),
    ]),
    tool("make", "make", &[Mention("Makefile", "$(CC)"), Mention("Makefile", "$(CXX)")], &[Writes("*.o")]),
    tool("make clean", "make clean", &[Mention("Makefile", "rm -rf ")], &[StartsExempt(&["rm -rf build"])]),
    tool("configure", "./configure", &[Entry("configure.ac configure.in")], &[
        Writes("config.log config.status conftest.c conftest.o"),
        Starts(&[
            "/bin/sh ./configure", "/bin/sh -c SCRIPT", "/bin/bash -c SCRIPT", "/bin/bash ./config.status",
            "cat confdefs.h", "sed -n SCRIPT", "grep -v PATTERN conftest.err", "awk -f SCRIPT", "expr 1 + 1",
            "sort", "mkdir conf.dir", "ln -s conf.file conf", "ls -di .", "gcc -c conftest.c",
        ]),
        StartsExempt(&["rm -f conftest.o", "rm -rf conftest.dSYM", "chmod +x ./config.status"]),
    ]),
    tool("CMake", "cmake --build build", &[Entry("CMakeLists.txt")], &[
        Writes("build/CMakeCache.txt build/CMakeFiles/*/*.o"),
    ]),
    tool("Maven", "mvn package", &[Entry("pom.xml")], &[Writes("target/classes/*.class target/*.jar")]),
    tool("Gradle", "./gradlew build", &[Entry("build.gradle build.gradle.kts")], &[
        Writes("build/classes/*/*.class .gradle/*/*.lock"),
    ]),
    tool("Composer", "composer install", &[Entry("composer.json")], &[
        Writes("vendor/autoload.php"), WritesIfThere("composer.lock"),
    ]),
    tool("Bundler", "bundle install", &[Entry("Gemfile.lock")], &[Writes("Gemfile.lock")]),
];
