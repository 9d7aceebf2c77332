//! Puts the runner's own tools where the test's user can reach them.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::World;

/// The folder `name` of the build folder, into which `script` has installed `program`, or else a copy.
pub fn installed(world: &World, name: &str, program: &str, script: &str) -> PathBuf {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("target").join(name);
    assert!(dir.join(program).exists(), "run {script} first");
    if world.on_host(&format!("test -x {}/{program}", dir.display())).status.success() {
        return dir;
    }
    let copy = world.scratch.path().join(name);
    assert!(["-al", "-a"].iter().any(|how| {
        Command::new("cp").args([how, "-T"]).args([&dir, &copy]).output().unwrap().status.success()
    }));
    copy
}

/// A folder for `PATH` that holds cargo and rustc, laid out as rustup would.
pub fn install_rust(world: &World) -> PathBuf {
    let sysroot = Command::new("rustc").args(["--print", "sysroot"]).output().unwrap().stdout;
    let sysroot = PathBuf::from(String::from_utf8(sysroot).unwrap().trim());
    let toolchain =
        world.write(world.home.join(".rustup/toolchains/test/version"), "").with_file_name("");
    let copy = |part: &str, how: &str| {
        Command::new("cp")
            .arg(how)
            .arg(sysroot.join(part))
            .arg(&toolchain)
            .output()
            .unwrap()
            .status
            .success()
    };
    assert!(["bin", "lib"].iter().all(|part| copy(part, "-al") || copy(part, "-a")));
    toolchain.join("bin")
}

/// A folder for `PATH` that holds uv.
pub fn install_uv(world: &World) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let of_ci = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/python/bin");
    let uv = [of_ci]
        .into_iter()
        .chain(std::env::split_paths(&path))
        .map(|dir| dir.join("uv"))
        .find(|uv| uv.exists());
    let dir = world.write(world.home.join(".local/bin/.keep"), "").with_file_name("");
    assert!(
        Command::new("install")
            .arg("-m755")
            .arg(uv.expect("uv is not on PATH"))
            .arg(&dir)
            .status()
            .unwrap()
            .success()
    );
    dir
}
