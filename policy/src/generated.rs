//! The names that tools give to what they can make again.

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
    let fits = |pattern: &str| crate::rule::Wildcard::new(pattern).matches(name);
    if is_dir { DIRS } else { FILES }.split_whitespace().any(fits)
}
