//! The job in `examples/device-fleet`, which checks its own results.

#[path = "../../../examples/device-fleet/fleet.rs"]
mod fleet;
#[path = "../../../examples/device-fleet/job.rs"]
mod job;

use crate::support::TestApp;

#[tokio::test]
async fn no_device_has_a_gap_or_a_loss_and_each_episode_has_one_alert() {
    let app = TestApp::with_flags(&[]).await;
    let url = format!("http://{}", app.server.address());
    let summary = job::run(&url).await.unwrap_or_else(|it| panic!("{it}"));
    let readme = include_str!("../../../examples/device-fleet/README.md");
    assert!(readme.contains(&summary), "the README lacks\n{summary}");
    app.stop().await;
}
