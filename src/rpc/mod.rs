//! JSON-RPC 2.0, one message a line. `docs/protocol.md` is the reference.

mod connection;
mod error;
mod lines;
mod message;
mod methods;
mod remote;
mod stdio;

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Serves one client on the standard streams, until it leaves or a signal says to stop.
/// Every cell gets `settings`.
pub async fn serve_stdio(settings: Vec<toolcell_executor::Given>) -> io::Result<()> {
    tracing_subscriber::fmt().with_writer(io::stderr).init();
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let _restore = stdio::RestoreFlags::new()?;
    connection::serve(stdio::input()?, stdio::output()?, settings, stop).await;
    Ok(())
}
