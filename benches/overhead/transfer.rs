//! A large file each way through the raw methods, beside `base64` through a pipe. Each contender reads
//! one file and writes another.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::client::Server;
use crate::measure::{compare, report, timed, tree_peak_kb};

const FILE_BYTES: usize = 200_000_000;
const PIECE_BYTES: usize = 768 << 10;
const READS_IN_FLIGHT: usize = 3;

pub fn run(dir: &Path) {
    let shell =
        |script: &str| crate::run("/bin/bash", &["-c", &format!("cd {}; {script}", dir.display())]);
    shell(&format!("head -c {FILE_BYTES} /dev/urandom >source"));
    let checked = |took: Duration| {
        shell("cmp source copy && rm copy");
        took
    };
    let through_pipe = || checked(shell("base64 -w0 source | base64 -d >copy"));
    let mut server = Server::start();
    let cell = server.open_with(dir, json!({"mode": "acceptEdits"}));
    let writes = compare(5, || checked(timed(|| write(&mut server, &cell, dir))), through_pipe);
    report("Writing 200 MB / base64 through a pipe", writes, Some(2.0));
    let reads = compare(5, || checked(timed(|| read(&mut server, &cell, dir))), through_pipe);
    report("Reading it / the same", reads, Some(2.0));
    println!(
        "{:<44}{:>7.2} MB",
        "Peak of the largest process",
        tree_peak_kb(server.pid()) as f64 / 1000.0
    );
}

/// Encodes each piece while the one before is written.
fn write(server: &mut Server, cell: &Value, dir: &Path) {
    let (source, mut piece) = (File::open(dir.join("source")).unwrap(), Vec::new());
    for offset in (0..FILE_BYTES).step_by(PIECE_BYTES) {
        piece.clear();
        (&source).take(PIECE_BYTES as u64).read_to_end(&mut piece).unwrap();
        let append = offset > 0;
        let mut line = format!(
            r#"{{"jsonrpc":"2.0","id":1,"method":"file/write","params":{{"cell_id":{cell},"path":"copy","append":{append},"data":""#
        );
        STANDARD.encode_string(&piece, &mut line);
        line.push_str("\"}}\n");
        if append {
            server.receive();
        }
        server.send_line(&line);
    }
    server.receive();
}

fn read(server: &mut Server, cell: &Value, dir: &Path) {
    let copy = File::create(dir.join("copy")).unwrap();
    let ask = |server: &Server, offset: usize| {
        let params =
            json!({"cell_id": cell, "path": "source", "offset": offset, "length": PIECE_BYTES});
        server.send(offset, "file/read", params);
    };
    let mut offsets = (0..FILE_BYTES).step_by(PIECE_BYTES);
    offsets.by_ref().take(READS_IN_FLIGHT).for_each(|offset| ask(server, offset));
    for _ in 0..FILE_BYTES.div_ceil(PIECE_BYTES) {
        let answer = server.receive();
        offsets.next().inspect(|&offset| ask(server, offset));
        let piece = STANDARD.decode(answer["result"]["data"].as_str().unwrap()).unwrap();
        copy.write_all_at(&piece, answer["id"].as_u64().unwrap()).unwrap();
    }
}
