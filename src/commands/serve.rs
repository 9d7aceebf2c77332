//! `toolcell serve`.

use std::time::Duration;

use toolcell_executor::{Ceiling, Error, Rulebook};

use crate::cli::{ServeArguments, open_audit_log};
use crate::output::{LogLines, warn};
use crate::rpc::{self, Cap, Descriptors, Operator};

const USUAL_MAX_CELLS: u32 = 2048;

pub async fn run(arguments: ServeArguments) -> Result<u8, Error> {
    let mut ceiling = Ceiling::default();
    ceiling.limits = arguments.max_limits();
    ceiling.disk_mb = arguments.max_disk_mb;
    ceiling.shares_toolchains = arguments.share_toolchains;
    for root in &arguments.root {
        let unusable = |error| Error::InvalidOption {
            name: "--root",
            cause: format!("{}: {error}", root.display()),
        };
        ceiling.roots.push(root.canonicalize().map_err(unusable)?);
    }
    ceiling.validate()?;
    // On the standard streams the client is whoever started the server, and chose its rules too.
    let binds_clients =
        arguments.has_bounds() || (arguments.socket.is_some() && arguments.rules.may_restrict());
    for rule in arguments.rules.relative_restrictions().filter(|_| binds_clients) {
        warn(&format!(
            "{rule} starts at the working directory, which each client chooses. Write //path/from/root to bind them all."
        ));
    }
    let descriptors = Descriptors::of_this_process();
    let operator = Operator {
        settings: arguments.rules.into_settings()?,
        ceiling: binds_clients.then_some(ceiling),
        audit_log: open_audit_log(arguments.audit_log)?,
        hidden_paths: Vec::new(),
        cells: Cap::new("open cells", max_cells(arguments.max_cells, &descriptors)),
        calls: Cap::new("calls in flight", arguments.max_calls),
        descriptors,
        draining: Default::default(),
    };
    // A broken rule is the operator's to see, and not the first client's.
    Rulebook::check_settings(&operator.settings)?;
    toolcell_executor::remove_leftovers();
    tracing_subscriber::fmt().with_writer(|| LogLines).init();
    match arguments.socket {
        Some(path) => {
            rpc::serve_socket(operator, &path, Duration::from_secs(arguments.drain_seconds))
                .await?;
        }
        None => rpc::serve_stdio(operator).await?,
    }
    Ok(0)
}

fn max_cells(asked: Option<u32>, descriptors: &Descriptors) -> u32 {
    let limit = descriptors.limit;
    let room = descriptors.room_for_cells();
    if asked.is_some_and(|asked| asked > room) {
        warn(&format!(
            "the limit of {limit} descriptors has room for {room} cells, fewer than --max-cells; raise ulimit -Hn"
        ));
    }
    asked.unwrap_or(USUAL_MAX_CELLS.min(room))
}
