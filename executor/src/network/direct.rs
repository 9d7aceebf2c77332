//! Connections that a program makes by itself, past the proxy. Each is judged as a CONNECT would be.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::timeout;
use toolcell_guest::lock;
use toolcell_policy::Destination;
use toolcell_sandbox::{Outgoing, Router};

use super::dial::{CONNECT_TIMEOUT, Failure, within};
use super::permit::Origin;
use super::relay::End;
use super::{Link, Room};

/// How long a program that did not mean to wait is kept waiting for the outcome of its `connect`.
const OUTCOME_PATIENCE: Duration = Duration::from_secs(1);
const MAX_REACHED: usize = 256;

type Verdict = Result<(), i32>;

pub(super) fn router(link: Link) -> Router {
    Arc::new(move |outgoing, listener| Box::pin(link.clone().route(outgoing, listener)))
}

fn errno_of(failure: &Failure) -> i32 {
    let Failure::Unreachable(error) = failure else { return libc::EACCES };
    match error.kind() {
        io::ErrorKind::ConnectionRefused => libc::ECONNREFUSED,
        io::ErrorKind::TimedOut => libc::ETIMEDOUT,
        _ => libc::EHOSTUNREACH,
    }
}

impl Link {
    async fn route(self, outgoing: Outgoing, listener: std::net::TcpListener) -> Verdict {
        let (origin, port) = (Origin::Call(outgoing.call), outgoing.to.port());
        let host = match outgoing.to.ip() {
            IpAddr::V4(address) => address.to_string(),
            IpAddr::V6(address) => format!("[{address}]"),
        };
        let to =
            lock(&self.gateway.names).by_name(Destination::new(&host, port).ok_or(libc::EINVAL)?);
        let room = self.gateway.room.clone().try_acquire_owned().map(Arc::new).map_err(|_| {
            self.gateway
                .notes
                .add(format!("Cannot reach {to}: the cell has too many connections."));
            libc::ENOBUFS
        })?;
        let listener = TcpListener::from_std(listener).map_err(|_| libc::ENOBUFS)?;
        let needs_content = self.gateway.plan.inspection_of(&to).is_some();
        self.permit_host(origin, &to, needs_content).await.map_err(|_| libc::EACCES)?;

        // An event loop stands still meanwhile, so it waits only for a host that has yet to answer.
        let patience = match (outgoing.is_blocking, lock(&self.gateway.reached).contains(&to)) {
            (true, _) => CONNECT_TIMEOUT * 3,
            (false, false) => OUTCOME_PATIENCE,
            (false, true) => Duration::ZERO,
        };
        let (tell, outcome) = oneshot::channel();
        self.spawn(self.clone().lead(origin, to, (listener, room), tell));
        if patience.is_zero() {
            return Ok(());
        }
        timeout(patience, outcome)
            .await
            .map_or(Ok(()), |told| told.unwrap_or(Err(libc::ECONNRESET)))
    }

    async fn lead(
        self,
        origin: Origin,
        to: Destination,
        (listener, room): (TcpListener, Room),
        tell: oneshot::Sender<Verdict>,
    ) {
        let cut = self.cut();
        let server = self.open_tunnel(origin, &to).await;
        let verdict = server.as_ref().map(drop).map_err(errno_of);
        self.remember_outcome(&to, verdict.is_ok());
        if tell.send(verdict).is_ok() && verdict.is_err() {
            return;
        }
        let Ok((client, _)) = within(CONNECT_TIMEOUT, listener.accept()).await else { return };
        drop(listener);
        let _ = client.set_nodelay(true);
        match server {
            Ok(server) => self.carry(origin, to, [End::from(client), server], cut, room).await,
            // The program believes that it is connected, and gets a reset.
            Err(_) => drop(client.set_zero_linger()),
        }
    }

    fn remember_outcome(&self, to: &Destination, has_answered: bool) {
        let mut reached = lock(&self.gateway.reached);
        reached.remove(to);
        if reached.len() >= MAX_REACHED {
            reached.clear();
        }
        reached.extend(has_answered.then(|| to.clone()));
    }
}
