//! Recognises build output, dependencies, lock files and logs by their names.

use std::path::Path;

use crate::rule::{PathPattern, Wildcard};

const DIRS: &str = "build _build builds cmake-build-* build-* dist dist-* out output target obj objs bin lib
    es esm cjs types gen generated site _site public coverage htmlcov tmp temp node_modules bower_components
    vendor site-packages .venv venv __pycache__ *.egg-info .eggs .tox .nox .cache .*_cache .*-cache .gradle
    .next .nuxt .output .svelte-kit .turbo .vite .nyc_output .deps .libs autom4te.cache CMakeFiles";
const FILES: &str = "*.o *.a *.so *.so.* *.d *.lo *.la *.obj *.out *.exe *.gcda *.gcno *.pyc *.pyo *.class *.jar
    *.js *.mjs *.cjs *.map *.d.ts *.tsbuildinfo *.log *.tmp *.tgz *.whl .coverage .eslintcache Makefile Makefile.in
    aclocal.m4 config.h config.h.in config.status config.cache configure libtool stamp-h1 CMakeCache.txt";

/// Whether tools commonly make a folder, or else a file, of this name. People keep their own work under
/// some of these names too, so this tells only about what git ignores.
pub fn is_usual_build_output(name: &str, is_dir: bool) -> bool {
    let fits = |pattern: &str| Wildcard::new(pattern).matches(name);
    if is_dir { DIRS } else { FILES }.split_whitespace().any(fits)
}

/// Unlike [`DIRS`] and [`FILES`], these lists must be right with no word from git.
const SURE_DIRS: &str = "build _build .build cmake-build-* dist out target obj coverage htmlcov storybook-static
    node_modules bower_components jspm_packages vendor Pods .pnpm-store site-packages .venv venv __pycache__
    *.egg-info .eggs .tox .nox .cache .*_cache .*-cache .gradle .next .nuxt .output .svelte-kit .astro .angular
    .docusaurus .dart_tool .turbo .vite .nyc_output .deps .libs autom4te.cache CMakeFiles DerivedData
    playwright-report test-results log logs .git";
const SURE_FILES: &str =
    "*.o *.a *.so *.lo *.la *.obj *.dll *.dylib *.exe *.rlib *.pyc *.pyo *.class *.jar *.war
    *.whl *.min.js *.min.css *.bundle.js *.chunk.js *.map *.tsbuildinfo .coverage .eslintcache *.log
    *.lock *.lockb *.lockfile *-lock.json *-lock.yaml *.lock.json npm-shrinkwrap.json go.sum";
/// What may follow one of [`SURE_DIRS`]. Any other name was chosen for a reason, as `.git/config` is.
const SURE_INSIDE: &str =
    "** * *.* *.js *.css *.html .bin bin lib debug release objects refs index";
const SECRET_WORDS: &str =
    "secret credential password passwd token key cert private auth vault .env .ssh .aws .gnupg";

/// Whether a rule's pattern names only build output, dependencies, lock files, logs or `.git`.
pub(crate) fn names_only_generated(pattern: &PathPattern, workdir: &Path) -> bool {
    // Outside the project, such a folder is the user's or the system's: `~/.cache` holds tokens.
    let Some(parts) = pattern.parts_below(workdir) else { return false };
    // A part is matched as plain text, so `*.log` takes `debug*.log`, and does not take `*`.
    let is_in = |list: &str, part: &str| {
        list.split_whitespace().any(|listed| Wildcard::new(listed).matches(part))
    };
    let is_sure = |part: &String| {
        let rotated = part.strip_suffix('*').map(|name| name.trim_end_matches('.'));
        let rotated = rotated.filter(|name| name.ends_with(".log"));
        is_in(SURE_DIRS, part) || is_in(SURE_FILES, rotated.unwrap_or(part))
    };
    let hints_at_secret = |part: &String| {
        let part = part.to_lowercase();
        SECRET_WORDS.split_whitespace().any(|word| part.contains(word))
    };
    let is_unspecific = |part: &&String| SURE_INSIDE.split_whitespace().any(|it| it == *part);
    parts.iter().rev().find(|part| !is_unspecific(part)).is_some_and(is_sure)
        && !parts.iter().any(hints_at_secret)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::Anchors;

    #[test]
    fn a_rule_that_could_name_a_secret_is_not_counted_as_generated() {
        let workdir = Path::new("/home/keys/w");
        let anchors = Anchors { workdir, slash: workdir, home: Path::new("/home/keys") };
        let is_generated = |pattern: &str| {
            names_only_generated(&PathPattern::parse(pattern, &anchors, true).unwrap(), workdir)
        };
        for pattern in "./build/** /dist **/node_modules/** apps/*/.next/**/* dist/**/*.js target/debug/**
            .git/** .git/objects/** **/*.log npm-debug.log* logs/* *.lock package-lock.json **/*.min.js .mypy_cache/"
            .split_whitespace()
        {
            assert!(is_generated(pattern), "{pattern}");
        }
        for pattern in "* ** *.* *.js bin lib/** build* *log* .env dist/.env build/*.pem build/config.json
            .git/config .git-credentials secrets/*.log Private/build/** auth.log *.log.gpg* ~/.cache/** //var/log/**
            ../build/** src/** tmp/** .terraform/** *.{log,pem}"
            .split_whitespace()
        {
            assert!(!is_generated(pattern), "{pattern}");
        }
    }
}
