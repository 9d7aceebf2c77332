//! toolcell's executor inside a Rust program, with no server in between.
//!
//! Run it with `cargo run --example embed`.

use serde_json::json;
use toolcell_executor::{
    Approval, Call, Cell, CellOptions, Client, Mode, PendingApproval, PermissionRequest,
};

/// Stands in for a user who is asked.
struct Cautious;

impl Client for Cautious {
    fn request_permission(&self, request: PermissionRequest) -> PendingApproval {
        println!("asked: {}", request.reason);
        Box::pin(async { Some(Approval::Deny { message: Some("not today".into()) }) })
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Before any thread starts: a cell is built by a fresh copy of this program.
    toolcell_executor::become_cell_if_asked();

    let project = tempfile::tempdir()?;
    std::fs::write(project.path().join("signing.key"), "made-up")?;
    let mut options = CellOptions::new(project.path());
    options.settings =
        Some(json!({"permissions": {"deny": ["Read(*.key)"], "ask": ["Bash(git push *)"]}}));
    (options.mode, options.approvals) = (Some(Mode::AcceptEdits), true);

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let cell = Cell::open(options, Cautious).await?;
        for (command, is_refused) in
            [("echo hello | tee greeting", false), ("cat s*", true), ("git push", true)]
        {
            let result = cell.call(Call::new("Bash", json!({ "command": command }))).await?;
            println!("$ {command}\n{}", result.text());
            assert_eq!(result.is_error, is_refused);
        }
        let finished = cell.run(["sh", "-c", "seq 100000; cp greeting copy; cat s*"]).await?;
        println!("{}", finished.remarks.join("\n"));
        assert!(
            finished.output.contains("\n100000\n")
                && finished.report.changes[0].path.ends_with("copy")
        );
        assert_eq!(finished.report.denials[0].rule, "Read(*.key)");
        cell.close().await;
        Ok(())
    })
}
