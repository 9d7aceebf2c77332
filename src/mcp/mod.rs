//! `toolcell mcp`: one cell's tools, served by the Model Context Protocol.

mod batches;
mod calls;
mod shapes;
mod wire;

use std::io;
use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use toolcell_executor::{Cell, CellOptions, Error, Mode, Rulebook};

use self::calls::Calls;
use self::wire::Wire;
use crate::output::warn_about;
use crate::stdio::{self, StopSignals};
use crate::switchboard::Switchboard;

struct Server {
    cell: Arc<Cell>,
    calls: Calls,
}

/// An MCP client asks before each call anyway, unless it was told not to.
pub fn adapt(options: &mut CellOptions) -> Result<(), Error> {
    if options.mode.is_none() && !Rulebook::load(options)?.has_default_mode() {
        options.mode = Some(Mode::AcceptEdits);
    }
    options.approvals = true;
    Ok(())
}

pub async fn serve(mut options: CellOptions) -> Result<(), Error> {
    adapt(&mut options)?;
    let mut signals = StopSignals::listen()?;
    let _restore = stdio::RestoreFlags::new()?;
    let switchboard = Switchboard::new();
    let accepted = options.accept_unenforced.clone();
    let cell = Arc::new(Cell::open(options, switchboard.clone()).await?);
    warn_about(&cell, &accepted);
    let (input, has_left) = stdio::watch_for_end(stdio::input()?);
    let (serving, flush) = connect(Arc::clone(&cell), switchboard, input, stdio::output()?);
    // Calls that are still running answer once the cell has closed.
    let close_when_left = async {
        has_left.cancelled().await;
        tokio::time::sleep(stdio::LAST_CALL).await;
        cell.close().await;
        std::future::pending().await
    };
    let served = tokio::select! { served = serving => served, () = signals.next() => Ok(()), never = close_when_left => never };
    cell.close().await;
    flush.await;
    Ok(served?)
}

/// Serves one client until it leaves. The second future writes the last answers.
pub fn connect(
    cell: Arc<Cell>,
    switchboard: Switchboard,
    input: impl AsyncRead + Send + Unpin + 'static,
    output: impl AsyncWrite + Send + Unpin + 'static,
) -> (impl Future<Output = io::Result<()>>, impl Future<Output = ()>) {
    let (input, has_left) = stdio::watch_for_end(input);
    let (wire, flush) = Wire::connect(input, output);
    let serving = async move {
        match (Server { cell, calls: Calls::new(switchboard) }).serve(wire).await {
            Ok(running) => running.waiting().await.map(drop).map_err(io::Error::other),
            Err(_) if has_left.is_cancelled() => Ok(()),
            Err(error) => Err(io::Error::other(error)),
        }
    };
    (serving, flush)
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let instructions = format!(
            "These tools run in a sandbox around {}. A refusal names its rule, and only the user can change that.",
            self.cell.workdir().display()
        );
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("toolcell", env!("CARGO_PKG_VERSION")))
            .with_instructions(instructions)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = self.cell.tools().into_iter().map(shapes::tool);
        Ok(ListToolsResult::with_all_items(tools.collect::<Result<_, _>>()?))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        self.calls.serve(&self.cell, request, context).await
    }
}
