//! JSON-RPC 2.0, one message a line. `docs/protocol.md` is the reference.

mod connection;
mod descriptors;
mod error;
pub mod lines;
mod message;
mod methods;
mod operator;
mod remote;
pub mod schema;
mod shapes;
mod socket;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub use self::connection::MAX_BATCH;
pub use self::descriptors::Descriptors;
pub use self::error::RpcError;
pub use self::message::response;
pub use self::operator::{Cap, Operator};
use self::socket::Socket;
use crate::stdio::{self, StopSignals};

/// Serves one client on the standard streams, until it leaves or a signal says to stop.
pub async fn serve_stdio(operator: Operator) -> io::Result<()> {
    let mut signals = StopSignals::listen()?;
    let _restore = stdio::RestoreFlags::new()?;
    connection::serve(stdio::input()?, stdio::output()?, Arc::new(operator), signals.next()).await;
    Ok(())
}

/// Serves until a signal says to stop. Running requests then get `drain` to finish, or until the next signal.
pub async fn serve_socket(mut operator: Operator, path: &Path, drain: Duration) -> io::Result<()> {
    let mut signals = StopSignals::listen()?;
    let socket = Socket::listen(path)?;
    operator.hidden_paths.push(socket.path.clone());
    let operator = Arc::new(operator);
    let clients = TaskTracker::new();
    let stop = CancellationToken::new();
    loop {
        let (input, output) = tokio::select! {
            stream = socket.accept() => stream.into_split(),
            () = signals.next() => break,
        };
        let stopped = stop.clone().cancelled_owned();
        clients.spawn(connection::serve(input, output, Arc::clone(&operator), stopped));
    }
    drop(socket);
    operator.draining.cancel();
    clients.close();
    tokio::select! { () = clients.wait() => {}, () = tokio::time::sleep(drain) => {}, () = signals.next() => {} }
    stop.cancel();
    clients.wait().await;
    Ok(())
}
