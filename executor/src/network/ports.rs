//! Forwards single loopback ports, into a cell and out of it.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use tokio::net::{TcpListener, TcpStream};
use toolcell_policy::Obstacle;
use toolcell_sandbox as sandbox;

use super::permit::Origin;
use super::relay::relay;
use super::{Link, accept, listen_inside};
use crate::model::Error;

pub(super) const LOOPBACK: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub(super) fn listen_on_host(port: u16) -> Result<TcpListener, Error> {
    let listen = || {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener)
    };
    listen().map_err(|cause| Error::Port { port, cause })
}

pub(super) async fn forward(link: &Link, sandbox: &sandbox::Cell) -> Result<(), Error> {
    for &port in &link.gateway.plan.host_ports {
        let [ipv4, ipv6] = LOOPBACK.map(|address| listen_inside(sandbox, (address, port).into()));
        // The host may have no IPv6.
        for listener in [ipv4.await?].into_iter().chain(ipv6.await) {
            link.spawn(lead_out(link.clone(), listener, port));
        }
    }
    for index in 0..link.gateway.published.len() {
        link.spawn(lead_in(link.clone(), index));
    }
    Ok(())
}

async fn lead_out(link: Link, listener: TcpListener, port: u16) {
    loop {
        let (stream, peer) = accept(&listener).await;
        if link.cut().is_cancelled() {
            link.report(
                Origin::Ports(peer.port(), port),
                Obstacle::network_closed(format!("localhost:{port}")),
            )
            .await;
        } else {
            link.gateway.note_connection(format_args!("localhost:{port}"));
            link.join(stream, async move {
                TcpStream::connect(&LOOPBACK.map(|address| (address, port).into())[..]).await
            });
        }
    }
}

async fn lead_in(link: Link, index: usize) {
    let listener = &link.gateway.published[index];
    let Ok(port) = listener.local_addr().map(|address| address.port()) else { return };
    loop {
        let (stream, inner) = (accept(listener).await.0, link.clone());
        link.join(stream, async move { inner.connect_inside(port).await });
    }
}

impl Link {
    /// Relays between `stream` and what `other` connects to. Without room, `stream` is just closed.
    fn join(
        &self,
        stream: TcpStream,
        other: impl Future<Output = io::Result<TcpStream>> + Send + 'static,
    ) {
        let Ok(room) = self.gateway.room.clone().try_acquire_owned() else { return };
        let cut = self.cut();
        self.spawn(async move {
            cut.run_until_cancelled(async { relay(&stream, &other.await?).await }).await;
            drop(room);
        });
    }

    pub(super) async fn connect_inside(&self, port: u16) -> io::Result<TcpStream> {
        for address in LOOPBACK {
            let instance = self.instance.upgrade().ok_or(io::ErrorKind::NotConnected)?;
            if !instance.sandbox.is_own_address((address, port).into()).await {
                continue;
            }
            let socket =
                instance.sandbox.tcp_socket(address.is_ipv6()).await.map_err(io::Error::other)?;
            drop(instance);
            if let Ok(stream) = socket.connect((address, port).into()).await {
                return Ok(stream);
            }
        }
        Err(io::ErrorKind::ConnectionRefused.into())
    }
}
