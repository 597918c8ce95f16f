//! `tidegate rows`, and `tail --snapshot`.

use super::Shell;
use crate::support::TestApp;

#[tokio::test(flavor = "multi_thread")]
async fn present_rows_are_printed_and_then_followed() {
    let app = TestApp::with_query().await;
    app.click(&[("/a", 1), ("/b", 2), ("/a", 11), ("/a", 12)]).await;
    let shell = Shell::at(app.address);
    let ran = shell.run(&["rows", "q", "--key", "page=/a", "--latest", "--format", "csv"]);
    let row = "1970-01-01T00:00:10.000Z,1970-01-01T00:00:20.000Z,/a,2";
    assert_eq!(ran.out, format!("window_start,window_end,page,n\n{row}\n"), "{ran:?}");
    let ran = shell.run(&["rows", "q", "--order", "desc", "--limit", "2"]);
    assert_eq!(ran.out.lines().count(), 2, "{ran:?}");

    let mut tail = shell.start(&["tail", "q", "--snapshot", "--key", "page=/b"]);
    assert_eq!([tail.item()["kind"].take(), tail.item()["kind"].take()], ["reset", "snapshot"]);
    app.click(&[("/b", 13), ("/b", 20)]).await;
    assert_eq!(tail.item()["kind"], "on_time");
}
