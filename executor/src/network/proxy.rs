//! The HTTP proxy: CONNECT tunnels, and plain requests with an absolute URL.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{Method, Request};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::sync::CancellationToken;
use toolcell_guest::lock;
use toolcell_policy::Destination;

use super::courier::{Courier, Way};
use super::permit::Origin;
use super::relay::End;
use super::reply::{self, Reply};
use super::{Link, MAX_CONNECTIONS, PATIENCE, accept, head};

/// Beyond this many connections that have yet to send a request, the oldest is dropped. So however
/// many stall, there is room for others.
const MAX_SILENT: usize = MAX_CONNECTIONS / 2;

/// One connection from the cell.
struct Visitor {
    courier: Courier,
    has_spoken: CancellationToken,
}

pub(super) async fn serve(link: Link, listener: Arc<TcpListener>) {
    let Ok(port) = listener.local_addr().map(|address| address.port()) else { return };
    let mut silent: VecDeque<(CancellationToken, CancellationToken)> = VecDeque::new();
    loop {
        let (stream, peer) = accept(&listener).await;
        let Ok(room) = link.gateway.room.clone().try_acquire_owned().map(Arc::new) else {
            let _ = rustix::io::write(
                &stream,
                b"HTTP/1.1 503 Too many connections from this cell\r\ncontent-length: 0\r\n\r\n",
            );
            continue;
        };
        let has_spoken = CancellationToken::new();
        let dropped = CancellationToken::new();
        silent.retain(|(has_spoken, _)| !has_spoken.is_cancelled());
        silent.push_back((has_spoken.clone(), dropped.clone()));
        for (_, dropped) in silent.drain(..silent.len().saturating_sub(MAX_SILENT)) {
            dropped.cancel();
        }
        let visitor = Visitor {
            courier: Courier::new(
                link.clone(),
                Origin::Ports(peer.port(), port),
                Way::ToProxy,
                room,
            ),
            has_spoken,
        };
        link.spawn(async move {
            dropped.run_until_cancelled(Arc::new(visitor).serve(stream)).await.unwrap_or(());
        });
        // Lets the dropped ones give their room back.
        tokio::task::yield_now().await;
    }
}

impl Visitor {
    async fn serve(self: Arc<Self>, stream: TcpStream) {
        let _spoken = self.has_spoken.drop_guard_ref();
        if !self.courier.link.is_from_cell(self.courier.origin).await {
            return;
        }
        let service = hyper::service::service_fn(|request| Arc::clone(&self).answer(request));
        let served = head::server()
            .timer(TokioTimer::new())
            .header_read_timeout(PATIENCE)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
            .await;
        self.courier.link.note_oversized(&served);
    }

    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Reply> {
        self.has_spoken.cancel();
        let to = match head::destination_of(&request) {
            Ok(to) => lock(&self.courier.link.gateway.names).by_name(to),
            Err((status, why)) => return Ok(reply::plain(status, why)),
        };
        if request.method() == Method::CONNECT {
            Ok(self.tunnel(request, to).await)
        } else {
            self.courier.deliver(request, &to).await
        }
    }

    async fn tunnel(&self, request: Request<Incoming>, to: Destination) -> Reply {
        let Courier { link, origin, room, .. } = &self.courier;
        let (link, origin, room, cut) = (link.clone(), *origin, Arc::clone(room), link.cut());
        let server = match link.open_tunnel(origin, &to).await {
            Ok(server) => server,
            Err(failure) => return failure.into(),
        };
        self.courier.link.spawn(async move {
            if let Ok(client) = End::after(hyper::upgrade::on(request)).await {
                link.carry(origin, to, [client, server], cut, room).await;
            }
        });
        Reply::default()
    }
}
