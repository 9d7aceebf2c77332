//! `toolcell cache`: shows and clears what lasts of cells.

use std::io;
use std::path::PathBuf;

use serde_json::json;
use toolcell_executor::{Store, StoredProject};

use crate::cli::{CacheAction, CacheArguments};
use crate::output::{complain, printable, printable_json, say};

pub fn run(arguments: CacheArguments) -> io::Result<u8> {
    let store = Store::locate()
        .ok_or_else(|| io::Error::other("there is no home folder; set TOOLCELL_CACHE_DIR"))?;
    let Some(CacheAction::Clear { workdir, all, home }) = arguments.action else {
        show(&store, Store::cap_bytes().map_err(io::Error::other)?, arguments.json);
        return Ok(0);
    };
    let workdirs: Vec<PathBuf> = if all {
        store.workdirs()
    } else {
        vec![workdir.canonicalize().or_else(|_| std::path::absolute(&workdir))?]
    };
    let mut status = 0;
    for workdir in workdirs {
        match store.clear(&workdir, home) {
            Ok(true) => say(printable(&format!("Cleared {}", workdir.display()))),
            Ok(false) => say(printable(&format!("Nothing to clear for {}", workdir.display()))),
            Err(error) => {
                complain(format_args!("cannot clear the caches of {}: {error}", workdir.display()));
                status = 1;
            }
        }
    }
    Ok(status)
}

fn show(store: &Store, cap_bytes: u64, as_json: bool) {
    let projects = store.projects();
    if as_json {
        return say(printable_json(
            &json!({ "path": store.root().to_string_lossy(), "cap_bytes": cap_bytes, "projects": projects }),
        ));
    }
    if projects.is_empty() {
        return say(printable(&format!("Nothing is stored in {}", store.root().display())));
    }
    let size = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
    say(format_args!("{:>10} {:>10}  PROJECT", "CACHES", "HOME"));
    for StoredProject { workdir, path, cache_bytes, home_bytes, .. } in projects {
        let place = printable(&format!("{} (in {})", workdir.display(), path.display()));
        let (caches, home) = (size(cache_bytes), home_bytes.map_or("-".into(), size));
        say(format_args!("{caches:>10} {home:>10}  {place}"));
    }
    say(format_args!("The caches are kept within {} MiB (TOOLCELL_CACHE_MB).", cap_bytes >> 20));
}
