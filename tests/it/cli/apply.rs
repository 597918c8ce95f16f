//! `tidegate apply` and `tidegate dump`

use std::fs;

use serde_json::json;

use super::{Ran, Shell};
use crate::support::TestApp;

const VIEW: &str = "-- größer\nCREATE VIEW v AS\nSELECT k FROM s WHERE k <> 'ü';\n";

fn shell_with(app: &TestApp, folders: &[&str]) -> Shell {
    let shell = Shell::at(app.address);
    folders.iter().for_each(|it| fs::create_dir_all(shell.folder.path().join(it)).unwrap());
    shell
}

#[tokio::test(flavor = "multi_thread")]
async fn files_as_people_save_them_give_the_same_definitions() {
    let app = TestApp::start().await;
    let shell =
        shell_with(&app, &["clean/streams", "odd/Team A/Streams", "odd/.git", "odd/__MACOSX"]);
    shell.write("clean/v.sql", VIEW);
    shell.write("clean/streams/s.json", r#"{"comment": "é"}"#);
    shell.run(&["apply", "clean"]).said("Applied 2 changes");

    let windows = format!("\u{feff}{}", VIEW.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(windows.encode_utf16().flat_map(bytes));
    shell.write("odd/Team A/Streams/s.JSON", "\u{feff}{\r\n\t\"comment\": \"é\"\r\n}\r\n");
    for name in [
        "v.sql~",
        "v.sql.bak",
        ".v.sql.swp",
        "#v.sql#",
        "~$v.sql",
        ".git/x.json",
        "__MACOSX/._v.sql",
        "README.md",
    ] {
        shell.write(&format!("odd/{name}"), b"\xff not SQL");
    }
    shell.write("odd/empty.sql", "");
    std::os::unix::fs::symlink("gone", shell.folder.path().join("odd/.#v.sql")).unwrap();
    std::os::unix::fs::symlink("..", shell.folder.path().join("odd/Team A/again")).unwrap();
    let saved = [
        windows.clone().into_bytes(),
        VIEW.replace('\n', "\r").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for bytes in saved {
        shell.write("odd/V.SQL", bytes);
        shell.run(&["apply", "odd", "--prune"]).said("Nothing to change: the server matches 2");
    }
    shell.write("odd/w.sql.txt", VIEW);
    shell.run(&["apply", "odd"]).said("remove .txt");
    shell.write("odd/V.SQL", b"-- gr\xf6\xdfer");
    shell.run(&["apply", "odd"]).failed("odd/V.SQL is not UTF-8 text");
    shell.run(&["apply", "missing"]).failed("cannot read the folder missing");
}

#[tokio::test(flavor = "multi_thread")]
async fn it_takes_variables_from_its_environment_and_asks_before_deleting_events() {
    let app = TestApp::start().await;
    app.click(&[("/a", 1), ("/b", 2)]).await;
    let shell = shell_with(&app, &["d"]);
    shell.write("d/t.sql", "\nCREATE TABLE t COMMENT '${NOTE}'");
    let apply = |flags: &[&str]| -> Ran {
        let mut command = shell.command(&[&["apply", "d"], flags].concat());
        tokio::task::block_in_place(|| command.env("NOTE", "it's").output().unwrap()).into()
    };
    shell.run(&["apply", "d"]).failed("d/t.sql:2:25: the variable `NOTE` is not set");
    let plan = apply(&["--prune", "--plan"]).said("with --delete-events --if-match ");
    assert_eq!(
        plan.out,
        "create stream t (t.sql:2)\ndelete stream clicks, with its 2 stored events\n"
    );
    apply(&["--prune"]).failed("add --delete-events");
    apply(&["--delete-events"]).misused("--prune");
    let etag = plan.err.split_whitespace().last().unwrap();
    apply(&["--if-match", etag]).said("left alone without --prune: streams/clicks");
    assert_eq!(app.read("/v1/streams/t").await["settings"], json!({"comment": "it's"}));
    apply(&["--prune", "--delete-events", "--if-match", etag]).failed("have changed");
    assert_eq!(
        apply(&["--prune", "--delete-events", "--json"]).items()[0]["changes"][0]["deleted_events"],
        2
    );

    shell.run(&["dump", "d"]).failed("already has definitions");
    shell.run(&["dump", "new/copy"]).said("Wrote 1 definition");
    shell.run(&["stream", "patch", "t", r#"{"comment": null}"#]).said("`t`");
    assert_eq!(
        shell.run(&["apply", "new/copy"]).text(),
        "update stream t (streams/t.json:1)\n  comment: (not set) -> it's\n"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_select_says_why_it_left_events_out() {
    let app = TestApp::start().await;
    let events = Vec::from_iter((0..20).map(|it| json!({"n": format!("word {}", it / 2)})));
    app.post("/v1/streams/s/events", json!(events)).await.expect(200);
    let sql = "SELECT n + 1 AS m FROM s";
    let answer = app.post("/v1/sql", json!({"sql": sql})).await.expect(200);
    let causes = answer["results"][0]["reject_causes"].as_array().unwrap();
    let second = causes[1].as_str().unwrap();
    assert!(
        causes.len() == 5 && second.starts_with("`s`, offset 2: ") && second.contains("word 1"),
        "{answer}"
    );
    Shell::at(app.address).run(&["sql", sql]).said("20 events left out").said(second);
}
